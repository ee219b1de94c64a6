#include "core/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "core/text.h"

void tw_error_set(tw_error *error, tw_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error->code = code;
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}

void tw_error_set_errno(tw_error *error, const char *format, ...) {
    const int cause = errno;
    va_list arguments;
    va_start(arguments, format);
    error->code = cause == ENOENT                                         ? TW_NOT_FOUND
                  : cause == ENOMEM || cause == EMFILE || cause == ENFILE ? TW_EXHAUSTED
                                                                          : TW_SYSTEM_ERROR;
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    tw_append(error->message, sizeof error->message, ": %s", strerror(cause));
    struct rlimit files;
    if (cause == EMFILE && getrlimit(RLIMIT_NOFILE, &files) == 0) {
        tw_append(error->message, sizeof error->message,
                  " (%s may have %ju; raise that with ulimit -n, or with LimitNOFILE= in a systemd unit)",
                  program_invocation_short_name, (uintmax_t)files.rlim_cur);
    } else if (cause == ENFILE) {
        tw_append(error->message, sizeof error->message, " (raise the sysctl fs.file-max)");
    }
}

void tw_error_prefix(tw_error *error, const char *format, ...) {
    const tw_error inner = *error;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    tw_append(error->message, sizeof error->message, ": %s", inner.message);
}
