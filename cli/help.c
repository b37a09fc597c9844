#include "command.h"

#include <stdio.h>
#include <string.h>

enum { HELP_COLUMN = 28, HELP_WIDTH = 100 };

void print_overview(void) {
    puts("Train, fine-tune and run transformers on the Apple Neural Engine or the CPU.\n\n"
         "Usage: anneal COMMAND [options]\n\nCommands:");
    for (const Command *const *command = commands; *command; command++)
        printf("  %-12s %s\n", (*command)->name, (*command)->summary);
    puts("\n'anneal COMMAND --help' lists a command's options, and 'anneal --version' prints the "
         "version.\n\nExample:\n  anneal train --model tiny --data story.txt --out runs/first");
}

/* Continues a line that has reached `column`, wrapping at spaces. */
static void print_wrapped(const char *text, int column) {
    if (column >= HELP_COLUMN - 1)
        column = printf("\n") - 1;
    while (*text) {
        size_t length = strlen(text);
        if (length > HELP_WIDTH - HELP_COLUMN)
            for (length = HELP_WIDTH - HELP_COLUMN; length > 1 && text[length] != ' ';)
                length--;
        printf("%*s%.*s\n", HELP_COLUMN - column, "", (int)length, text);
        text += length + (text[length] == ' ');
        column = 0;
    }
}

void print_help(const Command *command) {
    const Flag *flag;
    printf("%s.\n\nUsage: anneal %s", command->summary, command->name);
    for (size_t i = 0; (flag = command_flag(command, i)); i++)
        if (flag->required)
            printf(" %s %s", flag->name, flag->value);
    printf(" [options]%s%s\n", command->operands ? " " : "",
           command->operands ? command->operands : "");
    if (command->description)
        printf("\n%s\n", command->description);
    puts("\nOptions:");
    for (size_t i = 0; (flag = command_flag(command, i)); i++) {
        int column = printf("  %s", flag->name);
        if (flag->alias)
            column += printf(", %s", flag->alias);
        if (flag->value)
            column += printf(" %s", flag->value);
        print_wrapped(flag->help, column);
    }
    printf("\nExample:\n  %s\n", command->example);
}
