#include "tests/core/scratch.h"

#include <fcntl.h>
#include <fts.h>
#include <libgen.h>
#include <unistd.h>

#include "core/text.h"
#include "tests/core/checks.h"

static char folder[PATH_MAX];

static void remove_folder(void) {
    tw_scratch_clear();
    rmdir(folder);
}

tw_path tw_scratch(const char *name) {
    if (!*folder) {
        const char *parent = getenv("TMPDIR");
        tw_format(folder, sizeof folder, "%s/tensorwire-test-XXXXXX", parent && *parent ? parent : "/tmp");
        TW_INSIST(mkdtemp(folder) && atexit(remove_folder) == 0);
    }
    tw_path path;
    TW_INSIST(tw_format(path.text, sizeof path.text, "%s/%s", folder, name));
    return path;
}

void tw_scratch_write(const char *name, const void *data, size_t size) {
    tw_error error;
    tw_path parent = tw_scratch(name);
    TW_INSIST(tw_make_folders(dirname(parent.text), &error));
    const int fd = open(tw_scratch(name).text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    TW_INSIST(fd >= 0 && tw_write_all(fd, data, size) && close(fd) == 0);
}

void tw_scratch_write_text(const char *name, const char *text) {
    tw_scratch_write(name, text, strlen(text));
}

void tw_scratch_flip(const char *name, uint64_t offset) {
    uint8_t byte = 0;
    const int fd = open(tw_scratch(name).text, O_RDWR | O_CLOEXEC);
    TW_INSIST(fd >= 0 && tw_read_at(fd, &byte, 1, offset));
    byte ^= 0xff;
    TW_INSIST(pwrite(fd, &byte, 1, (off_t)offset) == 1 && close(fd) == 0);
}

static FTS *walk_under(const char *name) {
    tw_path top = tw_scratch(name);
    FTS *walk = fts_open((char *[]){top.text, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    TW_INSIST(walk != NULL);
    return walk;
}

size_t tw_scratch_count(const char *name) {
    size_t count = 0;
    FTS *walk = walk_under(name);
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        count += entry->fts_info == FTS_F;
    }
    fts_close(walk);
    return count;
}

void tw_scratch_clear(void) {
    FTS *walk = walk_under("");
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        // A folder is visited again once its contents are gone.
        if (entry->fts_level > FTS_ROOTLEVEL && entry->fts_info != FTS_D) {
            TW_INSIST(remove(entry->fts_path) == 0);
        }
    }
    fts_close(walk);
}
