#include <stdio.h>
#include <stdlib.h>

#include "core/log.h"
#include "worker/front/front.h"
#include "worker/front/launcher.h"

#define EXIT_USAGE 2

int main(int argc, char **argv) {
    tw_error error;
    tw_options options;
    if (!tw_log_start("rpc-worker", TW_LOG_INFO, &error) || !tw_options_parse(&options, argc, argv, &error)) {
        tw_log(TW_LOG_ERROR, "%s", error.message);
        return EXIT_USAGE;
    }
    switch (options.action) {
    case TW_SHOW_HELP:
        fputs(TW_WORKER_HELP, stdout);
        return EXIT_SUCCESS;
    case TW_SHOW_VERSION:
        puts("rpc-worker " TW_VERSION);
        return EXIT_SUCCESS;
    case TW_LIST_DEVICES:
    case TW_SELF_TEST:
        tw_become_executor(argv, &error);
        break;
    case TW_SERVE:
        if (tw_front_serve(&options, argv, &error)) {
            return EXIT_SUCCESS;
        }
        break;
    }
    tw_log(TW_LOG_ERROR, "%s", error.message);
    return EXIT_FAILURE;
}
