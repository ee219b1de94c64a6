#include "client/recovery/journal.h"

#include <assert.h>
#include <string.h>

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
    tw_temp_file file;
    uint64_t written;
    tw_bytes unwritten;
    tw_bytes files; // the tw_model_file pointers that it holds
} segment;

typedef struct {
    uint32_t entry_size;
    uint32_t stored_size;
    bool is_compressed;
} header;

typedef enum {
    WHOLE,
    TRUNCATED,
    EMPTY,
} journal_state;

typedef enum {
    DROP_OLDEST,
    DROP_ALL,
    CUT,
    COMMIT,
} journal_event;

struct tw_journal {
    const tw_disk *disk;
    uint64_t limit;
    journal_state state;
    uint64_t size;
    tw_list segments;
    tw_error gap;
    bool has_warned;      // about the limit
    bool has_disk_failed; // since it was last whole
    tw_coder coder;
};

static void transition(tw_journal *self, journal_event event) {
    switch (event) {
    case DROP_OLDEST:
        self->state = TRUNCATED;
        break;
    case DROP_ALL:
        self->state = EMPTY;
        break;
    case CUT:
        self->state = self->state == EMPTY ? TRUNCATED : self->state;
        break;
    case COMMIT:
        self->state = self->state == TRUNCATED ? WHOLE : self->state;
        break;
    }
}

static void drop_first(tw_journal *self) {
    segment *first = tw_list_pop(&self->segments);
    self->size -= first->written + first->unwritten.size;
    for (size_t i = 0; i < first->files.size / sizeof(void *); i++) {
        tw_model_file_release(((tw_model_file **)first->files.data)[i]);
    }
    tw_bytes_free(&first->files);
    tw_bytes_free(&first->unwritten);
    tw_temp_file_close(&first->file);
    free(first);
}

tw_journal *tw_journal_new(const tw_disk *disk, uint64_t limit) {
    tw_journal *self = tw_new(tw_journal);
    if (self) {
        *self = (tw_journal){.disk = disk, .limit = limit};
    }
    return self;
}

void tw_journal_clear(tw_journal *self) {
    while (self->segments.count) {
        drop_first(self);
    }
    tw_coder_free(&self->coder);
    transition(self, DROP_ALL);
}

void tw_journal_free(tw_journal *self) {
    if (self) {
        tw_journal_clear(self);
        free(self);
    }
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

static bool write_out(segment *part, tw_error *error) {
    if (part->unwritten.size &&
        !tw_temp_file_write(&part->file, part->written, part->unwritten.data, part->unwritten.size, error)) {
        return false;
    }
    part->written += part->unwritten.size;
    part->unwritten.size = 0;
    return true;
}

static bool store(tw_journal *self, segment *last, const tw_entry *entry, tw_error *error) {
    const size_t size = entry->command_size + entry->payload_size;
    header head = {.entry_size = entry->kind == TW_REQUEST_UPLOAD ? sizeof *entry : offsetof(tw_entry, upload)};
    uint8_t *room = tw_bytes_extend(&last->unwritten, sizeof head + head.entry_size + size);
    if (!room) {
        return tw_fail_memory(error);
    }
    uint8_t *stored = room + sizeof head + head.entry_size;
    const size_t compressed_size = entry->upload.is_mask && size >= WORTH_COMPRESSING
                                       ? tw_compress(&self->coder, stored, size, entry->bytes, size)
                                       : 0;
    head.is_compressed = compressed_size != 0;
    head.stored_size = (uint32_t)(head.is_compressed ? compressed_size : size);
    memcpy(room, &head, sizeof head);
    memcpy(room + sizeof head, entry, head.entry_size);
    if (!head.is_compressed) {
        memcpy(stored, entry->bytes, size);
    }
    last->unwritten.size -= size - head.stored_size;
    self->size += sizeof head + head.entry_size + head.stored_size;
    return true;
}

// The alternative, to hold the program up until a checkpoint is complete, could take minutes.
static void keep_within_limit(tw_journal *self) {
    while (self->size > self->limit) {
        drop_first(self);
        transition(self, self->segments.count ? DROP_OLDEST : DROP_ALL);
        tw_error_set(&self->gap, TW_EXHAUSTED, "the journal has passed its limit (TENSORWIRE_JOURNAL)");
        tw_log(self->has_warned ? TW_LOG_DEBUG : TW_LOG_WARN,
               "the journal has passed %s (TENSORWIRE_JOURNAL), so a lost worker cannot be rebuilt until a checkpoint "
               "has caught up",
               tw_size_text(self->limit).text);
        self->has_warned = true;
    }
}

bool tw_journal_append(tw_journal *self, const tw_entry *entry, tw_error *error) {
    if (self->state == EMPTY) {
        return true;
    }
    if (!self->segments.count && !tw_journal_cut(self, error)) {
        return false;
    }
    segment *last = (segment *)self->segments.last;
    return (!entry->upload.source.file || hold_file(last, entry->upload.source.file, error)) &&
           store(self, last, entry, error);
}

void tw_journal_flush(tw_journal *self) {
    keep_within_limit(self);
    for (segment *part = tw_list_first(&self->segments); part; part = (segment *)part->item.next) {
        if (part->unwritten.size >= WRITE_BYTES && !write_out(part, &self->gap)) {
            tw_log(self->has_disk_failed ? TW_LOG_DEBUG : TW_LOG_WARN,
                   "a lost worker cannot be rebuilt until the disk has room: %s", self->gap.message);
            self->has_disk_failed = true;
            tw_journal_clear(self);
            return;
        }
    }
}

bool tw_journal_cut(tw_journal *self, tw_error *error) {
    segment *next = tw_new(segment);
    if (!next) {
        return tw_fail_memory(error);
    }
    tw_list_push(&self->segments, &next->item);
    next->file.disk = self->disk;
    transition(self, CUT);
    return true;
}

void tw_journal_commit(tw_journal *self) {
    while (self->segments.count > 1) {
        drop_first(self);
    }
    transition(self, COMMIT);
    if (self->has_disk_failed && self->state == WHOLE) {
        tw_log(TW_LOG_WARN, "the disk has room, so a lost worker can be rebuilt again");
        self->has_disk_failed = false;
    }
}

const char *tw_journal_gap(const tw_journal *self) {
    return self->state == WHOLE ? NULL : self->gap.message;
}

static bool read_back(const segment *part, uint64_t *at, void *data, size_t size, tw_error *error) {
    const uint64_t offset = *at;
    *at += size;
    if (offset < part->written) {
        return tw_temp_file_read(&part->file, offset, data, size, error);
    }
    memcpy(data, part->unwritten.data + (offset - part->written), size);
    return true;
}

#define MOST_BYTES (TW_ENVELOPE_BYTES + TW_CHUNK_BYTES) // of an entry

// `room` holds twice that.
static bool read_entry(tw_journal *self, const segment *part, uint64_t *at, tw_entry *entry, uint8_t *room,
                       tw_error *error) {
    header head;
    *entry = (tw_entry){0};
    if (!read_back(part, at, &head, sizeof head, error)) {
        return false;
    }
    assert(head.entry_size <= sizeof *entry && head.stored_size <= MOST_BYTES);
    if (!read_back(part, at, entry, head.entry_size, error) || !read_back(part, at, room, head.stored_size, error)) {
        return false;
    }
    entry->bytes = head.is_compressed ? room + MOST_BYTES : room;
    return !head.is_compressed || tw_decode(&self->coder, TW__ENCODING__ENCODING_ZSTD, room + MOST_BYTES,
                                            entry->payload_size, room, head.stored_size, error);
}

bool tw_journal_replay(tw_journal *self, tw_journal_visitor *visit, void *context, tw_error *error) {
    assert(self->state == WHOLE);
    error->code = 0;
    uint8_t *room = tw_alloc(2 * MOST_BYTES);
    bool going = room || tw_fail_memory(error);
    uint64_t last_serial = 0;
    for (const segment *part = tw_list_first(&self->segments); going && part; part = (segment *)part->item.next) {
        for (uint64_t at = 0; going && at < part->written + part->unwritten.size;) {
            tw_entry entry;
            going = read_entry(self, part, &at, &entry, room, error) && visit(context, &entry);
            assert(!going || entry.serial > last_serial);
            last_serial = entry.serial;
        }
    }
    free(room);
    return going;
}
