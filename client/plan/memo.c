#include "client/plan/memo.h"

#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "core/file.h"
#include "core/log.h"
#include "core/text.h"

#define FORMAT 1 // rises when the way of measuring changes, too
#define FILE_NAME "measurements.json"
#define LARGEST_VALUE 1e6

static bool is_current(const json_t *entry) {
    return json_integer_value(json_object_get(entry, "until")) > time(NULL);
}

tw_memo tw_memo_open(bool remeasure) {
    char path[PATH_MAX];
    tw_error ignored;
    json_t *file = tw_cache_folder(path, &ignored) && tw_append(path, sizeof path, "/" FILE_NAME)
                       ? json_load_file(path, 0, NULL)
                       : NULL;
    json_t *stored = json_object_get(file, "entries");
    tw_memo memo = {.entries = json_object(), .is_distrusted = remeasure};
    if (json_integer_value(json_object_get(file, "format")) == FORMAT) {
        for (void *at = json_object_iter(stored); at; at = json_object_iter_next(stored, at)) {
            if (is_current(json_object_iter_value(at))) {
                json_object_set(memo.entries, json_object_iter_key(at), json_object_iter_value(at));
            }
        }
    }
    json_decref(file);
    return memo;
}

// Another plan may be reading, so the file is replaced whole.
static bool save(json_t *entries, tw_error *error) {
    char path[PATH_MAX], draft[PATH_MAX];
    if (!tw_cache_folder(path, error) || !tw_make_folders(path, error)) {
        return false;
    }
    tw_append(path, sizeof path, "/" FILE_NAME);
    tw_format(draft, sizeof draft, "%s.XXXXXX", path);
    const int fd = mkostemp(draft, O_CLOEXEC);
    json_t *file = json_pack("{s:i,s:O}", "format", FORMAT, "entries", entries);
    const bool saved = (fd >= 0 && json_dumpfd(file, fd, JSON_COMPACT) == 0 && rename(draft, path) == 0) ||
                       tw_fail_errno(error, "cannot write %s", path);
    json_decref(file);
    if (fd >= 0) {
        close(fd);
        unlink(draft);
    }
    return saved;
}

void tw_memo_close(tw_memo *memo) {
    tw_error error;
    if (memo->has_changed && !save(memo->entries, &error)) {
        tw_log(TW_LOG_WARN, "measurements are not kept: %s", error.message);
    }
    json_decref(memo->entries);
    *memo = (tw_memo){0};
}

bool tw_memo_recall(const tw_memo *memo, const char *key, double *values, size_t count) {
    const json_t *stored = json_object_get(json_object_get(memo->entries, key), "values");
    bool sound = !memo->is_distrusted && json_array_size(stored) == count;
    for (size_t i = 0; sound && i < count; i++) {
        values[i] = json_number_value(json_array_get(stored, i));
        sound = json_is_number(json_array_get(stored, i)) && values[i] >= 0 && values[i] < LARGEST_VALUE;
    }
    return sound;
}

void tw_memo_keep(tw_memo *memo, const char *key, const double *values, size_t count, int64_t seconds) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(list, json_real(values[i]));
    }
    json_t *entry = json_pack("{s:I,s:o}", "until", (json_int_t)time(NULL) + seconds, "values", list);
    memo->has_changed |= json_object_set_new(memo->entries, key, entry) == 0;
}
