#include "proto/connection.h"

#include <string.h>

#include "proto/transport.h"
#include "tests/suite.h"

#define PATIENCE_MS 30000

static bool becomes_readable(void *socket) {
    return zmq_poll(&(zmq_pollitem_t){.socket = socket, .events = ZMQ_POLLIN}, 1, PATIENCE_MS) == 1;
}

static void the_last_message_outlives_its_connection(void) {
    static const tw_keyring keyring = {.insecure = true};
    tw_error error;
    tw_listener *listener;
    void *context;
    tw_connection connection;
    TW_REQUIRE(tw_listener_open(&listener, "127.0.0.1", 0, &keyring, &error) && tw_context_create(&context, &error) &&
               tw_connection_open(&connection, context, tw_listener_address(listener), &keyring, 0,
                                  PATIENCE_MS * TW_MILLISECOND, &error));
    Tw__Failure failure = TW__FAILURE__INIT;
    failure.message = "the reason";
    tw_peer peer;
    TW_REQUIRE(
        tw_send(connection.socket, &TW_ENVELOPE(FAILURE, failure, &failure), NULL, 0) &&
        becomes_readable(tw_listener_socket(listener)) && tw_listener_receive_from(listener, &peer) &&
        tw_port_tell(&(tw_port){&tw_zeromq_transport, listener}, &peer, &TW_ENVELOPE(FAILURE, failure, &failure)));
    tw_listener_close(listener);
    TW_REQUIRE(becomes_readable(connection.monitor) && tw_connection_ended(&connection));
    // ZeroMQ reports the end before it acts on it. The pause can only make a loss more likely.
    tw_sleep(50 * TW_MILLISECOND);

    tw_frames frames;
    tw_frames_init(&frames);
    tw_arena arena = {0};
    const Tw__Envelope *last =
        tw_frames_receive(&frames, connection.socket) ? tw_frames_decode(&frames, &arena, &error) : NULL;
    CU_ASSERT(last && strcmp(last->failure->message, "the reason") == 0);
    CU_ASSERT(!tw_connection_ended(&connection));
    tw_frames_close(&frames);
    tw_arena_free(&arena);
    tw_connection_close(&connection);
    tw_context_destroy(context);
}

TW_SUITE(TW_TEST(the_last_message_outlives_its_connection))
