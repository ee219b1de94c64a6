#include "core/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "core/file.h"
#include "core/text.h"

static const struct {
    const char *name;
    const char *label;
} LEVELS[] = {{"error", "error: "}, {"warn", "warning: "}, {"info", ""}, {"debug", "debug: "}};

static const char *program_name = "tensorwire";
static tw_log_level threshold = TW_LOG_WARN;

bool tw_log_start(const char *program, tw_log_level level, tw_error *error) {
    program_name = program;
    threshold = level;
    const char *wanted = getenv("TENSORWIRE_LOG");
    if (!wanted || !*wanted) {
        return true;
    }
    for (size_t i = 0; i < TW_COUNT(LEVELS); i++) {
        if (strcasecmp(wanted, LEVELS[i].name) == 0) {
            threshold = (tw_log_level)i;
            return true;
        }
    }
    return tw_fail(error, TW_INVALID, "TENSORWIRE_LOG is '%s'; use error, warn, info or debug", wanted);
}

bool tw_log_wants(tw_log_level level) {
    return level <= threshold;
}

void tw_log(tw_log_level level, const char *format, ...) {
    if (!tw_log_wants(level)) {
        return;
    }
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    char line[2048];
    tw_format(line, sizeof line, "%s: %s", program_name, LEVELS[level].label);
    size_t length = strlen(line);
    tw_escape(line + length, sizeof line - length, message);
    length = strlen(line);
    line[length++] = '\n';
    tw_write_all(STDERR_FILENO, line, length);
}
