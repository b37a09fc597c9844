#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Messages quote files, and end up on terminals: no control sequence may pass. */
static void disarm(char *message) {
    for (unsigned char *c = (unsigned char *)message; *c; c++) {
        if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0)
            c[0] = c[1] = '?';
        else if ((*c < ' ' && *c != '\n') || *c == 0x7f)
            *c = '?';
    }
}

void error_set(anneal_error *error, anneal_code code, const char *format, ...) {
    if (!error)
        return;
    anneal_error fresh = {.code = code}; /* an argument may be the old message */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    va_end(arguments);
    disarm(fresh.message);
    *error = fresh;
}

void error_prefix(anneal_error *error, const char *format, ...) {
    if (!error)
        return;
    char prefix[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    error_set(error, error->code, "%s: %s", prefix, error->message);
}

PRINTF_LIKE(3, 0)
static void tell(const anneal_listener *listener, anneal_event_kind kind, const char *format,
                 va_list arguments) {
    if (!listener || !listener->hear)
        return;
    char message[2048];
    vsnprintf(message, sizeof message, format, arguments);
    disarm(message);
    listener->hear(&(anneal_event){.kind = kind, .message = message}, listener->context);
}

void tell_notice(const anneal_listener *listener, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tell(listener, ANNEAL_NOTICE, format, arguments);
    va_end(arguments);
}

void tell_warning(const anneal_listener *listener, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tell(listener, ANNEAL_WARNING, format, arguments);
    va_end(arguments);
}

void tell_progress(const anneal_listener *listener, const char *work, uint64_t done,
                   uint64_t total) {
    if (listener && listener->hear)
        listener->hear(&(anneal_event){ANNEAL_PROGRESS, work, done, total}, listener->context);
}
