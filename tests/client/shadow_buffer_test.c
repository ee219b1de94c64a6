#include "client/recovery/shadow_buffer.h"

#include <string.h>

#include "tests/suite.h"

#define SIZE 50001 // ends within a block

static tw_error error;
static uint8_t device[SIZE], at_checkpoint[SIZE], rebuilt[SIZE];

static void write_at_random(tw_shadow_buffer *shadow, uint64_t *state) {
    const uint64_t start = tw_random(state) % SIZE, wanted = 1 + tw_random(state) % 900,
                   size = TW_MIN(wanted, SIZE - start);
    memset(device + start, (int)(tw_random(state) % 256), size);
    TW_REQUIRE(tw_shadow_buffer_mark_dirty(shadow, start, size));
}

// Returns whether it took all changes. The bytes arrive in two parts that ignore the blocks.
static bool stage_some(tw_shadow_buffer *shadow, uint64_t ranges, uint64_t *state) {
    for (tw_range range; ranges; ranges--) {
        if (!tw_shadow_buffer_stage(shadow, TW_BLOCK_BYTES + tw_random(state) % 4096, &range)) {
            return true;
        }
        const uint64_t part = tw_random(state) % range.size;
        TW_REQUIRE(tw_shadow_buffer_store(shadow, (tw_range){range.start, part}, device + range.start, &error));
        TW_REQUIRE(tw_shadow_buffer_store(shadow, (tw_range){range.start + part, range.size - part},
                                          device + range.start + part, &error));
    }
    return false;
}

static void whatever_happens_later_the_last_checkpoint_can_be_loaded(void) {
    tw_shadow_buffer *shadow = tw_shadow_buffer_new(&tw_system_disk, 1, SIZE, 0);
    TW_REQUIRE(shadow != NULL);
    uint64_t state = 1, checkpoints = 0;
    for (int step = 0; step < 2000; step++) {
        write_at_random(shadow, &state);
        CU_ASSERT_FALSE(tw_shadow_buffer_is_saved(shadow));
        const bool took_all = stage_some(shadow, tw_random(&state) % 6, &state);
        if (tw_random(&state) % 8 == 0) {
            tw_shadow_buffer_unstage(shadow);
        } else if (took_all) {
            tw_shadow_buffer_commit(shadow);
            CU_ASSERT(tw_shadow_buffer_is_saved(shadow));
            memcpy(at_checkpoint, device, SIZE);
            checkpoints++;
        }
        memset(rebuilt, 0, SIZE);
        for (tw_range range = {0}; tw_shadow_buffer_next_saved(shadow, &range);) {
            TW_REQUIRE(tw_shadow_buffer_load(shadow, range, rebuilt + range.start, &error));
        }
        TW_REQUIRE(memcmp(rebuilt, at_checkpoint, SIZE) == 0);
    }
    CU_ASSERT(checkpoints > 100);
    tw_shadow_buffer_release(shadow);
}

TW_SUITE(TW_TEST(whatever_happens_later_the_last_checkpoint_can_be_loaded))
