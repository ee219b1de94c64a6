// The options of the commands that look at a cluster: plan, status and check.
#pragma once

#include "client/settings.h"
#include "client/worker_list.h"

#define TW_EXIT_USAGE 2

typedef struct {
    tw_settings settings;
    tw_worker_list workers; // from --rpc, or else TENSORWIRE_RPC; never empty
    bool json;
} tw_cluster_arguments;

// A command's own option. `value` is set to its argument, or to "" if it has none.
typedef struct {
    const char *name, *short_name; // the latter may be NULL
    bool has_value;
    const char **value;
} tw_flag;

// `flags` ends with one that has no name. Both "--flag VALUE" and "--flag=VALUE" will do.
TW_MUST_CHECK bool tw_parse_cluster_arguments(tw_cluster_arguments *arguments, char **words, const tw_flag *flags,
                                              tw_error *error);
