#include "worker/front/cache_gauge.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/text.h"
#include "worker/executor/cache.h"

static char usage_path[PATH_MAX];
static _Atomic uint64_t usage;

// Executors can put anything there, such as a pipe or a link.
static uint64_t read_usage(void) {
    const int fd = open(usage_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (fd < 0) {
        return 0;
    }
    char digits[32] = {0};
    uint64_t bytes;
    const bool sound = read(fd, digits, sizeof digits - 1) > 0 && tw_parse_number(digits, UINT64_MAX, &bytes);
    close(fd);
    return sound ? bytes : 0;
}

static void *follow(void *unused) {
    for (;;) {
        usage = read_usage();
        tw_sleep(TW_SECOND);
    }
    return unused;
}

bool tw_cache_gauge_start(const char *folder, tw_error *error) {
    tw_format(usage_path, sizeof usage_path, "%s/" TW_CACHE_FORMAT_FOLDER "/usage", folder);
    pthread_t thread;
    errno = pthread_create(&thread, NULL, follow, NULL);
    if (errno != 0) {
        return tw_fail_errno(error, "cannot start a thread");
    }
    pthread_detach(thread);
    return true;
}

uint64_t tw_cache_gauge_read(void) {
    return usage;
}
