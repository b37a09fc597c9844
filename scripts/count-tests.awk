# Reads `ctest --verbose`, whose lines start with their program's number. Shows what failed programs
# printed. A program that fails outside a case, as on a crash or a leak, counts as one failure.
/^[0-9]+: / {
    program = $1 + 0
    said[program] = said[program] substr($0, length($1) + 2) "\n"
    if (/\[ RUN +\]/) running[program] = $NF
    else if (/: skipped: /) print running[program], substr($0, length($1) + 2)
    else if (running[program] == $NF && /\[ +OK \]/) passed++
    else if (running[program] == $NF && /\[ +SKIPPED \]/) { skipped++; running[program] = "" }
    else if (running[program] == $NF && /\[ +FAILED +\]/) { failures[program]++; running[program] = "" }
}

/Test +#[0-9]+: / {
    match($0, /#[0-9]+/)
    program = substr($0, RSTART + 1, RLENGTH - 1) + 0
    if (!/ Passed /) {
        printf "%s", said[program]
        failed += failures[program] ? failures[program] : 1
    }
    print
}

END {
    if (status && !failed) failed = 1
    printf "%d passed, %d failed%s\n", passed, failed, skipped ? ", " skipped " skipped" : ""
    exit failed > 0
}
