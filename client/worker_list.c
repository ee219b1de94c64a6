#include "client/worker_list.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "core/file.h"
#include "core/memory.h"
#include "core/text.h"
#include "proto/protocol.h"

#define MAX_FILE (256 * TW_KIB)
#define NO_BREAK_SPACE "\xc2\xa0"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

bool tw_worker_list_has(const tw_worker_list *list, const tw_address *address) {
    bool has = false;
    for (size_t i = 0; !has && i < list->count; i++) {
        has = tw_address_equals(&list->addresses[i], address);
    }
    return has;
}

static bool add_address(tw_worker_list *list, const char *text, tw_error *error) {
    tw_address address;
    if (!tw_address_parse(&address, text, TW_DEFAULT_PORT, error)) {
        return false;
    }
    if (tw_worker_list_has(list, &address)) {
        return true;
    }
    if (list->count == TW_MAX_WORKERS) {
        return tw_fail(error, TW_EXHAUSTED, "%s is past the limit of %d workers", address.text, TW_MAX_WORKERS);
    }
    list->addresses[list->count++] = address;
    return true;
}

// Notepad and PowerShell save UTF-16. Addresses are ASCII, and anything else can only be part of a comment.
static size_t narrow_utf16(char *text, size_t size) {
    const bool is_little = size >= 2 && memcmp(text, "\xff\xfe", 2) == 0;
    if (!is_little && !(size >= 2 && memcmp(text, "\xfe\xff", 2) == 0)) {
        return size;
    }
    size_t kept = 0;
    for (size_t at = 2; at + 1 < size; at += 2) {
        const int unit = (uint8_t)text[at + !is_little] | (uint8_t)text[at + is_little] << 8;
        text[kept++] = (char)(unit < 0x80 ? unit : unit == 0xa0 ? ' ' : '?');
    }
    return kept;
}

static void blank_out(char *text, const char *sequence) {
    for (char *found; (found = strstr(text, sequence));) {
        text = memset(found, ' ', strlen(sequence));
    }
}

static bool add_lines(tw_worker_list *list, char *text, const char *path, tw_error *error) {
    blank_out(text, BYTE_ORDER_MARK);
    blank_out(text, NO_BREAK_SPACE);
    bool any = false;
    for (size_t number = 1; *text; number++) {
        char *line = text;
        text += strcspn(text, "\r\n");
        const size_t ending = strncmp(text, "\r\n", 2) == 0 ? 2 : *text != '\0';
        *text = '\0';
        text += ending;
        line[strcspn(line, "#")] = '\0';
        for (const char *entry; line; any |= *entry != '\0') {
            entry = tw_trim(strsep(&line, ","));
            if (*entry && !add_address(list, entry, error)) {
                return tw_fail_within(error, "%s, line %zu", path, number);
            }
        }
    }
    return any || tw_fail(error, TW_INVALID, "%s lists no workers", path);
}

static bool add_file(tw_worker_list *list, const char *given, tw_error *error) {
    char path[PATH_MAX];
    if (!tw_expand_path(path, given, error)) {
        return false;
    }
    char *text = tw_alloc(MAX_FILE + 2);
    FILE *file = text ? fopen(path, "re") : NULL;
    size_t size = file ? fread(text, 1, MAX_FILE + 1, file) : 0;
    bool added =
        (text || tw_fail_memory(error)) &&
        ((file && !ferror(file)) || tw_fail_errno(error, "cannot read the list of workers %s", path)) &&
        (size <= MAX_FILE || tw_fail(error, TW_EXHAUSTED, "%s is too large for a list of workers, which may have %s",
                                     path, tw_size_text(MAX_FILE).text));
    if (added) {
        size = narrow_utf16(text, size);
        text[size] = '\0';
        added = strlen(text) == size ? add_lines(list, text, path, error)
                                     : tw_fail(error, TW_INVALID, "%s is not a text file", path);
    }
    if (file) {
        fclose(file);
    }
    free(text);
    return added;
}

bool tw_worker_list_add(tw_worker_list *list, const char *text, tw_error *error) {
    for (const char *rest = text; *rest;) {
        const size_t length = strcspn(rest, ",\n");
        char copy[PATH_MAX];
        tw_format(copy, sizeof copy, "%.*s", (int)length, rest);
        const char *entry = tw_trim(copy);
        if (*entry && !(*entry == '@' ? add_file(list, entry + 1, error) : add_address(list, entry, error))) {
            return false;
        }
        rest += length + (rest[length] != '\0');
    }
    return true;
}

char *tw_worker_list_text(const tw_worker_list *list) {
    const size_t capacity = list->count * sizeof list->addresses[0].text + 1;
    char *text = tw_alloc_zeroed(capacity, 1);
    for (size_t i = 0; text && i < list->count; i++) {
        tw_append(text, capacity, "%s%s", i ? "," : "", list->addresses[i].text);
    }
    return text;
}
