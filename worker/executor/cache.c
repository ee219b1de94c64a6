#include "worker/executor/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"

#define USAGE_DIGITS 20
#define DISK_BLOCK 4096
#define DISK_RESERVE (2 * TW_GIB) // left free for others, or a twentieth of a small disk
#define LOCK_PATIENCE (2 * TW_SECOND)

typedef struct {
    tw_digest digest;
    int64_t used_at;
    uint64_t footprint;
} entry;

typedef struct {
    entry *entries;
    size_t count;
    size_t capacity;
} listing;

static void warn_once(const char *problem, const char *consequence) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    tw_log(atomic_flag_test_and_set(&warned) ? TW_LOG_DEBUG : TW_LOG_WARN, "weight cache: %s; %s", problem,
           consequence);
}

static uint64_t footprint(uint64_t size) {
    return (size + DISK_BLOCK - 1) / DISK_BLOCK * DISK_BLOCK;
}

static void entry_path(char path[PATH_MAX], const tw_cache *cache, const tw_digest *digest) {
    char hex[2 * TW_DIGEST_BYTES + 1];
    tw_hex_encode(hex, digest->bytes, TW_DIGEST_BYTES);
    tw_format(path, PATH_MAX, "%s/%.1s/%s", cache->folder, hex, hex);
}

// With an explicit time, because the kernel's own stamps are too coarse to order entries by.
static void mark_used(int fd) {
    const struct timespec now = tw_timespec(tw_read_clock(CLOCK_REALTIME));
    futimens(fd, (struct timespec[]){now, now});
}

bool tw_cache_fetch(tw_cache *cache, const tw_digest *digest, void *data, size_t size) {
    char path[PATH_MAX];
    entry_path(path, cache, digest);
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        return false;
    }
    const bool sound = tw_read_at(fd, data, size, 0) && tw_digest_matches(digest, data, size);
    if (sound) {
        mark_used(fd);
    } else {
        tw_append(path, sizeof path, " is damaged");
        warn_once(path, "fetching it again");
    }
    close(fd);
    return sound;
}

static bool list_entries(const tw_cache *cache, listing *found, tw_error *error) {
    FTS *walk = fts_open((char *[]){(char *)cache->folder, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!walk) {
        return tw_fail_errno(error, "cannot list %s", cache->folder);
    }
    bool listed = true;
    for (const FTSENT *file; listed && (file = fts_read(walk));) {
        entry next;
        if (file->fts_info != FTS_F || !tw_hex_decode(next.digest.bytes, TW_DIGEST_BYTES, file->fts_name)) {
            continue;
        }
        next.used_at = tw_nanoseconds(file->fts_statp->st_mtim);
        next.footprint = footprint((uint64_t)file->fts_statp->st_size);
        entry *entries = tw_grow(found->entries, &found->capacity, found->count + 1, sizeof next);
        listed = entries || tw_fail_memory(error);
        if (entries) {
            found->entries = entries;
            entries[found->count++] = next;
        }
    }
    fts_close(walk);
    return listed;
}

static int older_first(const void *a, const void *b) {
    const int64_t first = ((const entry *)a)->used_at;
    const int64_t second = ((const entry *)b)->used_at;
    return (first > second) - (first < second);
}

// Counts the entries afresh. If `wanted` more bytes do not fit, evicts a tenth more than that, so that this is rare.
static bool recount_and_evict(const tw_cache *cache, uint64_t wanted, uint64_t *usage, tw_error *error) {
    listing found = {0};
    const bool listed = list_entries(cache, &found, error);
    *usage = 0;
    for (size_t i = 0; i < found.count; i++) {
        *usage += found.entries[i].footprint;
    }
    if (listed && found.count && *usage + wanted > cache->limit) {
        qsort(found.entries, found.count, sizeof(entry), older_first);
        const int64_t now = tw_read_clock(CLOCK_REALTIME);
        for (size_t i = 0; i<found.count && * usage + wanted> cache->limit - cache->limit / 10; i++) {
            const bool in_use = found.entries[i].used_at >= cache->opened_at && found.entries[i].used_at <= now;
            char path[PATH_MAX];
            entry_path(path, cache, &found.entries[i].digest);
            *usage -= !in_use && unlink(path) == 0 ? found.entries[i].footprint : 0;
        }
    }
    free(found.entries);
    return listed;
}

// Opens the usage file, whose lock covers all changes to the folder. Close it to unlock.
static int lock_usage(tw_cache *cache, tw_error *error) {
    char path[PATH_MAX];
    tw_format(path, sizeof path, "%s/usage", cache->folder);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 && errno == ENOENT) {
        if (!tw_make_folders(cache->folder, error)) {
            return -1;
        }
        fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    }
    if (fd < 0) {
        tw_error_set_errno(error, "cannot write to %s", cache->folder);
        return -1;
    }
    // A holder that is frozen, or evicting gigabytes, must not hold up this client.
    const int64_t deadline = tw_now() + (cache->contended ? 0 : LOCK_PATIENCE);
    while (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK || tw_now() > deadline) {
            cache->contended = errno == EWOULDBLOCK;
            tw_error_set_errno(error, "cannot lock %s", path);
            close(fd);
            return -1;
        }
        tw_sleep(TW_MILLISECOND / 10);
    }
    cache->contended = false;
    return fd;
}

// Adds `wanted` to the usage if there is room, or can be. The usage may overstate, since a recount mends that.
static bool book(const tw_cache *cache, int usage_fd, uint64_t wanted, bool *booked, tw_error *error) {
    char digits[USAGE_DIGITS + 1] = {0};
    uint64_t usage;
    const bool fits = tw_read_at(usage_fd, digits, USAGE_DIGITS, 0) && tw_parse_number(digits, cache->limit, &usage) &&
                      wanted <= cache->limit - usage;
    if (!fits && !recount_and_evict(cache, wanted, &usage, error)) {
        return false;
    }
    *booked = tw_range_fits(usage, wanted, cache->limit);
    tw_format(digits, sizeof digits, "%0*" PRIu64, USAGE_DIGITS, usage + (*booked ? wanted : 0));
    return pwrite(usage_fd, digits, USAGE_DIGITS, 0) == USAGE_DIGITS ||
           tw_fail_errno(error, "cannot write to %s", cache->folder);
}

static bool leaves_disk_space(const tw_cache *cache, int fd, size_t size, tw_error *error) {
    struct statvfs disk;
    return fstatvfs(fd, &disk) != 0 || disk.f_blocks == 0 ||
           disk.f_bavail * disk.f_frsize >= size + TW_MIN(DISK_RESERVE, disk.f_blocks * disk.f_frsize / 20) ||
           tw_fail(error, TW_EXHAUSTED, "the disk of %s is nearly full", cache->folder);
}

// No fsync: what a power cut damages fails its check, and is fetched again.
static bool write_entry(const tw_cache *cache, const tw_digest *digest, const void *data, size_t size,
                        tw_error *error) {
    char draft[PATH_MAX];
    char path[PATH_MAX];
    tw_format(draft, sizeof draft, "%s/%x", cache->folder, digest->bytes[0] >> 4);
    mkdir(draft, 0700);
    tw_append(draft, sizeof draft, "/draft");
    entry_path(path, cache, digest);
    const int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool written = fd >= 0 && tw_write_all(fd, data, size);
    if (written) {
        mark_used(fd);
    }
    written = (written && rename(draft, path) == 0) || tw_fail_errno(error, "cannot write to %s", cache->folder);
    if (fd >= 0) {
        close(fd);
    }
    if (!written) {
        unlink(draft);
    }
    return written;
}

void tw_cache_store(tw_cache *cache, const tw_digest *digest, const void *data, size_t size) {
    if (!cache->storing) {
        return;
    }
    tw_error error;
    bool booked = false;
    const int usage_fd = lock_usage(cache, &error);
    const bool sound = usage_fd >= 0 && leaves_disk_space(cache, usage_fd, size, &error) &&
                       book(cache, usage_fd, footprint(size), &booked, &error) &&
                       (!booked || write_entry(cache, digest, data, size, &error));
    if (usage_fd >= 0) {
        close(usage_fd);
    }
    cache->storing = (sound && booked) || cache->contended;
    if (!sound) {
        warn_once(error.message, "weights will cross the network again next time");
    } else if (!booked) {
        tw_log(TW_LOG_INFO, "weight cache: this model does not fit in %s, so only a part is kept; see --cache-size",
               tw_size_text(cache->limit).text);
    }
}

void tw_cache_open(tw_cache *cache, const char *parent_folder, uint64_t limit) {
    *cache = (tw_cache){.limit = limit, .opened_at = tw_read_clock(CLOCK_REALTIME), .storing = true};
    tw_format(cache->folder, sizeof cache->folder, "%s/" TW_CACHE_FORMAT_FOLDER, parent_folder);
    // A failure here comes again with the first store, which is when it matters.
    tw_error error;
    bool booked;
    const int usage_fd = lock_usage(cache, &error);
    if (usage_fd >= 0) {
        book(cache, usage_fd, 0, &booked, &error);
        close(usage_fd);
    }
}
