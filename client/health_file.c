#include "client/health_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/file.h"
#include "core/log.h"
#include "core/text.h"

#define FILE_NAME "tensorwire-health"
#define LINK_TARGET "/memfd:" FILE_NAME " (deleted)"
#define READ_ATTEMPTS 100

// A reader may be of another release than the writer, so a new layout needs a new file name.
typedef struct {
    uint64_t checksum; // of the rest, because a read can overlap a write
    int32_t process;   // A forked child inherits the descriptor, but is not the client.
    uint32_t state;
    char detail[512];
} record;

// This is FNV-1a.
static uint64_t checksum_of(const record *self) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = sizeof self->checksum; i < sizeof *self; i++) {
        hash = (hash ^ ((const uint8_t *)self)[i]) * UINT64_C(0x100000001b3);
    }
    return hash;
}

// ---- Writing

void tw_health_publish(const tw_health *health) {
    static int fd = -1;
    static pid_t owner;
    static bool has_warned;
    // A forked child must not write to its parent's record. It may have closed that descriptor, so it leaves it alone.
    if (fd < 0 || owner != getpid()) {
        fd = memfd_create(FILE_NAME, MFD_CLOEXEC);
        owner = getpid();
    }
    record latest = {.process = owner, .state = (uint32_t)health->state};
    tw_format(latest.detail, sizeof latest.detail, "%s", health->detail);
    latest.checksum = checksum_of(&latest);
    if ((fd < 0 || pwrite(fd, &latest, sizeof latest, 0) != (ssize_t)sizeof latest) && !has_warned) {
        has_warned = true;
        tw_log(TW_LOG_WARN, "tensorwire health will not see this program: %s", strerror(errno));
    }
}

// ---- Reading

// A process in a container knows itself by another id than we do. That one is the last on its NSpid line.
static pid_t own_id_of(pid_t process) {
    char path[64], status[4096];
    tw_format(path, sizeof path, "/proc/%d/status", process);
    char *line = tw_read_text(path, status, sizeof status) > 0 ? strstr(status, "\nNSpid:\t") : NULL;
    if (!line) {
        return process;
    }
    line[1 + strcspn(line + 1, "\n")] = '\0';
    uint64_t id;
    return tw_parse_number(strrchr(line, '\t') + 1, INT32_MAX, &id) ? (pid_t)id : process;
}

static bool read_record(int folder, const char *name, record *found) {
    char target[sizeof LINK_TARGET];
    if (readlinkat(folder, name, target, sizeof target) != (ssize_t)strlen(LINK_TARGET) ||
        memcmp(target, LINK_TARGET, strlen(LINK_TARGET)) != 0) {
        return false;
    }
    const int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0) {
        return false;
    }
    bool is_whole = false;
    for (int attempt = 0; attempt < READ_ATTEMPTS && !is_whole; attempt++) {
        if (attempt) {
            tw_sleep(TW_MILLISECOND);
        }
        is_whole = tw_read_at(fd, found, sizeof *found, 0) && found->checksum == checksum_of(found);
    }
    close(fd);
    return is_whole;
}

bool tw_health_read(pid_t process, tw_health *health) {
    char path[64];
    tw_format(path, sizeof path, "/proc/%d/fd", process);
    DIR *descriptors = opendir(path);
    if (!descriptors) {
        return false;
    }
    record found;
    bool is_client = false;
    for (const struct dirent *entry; !is_client && (entry = readdir(descriptors));) {
        is_client = read_record(dirfd(descriptors), entry->d_name, &found) && found.process == own_id_of(process);
    }
    closedir(descriptors);
    if (is_client) {
        found.detail[sizeof found.detail - 1] = '\0';
        health->state = found.state <= TW_STATE(FAILED) ? (Tw__ClientState__State)found.state : TW_STATE(UNKNOWN);
        tw_escape(health->detail, sizeof health->detail, found.detail);
    }
    return is_client;
}
