#include "run/process.h"

#include "command.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HANDOVER "ANNEAL_HANDOVER"

static volatile sig_atomic_t stop_asked, interrupts;

static void ask_to_stop(int number) {
    static const char said[] = "\nsaving and stopping; interrupt again to exit at once\n";
    stop_asked = 1;
    if (number != SIGINT && number != SIGTERM)
        return;
    if (interrupts++)
        _exit(STATUS_INTERRUPTED);
    int kept = errno;
    if (write(STDERR_FILENO, said, sizeof said - 1) < 0)
        errno = kept;
}

static void hold_signals(int how) {
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGINT);
    sigaddset(&held, SIGTERM);
    sigprocmask(how, &held, NULL);
}

void catch_signals(void) {
    struct sigaction action = {.sa_handler = ask_to_stop, .sa_flags = SA_RESTART}, hangup;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGPIPE, &action, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 &&
        hangup.sa_handler != SIG_IGN) /* as nohup leaves it */
        sigaction(SIGHUP, &action, NULL);
    signal(SIGXFSZ, SIG_IGN); /* the write then fails, and is reported */
    hold_signals(SIG_UNBLOCK);
}

bool stop_was_asked(void) {
    return stop_asked;
}

Handover handover_receive(void) {
    const char *text = getenv(HANDOVER);
    if (!text)
        return (Handover){.started = seconds_now()};
    char *rest;
    Handover handover = {true, strtod(text, &rest), .owes_evaluation = *rest == '!'};
    unsetenv(HANDOVER);
    return handover;
}

bool restart(Handover handover, const char *out, double minutes, anneal_error *error) {
    char state[48], limit[48];
    snprintf(state, sizeof state, "%.3f%s", handover.started, handover.owes_evaluation ? "!" : "");
    snprintf(limit, sizeof limit, "--minutes=%.17g", minutes);
    const char *arguments[8] = {command_line[0], "train", "--resume", "--out", out};
    size_t count = 5;
    if (json_output)
        arguments[count++] = "--json";
    if (minutes > 0)
        arguments[count] = limit;
    clear_status();
    fflush(NULL);
    hold_signals(SIG_BLOCK); /* until the new process can catch them */
    if (stop_asked)
        raise(SIGINT);
    setenv(HANDOVER, state, 1);
    execvp(arguments[0], (char **)arguments);
    return fail_because(error, "cannot restart %s: %s; continue with --resume --out %s",
                        arguments[0], strerror(errno), out);
}
