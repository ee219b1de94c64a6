#include "client/recovery/origins.h"

#include <dirent.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/file.h"
#include "core/map.h"
#include "core/memory.h"
#include "core/text.h"

#define MAGIC "GGUF"
#define MAX_FILES 256

struct tw_origins {
    tw_model_lister *lister;
    pthread_mutex_t lock; // guards what follows; nothing waits for another thread while holding it
    uint8_t *chunk;
    bool was_busy;
    size_t file_count;
    struct {
        tw_model_file *file;
        tw_map offsets; // by the hash of a tensor's name
    } files[MAX_FILES];
};

tw_origins *tw_origins_new(tw_model_lister *list_model) {
    tw_origins *self = tw_new(tw_origins);
    if (self) {
        self->lister = list_model;
        pthread_mutex_init(&self->lock, NULL);
    }
    return self;
}

void tw_origins_free(tw_origins *self) {
    if (self) {
        tw_origins_forget(self, true);
        free(self);
    }
}

// Graphs cut names at this length.
static uint64_t key_of(const char *name) {
    return tw_hash(0, name, strnlen(name, TW_MAX_NAME - 1));
}

static bool note_tensor(void *offsets, const char *name, uint64_t offset, uint64_t size) {
    (void)size;
    return tw_map_put(offsets, key_of(name), offset);
}

// Closing a descriptor drops the program's locks on that file, so only likely files are opened.
static bool looks_like_model(const char *path, int fd) {
    struct stat seen;
    char magic[sizeof MAGIC - 1];
    const char *suffix = strrchr(path, '.');
    return fstat(fd, &seen) == 0 && S_ISREG(seen.st_mode) &&
           (tw_read_at(fd, magic, sizeof magic, 0) ? memcmp(magic, MAGIC, sizeof magic) == 0
                                                   : suffix && strcmp(suffix, ".gguf") == 0); // opened for direct I/O
}

static void consider(tw_origins *self, const char *path) {
    tw_model_file *file = tw_model_file_open(path);
    bool is_new = file && self->file_count < MAX_FILES;
    for (size_t i = 0; is_new && i < self->file_count; i++) {
        is_new = self->files[i].file != file;
    }
    if (is_new) {
        self->files[self->file_count].file = file;
        self->lister(path, note_tensor, &self->files[self->file_count++].offsets);
    } else {
        tw_model_file_release(file);
    }
}

static void look_at_open_files(tw_origins *self) {
    DIR *folder = opendir("/proc/self/fd");
    for (const struct dirent *link; folder && (link = readdir(folder));) {
        char path[PATH_MAX] = "";
        uint64_t fd;
        if (tw_parse_number(link->d_name, INT32_MAX, &fd) &&
            readlinkat(dirfd(folder), link->d_name, path, sizeof path - 1) > 0 && looks_like_model(path, (int)fd)) {
            consider(self, path);
        }
    }
    if (folder) {
        closedir(folder);
    }
}

static void find(tw_origins *self, tw_entry *entry) {
    const tw_upload *upload = &entry->upload;
    for (size_t i = 0; i < self->file_count; i++) {
        tw_file_range source = {.file = self->files[i].file, .row_size = upload->whole.size};
        tw_error ignored;
        if (!tw_map_get(&self->files[i].offsets, key_of(upload->whole.tensor.name), &source.offset)) {
            continue;
        }
        source.offset += upload->whole.start;
        if (tw_model_file_read(&source, upload->first, self->chunk, entry->payload_size, &ignored) &&
            memcmp(self->chunk, entry->bytes, entry->payload_size) == 0) {
            entry->upload.source = source;
            entry->payload_size = 0;
            return;
        }
    }
}

static bool is_untraced(const tw_upload *upload) {
    return upload->is_weights && !upload->source.file;
}

void tw_origins_notice(tw_origins *self, const tw_upload *upload) {
    if (is_untraced(upload) && upload->first == 0) {
        pthread_mutex_lock(&self->lock);
        self->was_busy = true;
        look_at_open_files(self);
        pthread_mutex_unlock(&self->lock);
    }
}

void tw_origins_trace(tw_origins *self, tw_entry *entry) {
    if (is_untraced(&entry->upload)) {
        pthread_mutex_lock(&self->lock);
        self->was_busy = true;
        if (self->chunk || (self->chunk = tw_alloc(TW_CHUNK_BYTES))) {
            find(self, entry);
        }
        pthread_mutex_unlock(&self->lock);
    }
}

void tw_origins_forget(tw_origins *self, bool even_if_busy) {
    pthread_mutex_lock(&self->lock);
    if (even_if_busy || !self->was_busy) {
        for (; self->file_count; self->file_count--) {
            tw_model_file_release(self->files[self->file_count - 1].file);
            tw_map_free(&self->files[self->file_count - 1].offsets);
        }
        free(self->chunk);
        self->chunk = NULL;
    }
    self->was_busy = false;
    pthread_mutex_unlock(&self->lock);
}
