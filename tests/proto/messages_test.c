#include "core/memory.h"
#include "proto/convert.h"
#include "proto/socket.h"
#include "tests/core/checks.h"
#include "tests/suite.h"

static tw_error error;

static Tw__Envelope *decode_envelope(tw_arena *arena, const Tw__Envelope *envelope, size_t cut) {
    static uint8_t packed[TW_ENVELOPE_BYTES];
    const size_t size = tw__envelope__pack(envelope, packed);
    return tw_arena_decode(arena, &tw__envelope__descriptor, packed, size - cut, &error);
}

static void an_arena_keeps_one_block_between_small_messages(void) {
    tw_arena arena = {0};
    Tw__Failure failure = TW__FAILURE__INIT;
    failure.message = "the reason";
    for (int i = 0; i < 2000; i++) {
        tw_arena_reset(&arena);
        const Tw__Envelope *decoded = decode_envelope(&arena, &TW_ENVELOPE(FAILURE, failure, &failure), 0);
        CU_ASSERT(decoded && strcmp(decoded->failure->message, "the reason") == 0 && arena.blocks.count == 1);
    }
    CU_ASSERT(tw_failed_with(decode_envelope(&arena, &TW_ENVELOPE(FAILURE, failure, &failure), 1), &error, TW_INVALID,
                             "a malformed Envelope message of 13 bytes"));
    tw_arena_free(&arena);
}

static bool decode_empty_tensors(tw_arena *arena, size_t count) {
    uint8_t(*packed)[2] = tw_alloc_zeroed(count, sizeof *packed);
    TW_INSIST(packed != NULL);
    for (size_t i = 0; i < count; i++) {
        packed[i][0] = 1 << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
    }
    const Tw__Graph *graph = tw_arena_decode(arena, &tw__graph__descriptor, packed, count * sizeof *packed, &error);
    free(packed);
    return graph && graph->n_tensors == count;
}

// Two bytes on the wire ask for a struct of well over a hundred.
static void an_arena_bounds_what_a_message_may_ask_for(void) {
    const size_t count = 100000, block_bytes = 64 * TW_KIB;
    tw_arena arena = {0};
    CU_ASSERT(decode_empty_tensors(&arena, 1000));
    tw_arena_reset(&arena);
    CU_ASSERT(tw_failed_with(decode_empty_tensors(&arena, count), &error, TW_INVALID, "malformed Graph"));
    CU_ASSERT(arena.blocks.count * block_bytes <= TW_MIB + 32 * (2 * count));
    tw_arena_reset(&arena);
    CU_ASSERT_EQUAL(arena.blocks.count, 0);
}

static void a_vocabulary_survives_the_round_trip(void) {
    static tw_vocabulary sent, received;
    static tw_vocabulary_message storage;
    tw_arena arena = {0};
    Tw__Ready ready = TW__READY__INIT;
    tw_vocabulary_init(&sent);
    sent.ops[TW_OP_ADD].dependable = true;
    tw_vocabulary_to_message(&ready, &storage, &sent);
    const Tw__Envelope *envelope = decode_envelope(&arena, &TW_ENVELOPE(READY, ready, &ready), 0);
    TW_REQUIRE(envelope && tw_vocabulary_from_message(&received, envelope->ready, &error));
    CU_ASSERT(received.op_count == TW_KNOWN_OPS && received.type_count == TW_KNOWN_TYPES);
    CU_ASSERT_EQUAL(memcmp(received.types, sent.types, sizeof sent.types), 0);
    for (size_t i = 0; i < TW_KNOWN_OPS; i++) {
        const tw_op_info *a = &sent.ops[i], *b = &received.ops[i];
        CU_ASSERT(strcmp(a->name, b->name) == 0 && a->revision == b->revision && a->params == b->params &&
                  a->dependable == b->dependable);
    }
    tw_arena_free(&arena);

    ready.n_ops = TW_MAX_OPS + 1;
    CU_ASSERT(tw_failed_with(tw_vocabulary_from_message(&received, &ready, &error), &error, TW_EXHAUSTED,
                             "past the limits of 512 and 256"));
}

static bool frames_are_too_large(size_t envelope_size, size_t payload_size) {
    tw_frames frames;
    tw_arena arena = {0};
    TW_INSIST(zmq_msg_init_size(&frames.envelope, envelope_size) == 0);
    TW_INSIST(zmq_msg_init_size(&frames.payload, payload_size) == 0);
    const bool decoded = tw_frames_decode(&frames, &arena, &error);
    tw_frames_close(&frames);
    tw_arena_free(&arena);
    return !decoded && tw_failed_with(decoded, &error, TW_EXHAUSTED, "past the limits of 128.0 KiB and 1.0 MiB");
}

static void frames_have_limits(void) {
    CU_ASSERT_FALSE(frames_are_too_large(0, TW_CHUNK_BYTES));
    CU_ASSERT_TRUE(frames_are_too_large(0, TW_CHUNK_BYTES + 1));
    CU_ASSERT_TRUE(frames_are_too_large(TW_ENVELOPE_BYTES + 1, 0));
}

static void the_older_side_is_told_to_upgrade(void) {
    CU_ASSERT(tw_check_protocols(1, "0.1", 1, "0.2", &error));
    CU_ASSERT(tw_failed_with(tw_check_protocols(1, "a", 2, "b", &error), &error, TW_UNSUPPORTED, "upgrade the client"));
    CU_ASSERT(tw_failed_with(tw_check_protocols(2, "a", 1, "b", &error), &error, TW_UNSUPPORTED, "upgrade the worker"));
}

TW_SUITE(TW_TEST(an_arena_keeps_one_block_between_small_messages), TW_TEST(an_arena_bounds_what_a_message_may_ask_for),
         TW_TEST(a_vocabulary_survives_the_round_trip), TW_TEST(frames_have_limits),
         TW_TEST(the_older_side_is_told_to_upgrade))
