// The files that outlive a process: the weight cache's entries and usage file, and the digest memo.
//
// The input is a series of steps: a byte for the kind, a byte that picks a chunk or a limit, and for damage a part
// (see fuzz.h). Whatever the files hold, nothing may be recalled that is wrong, and what is stored next must be found.
#include "worker/executor/cache.h"

#include <fcntl.h>
#include <unistd.h>

#include "client/weights/digest_memo.h"
#include "core/log.h"
#include "core/text.h"
#include "tests/core/scratch.h"
#include "tests/fuzz/fuzz.h"

#define CHUNKS 8
#define MAX_CHUNK_BYTES 8192
#define MAX_STEPS 16
#define MEMO_FILE "digests-v1/1-2"

enum {
    REOPEN,
    LOAD,
    REPLACE_USAGE,
    REPLACE_ENTRY,
    USE_MEMO,
    REPLACE_MEMO,
    OVERWRITE_IN_MEMO,
    STEP_KINDS,
};

typedef struct {
    uint8_t bytes[MAX_CHUNK_BYTES];
    size_t size;
    tw_digest digest;
} chunk;

// The first ones are so short that the fuzzer can forge their entries.
static chunk chunk_of(uint8_t choice) {
    static const size_t SIZES[CHUNKS] = {1, 2, 3, 100, 4095, 4096, 4097, MAX_CHUNK_BYTES};
    chunk made = {.size = SIZES[choice % CHUNKS]};
    tw_error error;
    memset(made.bytes, 'a' + choice % CHUNKS, made.size);
    TW_INSIST(tw_digest_compute(&made.digest, made.bytes, made.size, &error));
    return made;
}

static bool fetch(tw_cache *cache, const chunk *wanted) {
    uint8_t fetched[MAX_CHUNK_BYTES];
    const bool found = tw_cache_fetch(cache, &wanted->digest, fetched, wanted->size);
    TW_INSIST(!found || memcmp(fetched, wanted->bytes, wanted->size) == 0);
    return found;
}

static void load(tw_cache *cache, const chunk *wanted) {
    if (!fetch(cache, wanted)) {
        tw_cache_store(cache, &wanted->digest, wanted->bytes, wanted->size);
        TW_INSIST(fetch(cache, wanted) == cache->storing);
    }
}

static void replace_entry(const chunk *victim, tw_input bytes) {
    char hex[2 * TW_DIGEST_BYTES + 1], name[128];
    tw_hex_encode(hex, victim->digest.bytes, TW_DIGEST_BYTES);
    tw_format(name, sizeof name, "weights-v1/%.1s/%s", hex, hex);
    tw_scratch_write(name, bytes.data, bytes.size);
}

static bool recall(tw_digest_memo *memo, const tw_chunk_place *place, tw_digest *digest) {
    tw_digest_memo_open(memo, tw_scratch("").text, &(struct stat){.st_dev = 1, .st_ino = 2});
    return tw_digest_memo_get(memo, place, digest);
}

// The fuzzer can forge a record's check, so the most to ask is that a recalled digest is the one in the file.
static bool memo_file_holds(const tw_chunk_place *place, const tw_digest *digest) {
    static char file[128 * TW_KIB];
    const struct {
        tw_chunk_place place;
        tw_digest digest;
    } pair = {*place, *digest};
    const long size = tw_read_text(tw_scratch(MEMO_FILE).text, file, sizeof file);
    return size > 0 && memmem(file, (size_t)size, &pair, sizeof pair);
}

static void use_memo(const chunk *wanted) {
    const tw_chunk_place place = {.size = wanted->size};
    tw_digest_memo memo;
    tw_digest digest;
    TW_INSIST(!recall(&memo, &place, &digest) || memo_file_holds(&place, &digest));
    tw_digest_memo_put(&memo, &place, &wanted->digest);
    tw_digest_memo_close(&memo);
    TW_INSIST(recall(&memo, &place, &digest) && memcmp(&digest, &wanted->digest, sizeof digest) == 0);
    tw_digest_memo_close(&memo);
}

static void overwrite_in_memo(uint8_t offset, tw_input bytes) {
    const int fd = open(tw_scratch(MEMO_FILE).text, O_WRONLY | O_CLOEXEC);
    TW_INSIST(fd < 0 || (pwrite(fd, bytes.data, bytes.size, offset) == (ssize_t)bytes.size && close(fd) == 0));
}

static void take_step(tw_cache *cache, tw_input *input) {
    const int kind = tw_take_byte(input) % STEP_KINDS;
    const uint8_t choice = tw_take_byte(input);
    const chunk chosen = chunk_of(choice);
    if (kind == REOPEN) {
        tw_cache_open(cache, tw_scratch("").text, choice * TW_KIB);
    } else if (kind == LOAD) {
        load(cache, &chosen);
    } else if (kind == USE_MEMO) {
        use_memo(&chosen);
    } else if (kind == REPLACE_ENTRY) {
        replace_entry(&chosen, tw_take_part(input));
    } else if (kind == OVERWRITE_IN_MEMO) {
        overwrite_in_memo(choice, tw_take_part(input));
    } else {
        const tw_input bytes = tw_take_part(input);
        tw_scratch_write(kind == REPLACE_USAGE ? "weights-v1/usage" : MEMO_FILE, bytes.data, bytes.size);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tw_input input = {data, size};
    tw_cache cache;
    tw_error error;
    TW_INSIST(tw_log_start("fuzz-cache", TW_LOG_ERROR, &error));
    tw_scratch_clear();
    tw_cache_open(&cache, tw_scratch("").text, 16 * TW_KIB);
    for (int step = 0; step < MAX_STEPS && input.size; step++) {
        take_step(&cache, &input);
    }
    return 0;
}
