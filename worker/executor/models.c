#include "worker/executor/models.h"

#include <fcntl.h>
#include <fts.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/file.h"
#include "core/log.h"
#include "core/map.h"
#include "core/memory.h"

// A file whose tensors have the right names and the wrong bytes is another model; stop reading it.
#define MISMATCHES_TOLERATED 16

typedef struct tw_model_file {
    char *path;
    uint64_t size;
    bool indexed;
    tw_map offsets; // by tensor_key()
    int mismatches; // in a row
} model_file;

static uint64_t tensor_key(const char *name, uint64_t size) {
    return tw_hash(size, name, strlen(name));
}

static void add_file(tw_models *models, const FTSENT *found) {
    model_file *files = tw_grow(models->files, &models->capacity, models->count + 1, sizeof *files);
    models->files = files ? files : models->files;
    char *path = files ? tw_alloc(found->fts_pathlen + 1u) : NULL;
    if (path) {
        files[models->count++] = (model_file){.path = memcpy(path, found->fts_path, found->fts_pathlen + 1u),
                                              .size = (uint64_t)found->fts_statp->st_size};
    }
}

static void list_files(tw_models *models) {
    models->listed = true;
    FTS *walk = fts_open((char *[]){(char *)models->folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    for (const FTSENT *found; walk && (found = fts_read(walk));) {
        const char *ending = strrchr(found->fts_name, '.');
        if (found->fts_info == FTS_F && ending && strcasecmp(ending, ".gguf") == 0) {
            add_file(models, found);
        }
    }
    if (walk) {
        fts_close(walk);
    }
}

static bool note_tensor(void *file, const char *name, uint64_t offset, uint64_t size) {
    return tw_map_put(&((model_file *)file)->offsets, tensor_key(name, size), offset);
}

static bool fetch_from(const tw_models *models, model_file *file, const tw_wanted_chunk *wanted, void *data) {
    if (!file->indexed) {
        file->indexed = true;
        if (!models->reader->list_model(file->path, note_tensor, file)) {
            tw_log(TW_LOG_WARN, "--models: cannot read %s", file->path);
        }
    }
    uint64_t offset;
    if (file->mismatches >= MISMATCHES_TOLERATED ||
        !tw_map_get(&file->offsets, tensor_key(wanted->tensor_name, wanted->tensor_size), &offset)) {
        return false;
    }
    const int fd = open(file->path, O_RDONLY | O_CLOEXEC);
    const bool found = fd >= 0 && tw_read_at(fd, data, wanted->size, offset + wanted->start) &&
                       tw_digest_matches(&wanted->digest, data, wanted->size);
    if (fd >= 0) {
        close(fd);
    }
    file->mismatches = found ? 0 : file->mismatches + 1;
    return found;
}

bool tw_models_fetch(tw_models *models, const tw_wanted_chunk *wanted, void *data) {
    if (!models->folder || !models->reader->list_model) {
        return false;
    }
    if (!models->listed) {
        list_files(models);
    }
    // Files as large as the client's come first, and the one that served last leads its group.
    for (int same_size = 1; same_size >= 0; same_size--) {
        for (size_t i = 0; i < models->count; i++) {
            model_file *file = &models->files[i];
            if ((file->size == wanted->file_size_hint) == same_size && fetch_from(models, file, wanted, data)) {
                const model_file leader = models->files[0];
                models->files[0] = *file;
                *file = leader;
                return true;
            }
        }
    }
    return false;
}

void tw_models_free(tw_models *models) {
    for (size_t i = 0; i < models->count; i++) {
        free(models->files[i].path);
        tw_map_free(&models->files[i].offsets);
    }
    free(models->files);
}
