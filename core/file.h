// Files, folders and the places where Tensorwire keeps them.
#pragma once

#include <linux/limits.h>

#include "core/error.h"

// These two retry until all is done. On false errno says why; the end of the file is ENODATA.
bool tw_write_all(int fd, const void *data, size_t size);
TW_MUST_CHECK bool tw_read_at(int fd, void *data, size_t size, uint64_t offset);

// Fails, naming the limit and the remedy, unless `count` more files could be opened now. `count` is at most 16.
TW_MUST_CHECK bool tw_check_descriptors(size_t count, tw_error *error);

// Reads the start of a file as a string, and returns its length or -1.
long tw_read_text(const char *path, char *text, size_t capacity);

// Copies a path that the user gave, with a leading "~" or "~user" expanded. Shells leave those alone after "@" or "=",
// within quotes and in environment files. A path that exists as written is kept.
TW_MUST_CHECK bool tw_expand_path(char path[PATH_MAX], const char *given, tw_error *error);

// Like `mkdir -p`; new folders are private to the user.
TW_MUST_CHECK bool tw_make_folders(const char *path, tw_error *error);

// $XDG_CONFIG_HOME/tensorwire and $XDG_CACHE_HOME/tensorwire, with their usual defaults.
TW_MUST_CHECK bool tw_config_folder(char path[PATH_MAX], tw_error *error);
TW_MUST_CHECK bool tw_cache_folder(char path[PATH_MAX], tw_error *error);

// The key file: `named` if not NULL, else $TENSORWIRE_KEY_FILE, else the default.
TW_MUST_CHECK bool tw_key_path(char path[PATH_MAX], const char *named, tw_error *error);

// Resolves `relative` from the folder of the running program, so that an installation can be moved.
TW_MUST_CHECK bool tw_beside_program(char path[PATH_MAX], const char *relative, tw_error *error);

// Searches the folders of $PATH.
TW_MUST_CHECK bool tw_find_program(char path[PATH_MAX], const char *name);

// The llama.cpp to use when none is named: $LLAMA_PREFIX, the one on PATH, or the one that deploy/setup installed.
// `build_folder` is relative to the running program.
TW_MUST_CHECK bool tw_find_llama_prefix(char path[PATH_MAX], const char *build_folder);
