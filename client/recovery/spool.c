#include "client/recovery/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/file.h"
#include "core/text.h"

#define LAST_RESORT "/var/tmp" // /tmp is often memory

static int open_in(const char *folder) {
    int fd = open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    char path[PATH_MAX];
    if (fd < 0 && tw_format(path, sizeof path, "%s/spool-XXXXXX", folder) && (fd = mkostemp(path, O_CLOEXEC)) >= 0) {
        unlink(path);
    }
    return fd;
}

static bool open_spool(tw_spool *spool, tw_error *error) {
    char folder[PATH_MAX];
    spool->fd = tw_cache_folder(folder, error) && tw_make_folders(folder, error) ? open_in(folder) : -1;
    spool->fd = spool->fd < 0 ? open_in(LAST_RESORT) : spool->fd;
    spool->is_open = spool->fd >= 0;
    return spool->is_open || tw_fail_errno(error, "cannot make a file in the cache folder, nor in " LAST_RESORT);
}

bool tw_spool_write(tw_spool *spool, uint64_t offset, const void *data, size_t size, tw_error *error) {
    if (!spool->is_open && !open_spool(spool, error)) {
        return false;
    }
    for (size_t done = 0; done < size;) {
        const ssize_t written = pwrite(spool->fd, (const char *)data + done, size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR) {
            return tw_fail_errno(error, "cannot write to the cache folder");
        }
        done += (size_t)TW_MAX(written, 0);
    }
    return true;
}

bool tw_spool_read(const tw_spool *spool, uint64_t offset, void *data, size_t size, tw_error *error) {
    return tw_read_at(spool->fd, data, size, offset) || tw_fail_errno(error, "cannot read back from the cache folder");
}

void tw_spool_close(tw_spool *spool) {
    if (spool->is_open) {
        close(spool->fd);
    }
    *spool = (tw_spool){0};
}
