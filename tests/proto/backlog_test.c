#include "proto/backlog.h"

#include <string.h>

#include "tests/suite.h"

static tw_error error;

// Numbers go through a connection that breaks at random, losing what is in flight in either direction.
static void each_envelope_arrives_once_and_in_order(void) {
    void *context, *near, *far;
    TW_REQUIRE(tw_context_create(&context, &error) && tw_socket_create(&near, context, ZMQ_PAIR, &error) &&
               tw_socket_create(&far, context, ZMQ_PAIR, &error));
    TW_REQUIRE(zmq_bind(near, "inproc://line") == 0 && zmq_connect(far, "inproc://line") == 0);
    tw_backlog backlog = {.keeps = true};
    tw_frames frames;
    tw_frames_init(&frames);
    uint64_t added = 0, received = 0, state = 1;
    for (int step = 0; step < 20000; step++) {
        const uint64_t dice = tw_random(&state) % 16;
        if (dice < 2) {
            TW_REQUIRE(tw_backlog_add(&backlog, "", 0, &added, sizeof added, &error));
            added++;
        } else if (dice < 9 && backlog.unsent_count) {
            TW_REQUIRE(tw_frames_send(tw_backlog_next(&backlog), near, 0));
            tw_backlog_mark_sent(&backlog);
        } else if (dice < 14 && tw_frames_receive(&frames, far)) {
            TW_REQUIRE(memcmp(zmq_msg_data(&frames.payload), &received, sizeof received) == 0);
            received++;
        } else if (dice == 14) {
            TW_REQUIRE(tw_backlog_acknowledge(&backlog, received, &error));
        } else if (dice == 15) {
            while (tw_frames_receive(&frames, far)) {
            }
            TW_REQUIRE(tw_backlog_resume(&backlog, received, &error));
        }
    }
    CU_ASSERT(received > added * 9 / 10 && backlog.forgotten + backlog.entries.count == added);
    CU_ASSERT_FALSE(tw_backlog_acknowledge(&backlog, added + 1, &error));
    CU_ASSERT_FALSE(tw_backlog_resume(&backlog, backlog.forgotten - 1, &error));
    tw_backlog_clear(&backlog);
    tw_frames_close(&frames);
    zmq_close(near);
    zmq_close(far);
    tw_context_destroy(context);
}

TW_SUITE(TW_TEST(each_envelope_arrives_once_and_in_order))
