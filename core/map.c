#include "core/map.h"

#include <assert.h>
#include <string.h>

#include "core/memory.h"

struct tw_map_slot {
    uint64_t key;
    uint64_t value;
};

static uint64_t scramble(uint64_t word) {
    word *= UINT64_C(0x9e3779b97f4a7c15);
    return word ^ word >> 32;
}

// The slot that holds `key`, or the empty one where it belongs.
static struct tw_map_slot *find_slot(const tw_map *map, uint64_t key) {
    size_t index = scramble(key) & (map->capacity - 1);
    while (map->slots[index].key && map->slots[index].key != key) {
        index = (index + 1) & (map->capacity - 1);
    }
    return &map->slots[index];
}

static bool double_capacity(tw_map *map) {
    tw_map larger = {.capacity = TW_MAX(2 * map->capacity, 64), .count = map->count};
    larger.slots = tw_alloc_zeroed(larger.capacity, sizeof *larger.slots);
    if (!larger.slots) {
        return false;
    }
    for (size_t i = 0; i < map->capacity; i++) {
        if (map->slots[i].key) {
            *find_slot(&larger, map->slots[i].key) = map->slots[i];
        }
    }
    free(map->slots);
    *map = larger;
    return true;
}

bool tw_map_put(tw_map *map, uint64_t key, uint64_t value) {
    assert(key != 0);
    if (2 * map->count >= map->capacity && !double_capacity(map)) {
        return false;
    }
    struct tw_map_slot *slot = find_slot(map, key);
    map->count += slot->key == 0;
    *slot = (struct tw_map_slot){key, value};
    return true;
}

bool tw_map_get(const tw_map *map, uint64_t key, uint64_t *value) {
    const struct tw_map_slot *slot = map->count ? find_slot(map, key) : NULL;
    if (!slot || !slot->key) {
        return false;
    }
    *value = slot->value;
    return true;
}

void tw_map_clear(tw_map *map) {
    if (map->count) {
        memset(map->slots, 0, map->capacity * sizeof *map->slots);
        map->count = 0;
    }
}

void tw_map_free(tw_map *map) {
    free(map->slots);
    *map = (tw_map){0};
}

uint64_t tw_hash(uint64_t hash, const void *data, size_t size) {
    const uint8_t *bytes = data;
    uint64_t word;
    for (; size >= sizeof word; bytes += sizeof word, size -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = scramble(hash ^ word) + 1;
    }
    word = 0;
    memcpy(&word, bytes, size);
    hash = scramble(hash ^ word);
    return hash ? hash : 1;
}
