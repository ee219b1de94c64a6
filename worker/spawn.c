#include "worker/spawn.h"

#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/memory.h"
#include "core/text.h"

bool tw_spawn_executor(const char *path, char **arguments, const char *task, const int *fds, size_t fd_count,
                       pid_t *child, tw_error *error) {
    char variable[128];
    tw_format(variable, sizeof variable, "TW_EXECUTOR_TASK=%s %d", task, getpid());
    size_t count = 0;
    while (environ[count]) {
        count++;
    }
    char **environment = tw_alloc_zeroed(count + 2, sizeof *environment);
    if (!environment) {
        return tw_fail_memory(error);
    }
    environment[0] = variable;
    memcpy(environment + 1, environ, count * sizeof *environment);

    posix_spawn_file_actions_t actions;
    int result = posix_spawn_file_actions_init(&actions);
    for (size_t i = 0; i < fd_count && result == 0; i++) {
        tw_append(variable, sizeof variable, " %d", fds[i]);
        result = posix_spawn_file_actions_adddup2(&actions, fds[i], fds[i]); // clears close-on-exec
    }
    result = result ? result : posix_spawn(child, path, &actions, NULL, arguments, environment);
    posix_spawn_file_actions_destroy(&actions);
    free(environment);
    errno = result;
    return result == 0 || tw_fail_errno(error, "cannot start %s", path);
}

void tw_describe_exit(int status, tw_error *error) {
    if (WIFSIGNALED(status)) {
        tw_error_set(error, TW_UNAVAILABLE, "the executor was ended by signal %d (%s)%s", WTERMSIG(status),
                     strsignal(WTERMSIG(status)), WTERMSIG(status) == SIGKILL ? ", perhaps for lack of memory" : "");
    } else {
        tw_error_set(error, TW_UNAVAILABLE, "the executor exited with status %d; see the worker's log",
                     WEXITSTATUS(status));
    }
}
