// llama.cpp's programs print through a thread that they do not wait for at exit, so on a busy machine they lose the end
// of their output. Preloaded, this holds the exit until the other threads have nothing left to do.
#include <glob.h>
#include <stdio.h>

#include "core/clock.h"

static size_t count_busy_threads(void) {
    glob_t threads;
    size_t busy = 0;
    if (glob("/proc/self/task/*/stat", 0, NULL, &threads) != 0) {
        return 0;
    }
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *file = fopen(threads.gl_pathv[i], "re");
        char state;
        if (file) {
            busy += fscanf(file, "%*[^)]) %c", &state) == 1 && state != 'S';
            fclose(file);
        }
    }
    globfree(&threads);
    return busy;
}

__attribute__((destructor)) static void linger(void) {
    for (const int64_t deadline = tw_now() + 10 * TW_SECOND; count_busy_threads() > 1 && tw_now() < deadline;) {
        tw_sleep(TW_MILLISECOND);
    }
}
