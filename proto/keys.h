// The cluster key file, and the CURVE keys that come from it. docs/security.md describes the format.
#pragma once

#include "core/file.h"

#define TW_KEY_BYTES 32
#define TW_MAX_KEYS 8

typedef struct {
    uint8_t public_key[TW_KEY_BYTES];
    uint8_t secret_key[TW_KEY_BYTES];
} tw_key_pair;

typedef struct {
    tw_key_pair listener;
    tw_key_pair caller;
} tw_key;

typedef struct {
    bool insecure;       // plain text, and no keys
    char path[PATH_MAX]; // for messages
    tw_key keys[TW_MAX_KEYS];
    size_t count;
} tw_keyring;

// Fails with TW_NOT_FOUND if there is no such file. Messages never quote the file.
TW_MUST_CHECK bool tw_keyring_load(tw_keyring *keyring, const char *path, tw_error *error);

// Writes a file with a new key, unless there is one. When several race, one wins and none sees half a file.
TW_MUST_CHECK bool tw_key_file_create(const char *path, bool *created, tw_error *error);

// Puts a new key after those that the file lists.
TW_MUST_CHECK bool tw_key_file_add(const char *path, tw_error *error);

TW_MUST_CHECK bool tw_random_bytes(uint8_t *bytes, size_t size, tw_error *error);
