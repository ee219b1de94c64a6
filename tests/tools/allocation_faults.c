#include "tests/tools/allocation_faults.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static tw_fault_plan *plan;

static void map_plan(void) {
    const char *path = getenv("TW_ALLOCATION_FAULTS");
    const int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (fd >= 0) {
        void *mapping = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        plan = mapping == MAP_FAILED ? NULL : mapping;
        close(fd);
    }
}

bool tw_allocation_must_fail(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_plan);
    if (!plan) {
        return false;
    }
    const int64_t left = atomic_fetch_sub(&plan->countdown, 1);
    return left == 1 || (left < 1 && plan->lasting);
}

// LeakSanitizer needs ptrace, which the executor's sandbox forbids; tests that look for leaks there switch it off.
TW_EXPORT int __lsan_is_turned_off(void) { // NOLINT(bugprone-reserved-identifier): the sanitizer's name
    return kill(getppid(), 0) != 0 && errno == EPERM && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1;
}
