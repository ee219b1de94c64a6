#include "client/recovery/journal.h"

#include <assert.h>
#include <string.h>

#include "client/recovery/spool.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"
#include "proto/encoding.h"

#define WRITE_BYTES (256 * TW_KIB)
#define WORTH_COMPRESSING (16 * TW_KIB)

// The entries from one cut to the next. Each is a header, as much of its tw_entry as it needs, and its bytes. Only this
// process reads them, so they may hold pointers.
typedef struct {
    tw_item item;
    tw_spool spool;
    uint64_t written;
    tw_bytes unwritten;
    tw_bytes files; // the tw_model_file pointers that it holds
} segment;

typedef struct {
    uint32_t entry_size;
    uint32_t stored_size;
    bool is_compressed;
} header;

static struct {
    uint64_t limit;
    uint64_t size;
    tw_list segments;
    bool lacks_start; // of the entries since the last checkpoint
    bool lacks_last;  // segment too, so there is no point in adding to it
    bool has_warned;
    tw_coder coder;
} journal;

static void drop_first(void) {
    segment *first = tw_list_pop(&journal.segments);
    journal.size -= first->written + first->unwritten.size;
    for (size_t i = 0; i < first->files.size / sizeof(void *); i++) {
        tw_model_file_release(((tw_model_file **)first->files.data)[i]);
    }
    tw_bytes_free(&first->files);
    tw_bytes_free(&first->unwritten);
    tw_spool_close(&first->spool);
    free(first);
}

void tw_journal_open(uint64_t limit) {
    journal.limit = limit;
}

void tw_journal_close(void) {
    while (journal.segments.count) {
        drop_first();
    }
    tw_coder_free(&journal.coder);
    journal.coder = (tw_coder){0};
    journal.lacks_start = journal.lacks_last = true;
}

static bool hold_file(segment *last, tw_model_file *file, tw_error *error) {
    for (size_t i = 0; i < last->files.size / sizeof(void *); i++) {
        if (((tw_model_file **)last->files.data)[i] == file) {
            return true;
        }
    }
    tw_model_file **room = (tw_model_file **)tw_bytes_extend(&last->files, sizeof(void *));
    if (room) {
        tw_model_file_hold(*room = file);
    }
    return room || tw_fail_memory(error);
}

static bool write_out(segment *self, tw_error *error) {
    if (self->unwritten.size &&
        !tw_spool_write(&self->spool, self->written, self->unwritten.data, self->unwritten.size, error)) {
        return false;
    }
    self->written += self->unwritten.size;
    self->unwritten.size = 0;
    return true;
}

static bool store(segment *last, const tw_entry *entry, tw_error *error) {
    const size_t size = entry->command_size + entry->payload_size;
    header head = {.entry_size = entry->kind == TW_REQUEST_UPLOAD ? sizeof *entry : offsetof(tw_entry, upload)};
    uint8_t *room = tw_bytes_extend(&last->unwritten, sizeof head + head.entry_size + size);
    if (!room) {
        return tw_fail_memory(error);
    }
    uint8_t *stored = room + sizeof head + head.entry_size;
    const size_t compressed_size = entry->upload.is_mask && size >= WORTH_COMPRESSING
                                       ? tw_compress(&journal.coder, stored, size, entry->bytes, size)
                                       : 0;
    head.is_compressed = compressed_size != 0;
    head.stored_size = (uint32_t)(head.is_compressed ? compressed_size : size);
    memcpy(room, &head, sizeof head);
    memcpy(room + sizeof head, entry, head.entry_size);
    if (!head.is_compressed) {
        memcpy(stored, entry->bytes, size);
    }
    last->unwritten.size -= size - head.stored_size;
    journal.size += sizeof head + head.entry_size + head.stored_size;
    return last->unwritten.size < WRITE_BYTES || write_out(last, error);
}

// Holding the program up until a checkpoint is complete could take minutes.
static void keep_within_limit(void) {
    while (journal.size > journal.limit) {
        drop_first();
        journal.lacks_start = true;
        journal.lacks_last = journal.segments.count == 0;
        tw_log(journal.has_warned ? TW_LOG_DEBUG : TW_LOG_WARN,
               "the journal has passed %s (TENSORWIRE_JOURNAL), so a lost worker cannot be rebuilt until a checkpoint "
               "has caught up",
               tw_size_text(journal.limit).text);
        journal.has_warned = true;
    }
}

bool tw_journal_append(const tw_entry *entry, tw_error *error) {
    if (journal.lacks_last) {
        return true;
    }
    if (!journal.segments.count && !tw_journal_cut(error)) {
        return false;
    }
    segment *last = (segment *)journal.segments.last;
    if ((entry->upload.source.file && !hold_file(last, entry->upload.source.file, error)) ||
        !store(last, entry, error)) {
        return false;
    }
    keep_within_limit();
    return true;
}

bool tw_journal_cut(tw_error *error) {
    segment *next = tw_new(segment);
    if (!next) {
        return tw_fail_memory(error);
    }
    tw_list_push(&journal.segments, &next->item);
    journal.lacks_last = false;
    return true;
}

void tw_journal_commit(void) {
    while (journal.segments.count > 1) {
        drop_first();
    }
    journal.lacks_start = journal.lacks_last;
}

bool tw_journal_is_whole(void) {
    return !journal.lacks_start;
}

static bool read_back(const segment *self, uint64_t *at, void *data, size_t size, tw_error *error) {
    const uint64_t offset = *at;
    *at += size;
    if (offset < self->written) {
        return tw_spool_read(&self->spool, offset, data, size, error);
    }
    memcpy(data, self->unwritten.data + (offset - self->written), size);
    return true;
}

#define MOST_BYTES (TW_ENVELOPE_BYTES + TW_CHUNK_BYTES) // of an entry

// `room` holds twice that.
static bool read_entry(const segment *self, uint64_t *at, tw_entry *entry, uint8_t *room, tw_error *error) {
    header head;
    *entry = (tw_entry){0};
    if (!read_back(self, at, &head, sizeof head, error)) {
        return false;
    }
    assert(head.entry_size <= sizeof *entry && head.stored_size <= MOST_BYTES);
    if (!read_back(self, at, entry, head.entry_size, error) || !read_back(self, at, room, head.stored_size, error)) {
        return false;
    }
    entry->bytes = head.is_compressed ? room + MOST_BYTES : room;
    return !head.is_compressed || tw_decode(&journal.coder, TW__ENCODING__ENCODING_ZSTD, room + MOST_BYTES,
                                            entry->payload_size, room, head.stored_size, error);
}

bool tw_journal_replay(tw_journal_visitor *visit, void *context, tw_error *error) {
    assert(tw_journal_is_whole());
    error->code = 0;
    uint8_t *room = tw_alloc(2 * MOST_BYTES);
    bool going = room || tw_fail_memory(error);
    uint64_t last_serial = 0;
    for (const segment *self = tw_list_first(&journal.segments); going && self; self = (segment *)self->item.next) {
        for (uint64_t at = 0; going && at < self->written + self->unwritten.size;) {
            tw_entry entry;
            going = read_entry(self, &at, &entry, room, error) && visit(context, &entry);
            assert(!going || entry.serial > last_serial);
            last_serial = entry.serial;
        }
    }
    free(room);
    return going;
}
