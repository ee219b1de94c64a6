#include "client/recovery/image.h"

#include <string.h>

#include "tests/suite.h"

#define SIZE 50001 // ends within a block

static tw_error error;
static uint8_t device[SIZE], at_checkpoint[SIZE], rebuilt[SIZE];

static void write_at_random(tw_image *image, uint64_t *state) {
    const uint64_t start = tw_random(state) % SIZE, wanted = 1 + tw_random(state) % 900,
                   size = TW_MIN(wanted, SIZE - start);
    memset(device + start, (int)(tw_random(state) % 256), size);
    TW_REQUIRE(tw_image_change(image, start, size));
}

// Returns whether it took all changes. The bytes arrive in two parts that ignore the blocks.
static bool stage_some(tw_image *image, uint64_t runs, uint64_t *state) {
    for (tw_run run; runs; runs--) {
        if (!tw_image_stage(image, TW_BLOCK_BYTES + tw_random(state) % 4096, &run)) {
            return true;
        }
        const uint64_t part = tw_random(state) % run.size;
        TW_REQUIRE(tw_image_store(image, (tw_run){run.start, part}, device + run.start, &error));
        TW_REQUIRE(
            tw_image_store(image, (tw_run){run.start + part, run.size - part}, device + run.start + part, &error));
    }
    return false;
}

static void whatever_happens_later_the_last_checkpoint_can_be_loaded(void) {
    tw_image *image = tw_image_new(1, SIZE, 0);
    TW_REQUIRE(image != NULL);
    uint64_t state = 1, checkpoints = 0;
    for (int step = 0; step < 2000; step++) {
        write_at_random(image, &state);
        CU_ASSERT_FALSE(tw_image_is_saved(image));
        const bool took_all = stage_some(image, tw_random(&state) % 6, &state);
        if (tw_random(&state) % 8 == 0) {
            tw_image_unstage(image);
        } else if (took_all) {
            tw_image_commit(image);
            CU_ASSERT(tw_image_is_saved(image));
            memcpy(at_checkpoint, device, SIZE);
            checkpoints++;
        }
        memset(rebuilt, 0, SIZE);
        for (tw_run run = {0}; tw_image_next_saved(image, &run);) {
            TW_REQUIRE(tw_image_load(image, run, rebuilt + run.start, &error));
        }
        TW_REQUIRE(memcmp(rebuilt, at_checkpoint, SIZE) == 0);
    }
    CU_ASSERT(checkpoints > 100);
    tw_image_release(image);
}

TW_SUITE(TW_TEST(whatever_happens_later_the_last_checkpoint_can_be_loaded))
