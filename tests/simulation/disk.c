#include "tests/simulation/disk.h"

#include "core/memory.h"
#include "tests/core/checks.h"

#define MAX_FILES 256

static struct {
    bool is_full;
    bool is_open[MAX_FILES];
    tw_bytes contents[MAX_FILES];
} self;

void tw_sim_disk_reset(void) {
    for (size_t file = 0; file < MAX_FILES; file++) {
        TW_INSIST(!self.is_open[file]);
    }
    self.is_full = false;
}

void tw_sim_disk_set_full(bool is_full) {
    self.is_full = is_full;
}

static bool create(int *file, tw_error *error) {
    (void)error;
    for (*file = 0; self.is_open[*file];) {
        TW_INSIST(++*file < MAX_FILES);
    }
    return self.is_open[*file] = true;
}

// A write that fails has written half of its bytes.
static bool write_at(int file, uint64_t offset, const void *data, size_t size, tw_error *error) {
    tw_bytes *contents = &self.contents[file];
    if (offset + size > contents->size) {
        TW_INSIST(tw_bytes_extend(contents, offset + size - contents->size) != NULL);
    }
    memcpy(contents->data + offset, data, self.is_full ? size / 2 : size);
    return !self.is_full || tw_fail(error, TW_SYSTEM_ERROR, "cannot write: No space left on device");
}

static bool read_at(int file, uint64_t offset, void *data, size_t size, tw_error *error) {
    (void)error;
    TW_INSIST(self.is_open[file] && tw_range_fits(offset, size, self.contents[file].size));
    memcpy(data, self.contents[file].data + offset, size);
    return true;
}

static int close_file(int file) {
    tw_bytes_free(&self.contents[file]);
    self.is_open[file] = false;
    return 0;
}

const tw_disk tw_sim_disk = {create, write_at, read_at, close_file};
