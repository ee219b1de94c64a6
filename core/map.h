// A hash table from non-zero 64-bit keys to 64-bit values. Starts zeroed.
#pragma once

#include "core/base.h"

typedef struct {
    struct tw_map_slot *slots;
    size_t capacity;
    size_t count;
} tw_map;

// Adds or replaces. False when memory runs out.
TW_MUST_CHECK bool tw_map_put(tw_map *map, uint64_t key, uint64_t value);

bool tw_map_get(const tw_map *map, uint64_t key, uint64_t *value);

void tw_map_clear(tw_map *map);
void tw_map_free(tw_map *map);

// Folds `size` bytes into `hash`. Never 0, so it can be a key. Fast, and no defence against chosen input.
uint64_t tw_hash(uint64_t hash, const void *data, size_t size);
