// The floor for a token's overhead: two processes that trade bytes over ZeroMQ with CURVE, and do nothing else.
//
//   tw-exchange BYTES_OUT BYTES_BACK      prints the mean milliseconds per exchange
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zmq.h>

#include "core/clock.h"

#define WARM_UP 100
#define EXCHANGES 500
#define KEY_TEXT 41

static char bytes[16 * TW_MIB];
static char public_key[KEY_TEXT];
static char secret_key[KEY_TEXT];

static void serve(int announcement, size_t size) {
    void *socket = zmq_socket(zmq_ctx_new(), ZMQ_ROUTER);
    zmq_setsockopt(socket, ZMQ_CURVE_SERVER, &(int){1}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, secret_key, KEY_TEXT);
    zmq_bind(socket, "tcp://127.0.0.1:0");
    char endpoint[64] = "";
    zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, endpoint, &(size_t){sizeof endpoint});
    for (bool going = write(announcement, endpoint, sizeof endpoint) > 0; going;) {
        char peer[255];
        const int peer_size = zmq_recv(socket, peer, sizeof peer, 0);
        going = zmq_recv(socket, bytes, sizeof bytes, 0) > 0 &&
                zmq_send(socket, peer, (size_t)peer_size, ZMQ_SNDMORE) > 0 && zmq_send(socket, bytes, size, 0) > 0;
    }
}

static double call(const char *endpoint, size_t size) {
    void *socket = zmq_socket(zmq_ctx_new(), ZMQ_DEALER);
    zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, public_key, KEY_TEXT);
    zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, public_key, KEY_TEXT);
    zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, secret_key, KEY_TEXT);
    zmq_connect(socket, endpoint);
    int64_t start = 0;
    for (int exchange = -WARM_UP; exchange < EXCHANGES; exchange++) {
        start = exchange == 0 ? tw_now() : start;
        zmq_send(socket, bytes, size, 0);
        zmq_recv(socket, bytes, sizeof bytes, 0);
    }
    return (double)(tw_now() - start) / (double)TW_MILLISECOND / EXCHANGES;
}

int main(int argc, char **argv) {
    const size_t out = argc == 3 ? strtoul(argv[1], NULL, 10) : 0;
    const size_t back = argc == 3 ? strtoul(argv[2], NULL, 10) : 0;
    int announcement[2];
    if (!out || !back || TW_MAX(out, back) > sizeof bytes || zmq_curve_keypair(public_key, secret_key) != 0 ||
        pipe(announcement) != 0) {
        fputs("usage: tw-exchange BYTES_OUT BYTES_BACK\n", stderr);
        return EXIT_FAILURE;
    }
    const pid_t server = fork();
    if (server == 0) {
        serve(announcement[1], back);
        return EXIT_FAILURE;
    }
    char endpoint[64];
    if (server < 0 || read(announcement[0], endpoint, sizeof endpoint) != sizeof endpoint) {
        return EXIT_FAILURE;
    }
    printf("%.4f\n", call(endpoint, out));
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    return EXIT_SUCCESS;
}
