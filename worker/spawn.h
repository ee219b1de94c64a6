// Starts an rpc-executor. It gets rpc-worker's own arguments, and its task in the variable TW_EXECUTOR_TASK: a name,
// then its parent's process id and the descriptors that it inherits.
#pragma once

#include <sys/types.h>

#include "core/error.h"

TW_MUST_CHECK bool tw_spawn_executor(const char *path, char **arguments, const char *task, const int *fds,
                                     size_t fd_count, pid_t *child, tw_error *error);

// Says how an executor ended, from its wait() status.
void tw_describe_exit(int status, tw_error *error);
