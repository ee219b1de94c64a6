// Rings, and the channel and inlet that are built on them.
#include "worker/ring.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "tests/core/checks.h"
#include "tests/suite.h"
#include "worker/channel.h"
#include "worker/front/inlet.h"

#define LARGEST_RECORD (TW_CHUNK_BYTES + TW_ENVELOPE_BYTES)
#define STREAMED_RECORDS 2000

// Each end has a mapping of its own, as in two processes.
static tw_channel front, executor;
static tw_ring *const writer = &front.rings[0][TW_RING_BATCHES];
static tw_ring *const reader = &executor.rings[0][TW_RING_BATCHES];
static tw_error error;
static uint8_t noise[LARGEST_RECORD + 256];

static bool open_channel_as(const tw_briefing *briefing) {
    tw_briefing received;
    TW_INSIST(tw_channel_create(&front, briefing, &error));
    return tw_channel_attach(&executor, (tw_channel_fds){dup(front.memory_fd), dup(front.wake_fd), -1, -1}, &received,
                             &error);
}

static void open_channel(void) {
    for (uint64_t state = 0, at = 0; at < sizeof noise; at++) {
        noise[at] = (uint8_t)tw_random(&state);
    }
    TW_INSIST(open_channel_as(&(tw_briefing){.release = TW_VERSION, .survey.device_count = 1}));
}

static void close_channel(void) {
    tw_channel_close(&front);
    tw_channel_close(&executor);
}

static const uint8_t *bytes_of(uint32_t number) {
    return noise + number % 256;
}

static bool put(uint32_t number, size_t payload_size, size_t envelope_size) {
    uint8_t *room = tw_ring_reserve(writer, payload_size + envelope_size);
    if (room) {
        memcpy(room, bytes_of(number), payload_size + envelope_size);
        tw_ring_commit(writer, &(tw_record){(uint32_t)payload_size, (uint32_t)envelope_size, .number = number});
    }
    return room != NULL;
}

// Whether the next record is the one that was put with these arguments.
static bool take(uint32_t number, size_t payload_size, size_t envelope_size) {
    tw_record record;
    const uint8_t *bytes = tw_ring_peek(reader, &record);
    if (!bytes) {
        return false;
    }
    const bool same = record.payload_size == payload_size && record.envelope_size == envelope_size &&
                      memcmp(bytes, bytes_of(number), payload_size + envelope_size) == 0;
    tw_ring_consume(reader, &record);
    return same;
}

static void records_stay_whole_across_the_end_of_the_ring(void) {
    open_channel();
    uint64_t state = 1;
    for (uint32_t number = 0; writer->position < 5 * TW_RING_BYTES; number++) {
        const size_t payload_size = number ? tw_random(&state) % TW_CHUNK_BYTES : 0;
        const size_t envelope_size = number ? tw_random(&state) % TW_ENVELOPE_BYTES : 0;
        TW_REQUIRE(put(number, payload_size, envelope_size) && !tw_ring_is_empty(writer));
        CU_ASSERT(take(number, payload_size, envelope_size) && tw_ring_is_empty(writer));
    }
    close_channel();
}

static void a_full_ring_tells_the_reader_that_the_writer_waits(void) {
    open_channel();
    for (uint32_t number = 0; number < 3; number++) {
        TW_REQUIRE(put(number, TW_CHUNK_BYTES, 0));
    }
    CU_ASSERT_FALSE(put(3, TW_CHUNK_BYTES, 0));
    tw_record record;
    CU_ASSERT(tw_ring_peek(reader, &record) && record.number == 0 && tw_ring_consume(reader, &record));
    CU_ASSERT(tw_ring_peek(reader, &record) && record.number == 1 && !tw_ring_consume(reader, &record));
    CU_ASSERT(put(3, TW_CHUNK_BYTES, 0) && take(2, TW_CHUNK_BYTES, 0) && take(3, TW_CHUNK_BYTES, 0));
    CU_ASSERT_PTR_NULL(tw_ring_peek(reader, &record));
    close_channel();
}

static size_t streamed_size(uint32_t number) {
    return number * 7919 % (64 * TW_KIB);
}

static void *write_stream(void *unused) {
    for (uint32_t number = 0; number < STREAMED_RECORDS; number++) {
        while (!put(number, streamed_size(number), 10)) {
            sched_yield();
        }
        tw_channel_wake_queue(&front, 0);
    }
    return unused;
}

static void a_sleeping_reader_gets_everything_from_another_thread(void) {
    open_channel();
    pthread_t thread;
    TW_REQUIRE(pthread_create(&thread, NULL, write_stream, NULL) == 0);
    for (uint32_t number = 0; number < STREAMED_RECORDS;) {
        const uint32_t wake_count = tw_channel_wake_count(&executor, 0);
        if (tw_ring_is_empty(reader)) {
            CU_ASSERT(tw_channel_sleep(&executor, 0, wake_count, &error));
        } else {
            CU_ASSERT(take(number, streamed_size(number), 10));
            number++;
        }
    }
    pthread_join(thread, NULL);
    close_channel();
}

static bool is_within(const tw_ring *ring, const uint8_t *bytes, size_t size) {
    return bytes >= ring->data && bytes + size <= ring->data + 2 * TW_RING_BYTES;
}

static void a_hostile_end_cannot_lead_the_other_out_of_its_mapping(void) {
    open_channel();
    uint64_t state = 1;
    size_t reserved = 0;
    for (int step = 0; step < 2000; step++) {
        const tw_record forged = {(uint32_t)tw_random(&state) >> step % 32, (uint32_t)tw_random(&state), .epoch = 0};
        memcpy(writer->data + reader->position % TW_RING_BYTES, &forged, sizeof forged);
        writer->shared->written = tw_random(&state);
        tw_record record;
        const uint8_t *bytes = tw_ring_peek(reader, &record);
        TW_REQUIRE(bytes && record.payload_size <= TW_CHUNK_BYTES && record.envelope_size <= TW_ENVELOPE_BYTES);
        CU_ASSERT(is_within(reader, bytes, (size_t)record.payload_size + record.envelope_size));
        tw_ring_consume(reader, &record);

        reader->shared->consumed = writer->position + tw_random(&state) % (4 * TW_RING_BYTES) - 2 * TW_RING_BYTES;
        if ((bytes = tw_ring_reserve(writer, LARGEST_RECORD))) {
            CU_ASSERT(is_within(writer, bytes, LARGEST_RECORD));
            tw_ring_commit(writer, &record);
            reserved++;
        }
    }
    CU_ASSERT(reserved > 100);
    CU_ASSERT_NOT_EQUAL(ftruncate(executor.memory_fd, 0), 0);
    close_channel();
}

static void the_first_exit_reason_counts_and_ends_the_channel(void) {
    open_channel();
    CU_ASSERT_FALSE(tw_channel_exit_reason(&front, &error));
    tw_channel_set_exit_reason(&executor, "the cause");
    tw_channel_set_exit_reason(&executor, "a consequence");
    CU_ASSERT(tw_channel_exit_reason(&front, &error) && strcmp(error.message, "the cause") == 0);
    CU_ASSERT_FALSE(tw_channel_sleep(&executor, 0, tw_channel_wake_count(&executor, 0), &error));
    close_channel();
}

static void an_executor_of_another_release_does_not_attach(void) {
    const tw_briefing briefing = {.release = "0.0.0", .survey.device_count = 1};
    CU_ASSERT(tw_failed_with(open_channel_as(&briefing), &error, TW_UNSUPPORTED, "restart it"));
    close_channel();
}

static bool offer(tw_inlet *inlet, uint32_t number, size_t payload_size) {
    return tw_inlet_put(inlet, bytes_of(number) + payload_size, 10, bytes_of(number), payload_size, &error);
}

static void an_inlet_holds_what_does_not_fit_and_keeps_the_order(void) {
    // The small ones would fit at once, but must not overtake.
    static const size_t SIZES[] = {TW_MIB, TW_MIB, TW_MIB, TW_MIB, 0, TW_MIB, 5, TW_MIB};
    open_channel();
    tw_inlet inlet = {.ring = writer, .limit = TW_WINDOW_BYTES};
    for (uint32_t number = 0; number < TW_COUNT(SIZES); number++) {
        TW_REQUIRE(offer(&inlet, number, SIZES[number]));
    }
    CU_ASSERT(inlet.waiting.count == 5 && !tw_inlet_advance(&inlet));
    for (uint32_t number = 0; number < TW_COUNT(SIZES); number++) {
        CU_ASSERT(take(number, SIZES[number], 10));
        CU_ASSERT_EQUAL(tw_inlet_advance(&inlet), number < 3);
    }
    CU_ASSERT(inlet.cost == 0 && tw_ring_is_empty(writer));
    close_channel();
}

static void an_inlet_refuses_a_peer_that_ignores_its_window(void) {
    open_channel();
    tw_inlet inlet = {.ring = writer, .limit = 2 * TW_MIB};
    for (uint32_t number = 0; number < 3 + 2; number++) {
        TW_REQUIRE(offer(&inlet, number, TW_MIB));
    }
    CU_ASSERT(tw_failed_with(offer(&inlet, 5, 0), &error, TW_EXHAUSTED, "more than its window of 2.0 MiB"));
    tw_inlet_clear(&inlet);
    CU_ASSERT(inlet.cost == 0 && inlet.waiting.count == 0);
    close_channel();
}

TW_SUITE(TW_TEST(records_stay_whole_across_the_end_of_the_ring),
         TW_TEST(a_full_ring_tells_the_reader_that_the_writer_waits),
         TW_TEST(a_sleeping_reader_gets_everything_from_another_thread),
         TW_TEST(a_hostile_end_cannot_lead_the_other_out_of_its_mapping),
         TW_TEST(the_first_exit_reason_counts_and_ends_the_channel),
         TW_TEST(an_executor_of_another_release_does_not_attach),
         TW_TEST(an_inlet_holds_what_does_not_fit_and_keeps_the_order),
         TW_TEST(an_inlet_refuses_a_peer_that_ignores_its_window))
