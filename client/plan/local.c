#include "client/plan/local.h"

#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/text.h"

static bool run_helper(int shared, const char *model_path, tw_error *error) {
    char path[PATH_MAX];
    if (!tw_beside_program(path, "../lib/tensorwire/plan-helper", error)) {
        return tw_fail_within(error, "this tensorwire was built without ggml's headers, and cannot plan");
    }
    posix_spawn_file_actions_t actions;
    pid_t child;
    int result = posix_spawn_file_actions_init(&actions);
    result = result ? result : posix_spawn_file_actions_adddup2(&actions, shared, STDIN_FILENO);
    result = result ? result : posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    result = result ? result : posix_spawn(&child, path, &actions, NULL, (char *[]){path, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (result) {
        errno = result;
        return tw_fail_errno(error, "cannot start %s", path);
    }
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    if (WIFSIGNALED(status)) {
        return tw_fail(error, TW_SYSTEM_ERROR, "ggml crashed (%s) while reading %s or timing this machine's devices",
                       strsignal(WTERMSIG(status)), model_path);
    }
    return status == 0 || tw_fail(error, TW_SYSTEM_ERROR, "%s ended with status %d", path, WEXITSTATUS(status));
}

bool tw_survey_locally(tw_local_survey *survey, tw_error *error) {
    tw_format(survey->release, sizeof survey->release, TW_VERSION);
    survey->error = (tw_error){TW_SYSTEM_ERROR, "ggml ended the planner's helper"};
    const int shared = memfd_create("plan", MFD_CLOEXEC);
    const bool ran =
        ((shared >= 0 && tw_write_all(shared, survey, sizeof *survey)) ||
         tw_fail_errno(error, "cannot share memory")) &&
        run_helper(shared, survey->model_path, error) &&
        (tw_read_at(shared, survey, sizeof *survey, 0) || tw_fail_errno(error, "cannot read shared memory"));
    if (shared >= 0) {
        close(shared);
    }
    if (ran && !survey->succeeded) {
        *error = survey->error;
    }
    return ran && survey->succeeded;
}
