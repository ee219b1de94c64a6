// The arguments of `tensorwire check`.
#include "client/check/command.h"
#include "client/cli/arguments.h"
#include "client/cli/commands.h"
#include "core/log.h"

int tw_check_command(char **arguments) {
    static tw_cluster_arguments cluster;
    const char *quick = NULL;
    const tw_flag flags[] = {{"--quick", NULL, false, &quick}, {0}};
    tw_error error;
    if (!tw_parse_cluster_arguments(&cluster, arguments, flags, &error)) {
        tw_log(TW_LOG_ERROR, "%s", error.message);
        return TW_EXIT_USAGE;
    }
    return tw_check_cluster(&cluster.workers, &cluster.settings, quick != NULL, cluster.json);
}
