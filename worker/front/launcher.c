#include "worker/front/launcher.h"

#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/memory.h"
#include "core/text.h"
#include "worker/shared_memory.h"

#define EXECUTOR_PATH "../lib/tensorwire/rpc-executor"

bool tw_launcher_open(tw_launcher *launcher, char **arguments, tw_error *error) {
    *launcher = (tw_launcher){.arguments = arguments, .ledger_fd = -1};
    return tw_beside_program(launcher->path, EXECUTOR_PATH, error) &&
           tw_shared_create(&launcher->ledger_fd, "tensorwire-ledger", sizeof(tw_ledger), error) &&
           (launcher->ledger = tw_shared_map(launcher->ledger_fd, 0, sizeof(tw_ledger), NULL, error));
}

void tw_launcher_close(tw_launcher *launcher) {
    if (launcher->ledger) {
        munmap(launcher->ledger, sizeof(tw_ledger));
    }
    if (launcher->ledger_fd >= 0) {
        close(launcher->ledger_fd);
    }
}

// The task is a word, then the front's process id and the descriptors that the executor inherits.
static bool spawn(const tw_launcher *launcher, const char *task, const int *fds, size_t fd_count, pid_t *child,
                  tw_error *error) {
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
    result = result ? result : posix_spawn(child, launcher->path, &actions, NULL, launcher->arguments, environment);
    posix_spawn_file_actions_destroy(&actions);
    free(environment);
    errno = result;
    return result == 0 || tw_fail_errno(error, "cannot start %s", launcher->path);
}

bool tw_launcher_survey(tw_launcher *launcher, tw_error *error) {
    pid_t surveyor;
    int status;
    if (!spawn(launcher, "survey", &launcher->ledger_fd, 1, &surveyor, error)) {
        return false;
    }
    if (waitpid(surveyor, &status, 0) < 0) {
        return tw_fail_errno(error, "cannot wait for the executor");
    }
    if (WIFSIGNALED(status)) {
        tw_describe_exit(status, error);
        return tw_fail_within(error, "while looking for devices");
    }
    launcher->survey = launcher->ledger->survey;
    return (status == 0 && launcher->survey.device_count) ||
           tw_fail(error, TW_UNAVAILABLE, "there is no device to offer");
}

bool tw_launcher_start(const tw_launcher *launcher, const tw_channel *channel, pid_t *executor, tw_error *error) {
    const int fds[] = {launcher->ledger_fd, channel->memory_fd, channel->bell_fd};
    return spawn(launcher, "serve", fds, TW_COUNT(fds), executor, error);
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

void tw_become_executor(char **arguments, tw_error *error) {
    char path[PATH_MAX];
    if (tw_beside_program(path, EXECUTOR_PATH, error)) {
        execv(path, arguments);
        tw_error_set_errno(error, "cannot start %s", path);
    }
}
