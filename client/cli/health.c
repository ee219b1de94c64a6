// The arguments of `tensorwire health`.
#include "client/cli/arguments.h"
#include "client/cli/commands.h"
#include "client/probe/command.h"
#include "core/log.h"
#include "core/text.h"

int tw_health_command(char **arguments) {
    const char *json = NULL, *id = NULL;
    const tw_flag flags[] = {{"--json", NULL, false, &json}, {0}};
    uint64_t process = 0;
    tw_error error;
    if (!tw_parse_flags_and_operand(arguments, flags, &id, &error) ||
        !(!id || (tw_parse_number(id, INT32_MAX, &process) && process) ||
          tw_fail(&error, TW_INVALID, "'%s' is not a process id", id))) {
        tw_log(TW_LOG_ERROR, "%s", error.message);
        return TW_EXIT_USAGE;
    }
    return tw_show_health((pid_t)process, json != NULL);
}
