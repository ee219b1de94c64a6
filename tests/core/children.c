#include "tests/core/children.h"

#include <sys/wait.h>
#include <unistd.h>

#include "core/log.h"
#include "tests/core/checks.h"
#include "tests/core/scratch.h"

#define RETURNED_FALSE 100 // the sanitizers exit with 1

int tw_run_children(int count, bool (*work)(int index)) {
    // The folder must exist first, or each child would make its own.
    tw_scratch("");
    int gate[2];
    TW_INSIST(fflush(NULL) == 0 && pipe(gate) == 0);
    for (int index = 0; index < count; index++) {
        const pid_t child = fork();
        TW_INSIST(child >= 0);
        if (child == 0) {
            char nothing;
            TW_INSIST(close(gate[1]) == 0 && read(gate[0], &nothing, 1) == 0);
            const bool result = work(index);
            fflush(stdout);
            _exit(result ? EXIT_SUCCESS : RETURNED_FALSE);
        }
    }
    close(gate[0]);
    close(gate[1]);
    int returned_true = 0;
    for (int status; wait(&status) > 0;) {
        TW_INSIST(WIFEXITED(status) && (WEXITSTATUS(status) == EXIT_SUCCESS || WEXITSTATUS(status) == RETURNED_FALSE));
        returned_true += WEXITSTATUS(status) == EXIT_SUCCESS;
    }
    return returned_true;
}

void tw_capture_log(void) {
    tw_error error;
    unsetenv("TENSORWIRE_LOG");
    TW_INSIST(tw_log_start("test", TW_LOG_INFO, &error) && freopen(tw_scratch("log").text, "w", stderr));
}

int tw_count_log_lines(const char *part) {
    char text[16384];
    TW_INSIST(tw_read_text(tw_scratch("log").text, text, sizeof text) >= 0);
    int count = 0;
    for (char *rest = text; rest;) {
        count += strstr(strsep(&rest, "\n"), part) != NULL;
    }
    return count;
}
