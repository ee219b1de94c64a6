#include "client/weights/digest_memo.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/memory.h"
#include "core/text.h"

#define FORMAT_FOLDER "digests-v1"

typedef struct tw_memo_record {
    tw_chunk_place place;
    tw_digest digest;
    uint64_t check; // ties the record to the version of the model file, and shows damage
} record;

static uint64_t check_of(const tw_digest_memo *memo, const record *entry) {
    return tw_hash(memo->version, entry, offsetof(record, check));
}

static uint64_t key_of(const tw_chunk_place *place) {
    return tw_hash(0, place, sizeof *place);
}

static void add(tw_digest_memo *memo, const record *entry) {
    record *records = tw_grow(memo->records, &memo->capacity, memo->count + 1, sizeof *entry);
    memo->records = records ? records : memo->records;
    if (records && tw_map_put(&memo->index, key_of(&entry->place), memo->count)) {
        records[memo->count++] = *entry;
    }
}

bool tw_file_has_settled(const struct stat *model) {
    const int64_t tick = model->st_ctim.tv_nsec % (10 * TW_MILLISECOND) ? 50 * TW_MILLISECOND : 2 * TW_SECOND;
    return tw_read_clock(CLOCK_REALTIME) - tw_nanoseconds(model->st_ctim) > tick;
}

// Stops at the first record that is stale or damaged, and cuts the file there so that new ones can follow.
static void load(tw_digest_memo *memo) {
    FILE *file = fopen(memo->path, "r+e");
    if (!file) {
        return;
    }
    record entry;
    off_t sound_bytes = 0;
    size_t got;
    while ((got = fread(&entry, 1, sizeof entry, file)) == sizeof entry && entry.check == check_of(memo, &entry)) {
        add(memo, &entry);
        sound_bytes += (off_t)sizeof entry;
    }
    if (got && ftruncate(fileno(file), sound_bytes) != 0) {
        memo->path[0] = '\0';
    }
    fclose(file);
}

void tw_digest_memo_open(tw_digest_memo *memo, const char *cache_folder, const struct stat *model) {
    const int64_t facts[] = {(int64_t)model->st_dev, (int64_t)model->st_ino, model->st_size,
                             tw_nanoseconds(model->st_mtim), tw_nanoseconds(model->st_ctim)};
    *memo = (tw_digest_memo){.version = tw_hash(0, facts, sizeof facts)};
    tw_error ignored;
    if (cache_folder && tw_file_has_settled(model) &&
        tw_format(memo->path, PATH_MAX, "%s/" FORMAT_FOLDER, cache_folder) && tw_make_folders(memo->path, &ignored) &&
        tw_append(memo->path, PATH_MAX, "/%" PRIx64 "-%" PRIx64, (uint64_t)model->st_dev, (uint64_t)model->st_ino)) {
        load(memo);
    } else {
        memo->path[0] = '\0';
    }
}

void tw_digest_memo_close(tw_digest_memo *memo) {
    free(memo->records);
    tw_map_free(&memo->index);
}

void tw_digest_memo_leave_disk(tw_digest_memo *memo) {
    memo->path[0] = '\0';
}

bool tw_digest_memo_get(const tw_digest_memo *memo, const tw_chunk_place *place, tw_digest *digest) {
    uint64_t index;
    if (!tw_map_get(&memo->index, key_of(place), &index) ||
        memcmp(&memo->records[index].place, place, sizeof *place) != 0) {
        return false;
    }
    *digest = memo->records[index].digest;
    return true;
}

void tw_digest_memo_put(tw_digest_memo *memo, const tw_chunk_place *place, const tw_digest *digest) {
    record entry = {*place, *digest, 0};
    entry.check = check_of(memo, &entry);
    add(memo, &entry);
    // One small append is atomic, so several clients can share the file.
    const int fd = memo->path[0] ? open(memo->path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (fd >= 0) {
        tw_write_all(fd, &entry, sizeof entry);
        close(fd);
    }
}
