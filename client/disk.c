#include "client/disk.h"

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

static bool create(int *file, tw_error *error) {
    char folder[PATH_MAX];
    *file = tw_cache_folder(folder, error) && tw_make_folders(folder, error) ? open_in(folder) : -1;
    *file = *file < 0 ? open_in(LAST_RESORT) : *file;
    return *file >= 0 || tw_fail_errno(error, "cannot make a file in the cache folder, nor in " LAST_RESORT);
}

static bool write_at(int file, uint64_t offset, const void *data, size_t size, tw_error *error) {
    for (size_t done = 0; done < size;) {
        const ssize_t written = pwrite(file, (const char *)data + done, size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR) {
            return tw_fail_errno(error, "cannot write to the cache folder");
        }
        done += (size_t)TW_MAX(written, 0);
    }
    return true;
}

static bool read_at(int file, uint64_t offset, void *data, size_t size, tw_error *error) {
    return tw_read_at(file, data, size, offset) || tw_fail_errno(error, "cannot read back from the cache folder");
}

const tw_disk tw_system_disk = {create, write_at, read_at, close};

bool tw_temp_file_write(tw_temp_file *file, uint64_t offset, const void *data, size_t size, tw_error *error) {
    file->is_open = file->is_open || file->disk->create(&file->handle, error);
    return file->is_open && file->disk->write(file->handle, offset, data, size, error);
}

bool tw_temp_file_read(const tw_temp_file *file, uint64_t offset, void *data, size_t size, tw_error *error) {
    return file->disk->read(file->handle, offset, data, size, error);
}

void tw_temp_file_close(tw_temp_file *file) {
    if (file->is_open) {
        file->disk->close(file->handle);
    }
    file->is_open = false;
}
