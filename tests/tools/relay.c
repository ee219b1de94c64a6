// tw-relay: a TCP relay on loopback that stands in for a worker's network link.
//
// Bytes are read in packets. A packet waits for its direction's wire, which all connections share, occupies it for
// size / rate, and is delivered half a round trip later. EOF and resets travel as empty packets, which keeps them in
// order. Reading pauses while the wire is booked far ahead or the receiver lags, so senders feel back-pressure.

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

static const char usage[] =
    "Usage: tw-relay --to PORT [--round-trip-ms F] [--mbit F] [--max-connections N]\n"
    "Listens on a free port of 127.0.0.1, prints it, and forwards to PORT until stdin ends.\n"
    "Commands on stdin, each answered by one line:\n"
    "  count          bytes delivered to the target, bytes delivered from it, connections accepted\n"
    "  stall, resume  stop and restart all forwarding\n"
    "  cut [N]        close every connection, or the N-th accepted\n";

// Times are nanoseconds on the monotonic clock.
#define NEVER INT64_MAX
enum {
    MICROSECOND = 1000,
    MILLISECOND = 1000 * MICROSECOND,
    SECOND = 1000 * MILLISECOND,
    PACKET_TIME = 500 * MICROSECOND,
    // How far ahead a wire can be booked: enough to keep it busy while this process waits for a core.
    WIRE_BACKLOG = 10 * MILLISECOND,
    // Waking an idle core can take this long in a virtual machine.
    WAKE_UP_TIME = 250 * MICROSECOND,
};

enum {
    MIN_PACKET_BYTES = 1500,
    MAX_PACKET_BYTES = 64 * 1024,
    RECEIVE_BUFFER_BYTES = 192 * 1024,
    UNLIMITED_WINDOW_MBIT = 10000, // Without a rate, windows are sized for this one.
    MAX_OPEN_CONNECTIONS = 256,
};

enum {
    TO_TARGET,
    FROM_TARGET,
    DIRECTIONS
};
enum {
    POLL_COMMANDS,
    POLL_LISTENER,
    POLL_TIMER,
    POLL_SOCKETS
};

struct options {
    uint16_t target_port;
    double round_trip_ms;
    double mbit; // Zero for no limit.
    long max_connections;
};

struct wire {
    int64_t delay;
    double time_per_byte;
    size_t packet_bytes;
    size_t window_bytes; // The most that one flow holds.
    int64_t free_at;
    bool has_room; // Decided once a round, so that every flow gets its turn.
    uint64_t delivered_bytes;
};

enum packet_kind {
    PACKET_DATA,
    PACKET_EOF,
    PACKET_RESET
};

struct packet {
    struct packet *next;
    enum packet_kind kind;
    int64_t due;
    size_t size;
    size_t sent;
    char bytes[];
};

// One direction of one connection.
struct flow {
    struct wire *wire;
    int source;
    int sink;
    struct packet *first;
    struct packet *last;
    size_t held_bytes;
    bool ended;        // Nothing more will be read.
    bool source_reset; // Seen by the opposite flow, whose write took the socket's error.
    bool sink_full;
};

struct connection {
    long number;
    struct flow flows[DIRECTIONS];
};

struct relay {
    struct options options;
    int listener;
    int timer;
    int64_t timer_due;
    bool stalled;
    struct wire wires[DIRECTIONS];
    long accepted;
    size_t open;
    struct connection connections[MAX_OPEN_CONNECTIONS];
    struct pollfd polled[POLL_SOCKETS + MAX_OPEN_CONNECTIONS * DIRECTIONS];
    char command[64];
    size_t command_length;
};

static _Noreturn void fail(const char *action) {
    fprintf(stderr, "tw-relay: cannot %s: %s\n", action, strerror(errno));
    exit(EXIT_FAILURE);
}

static void require(bool succeeded, const char *action) {
    if (!succeeded) {
        fail(action);
    }
}

static int64_t nanoseconds(struct timespec time) {
    return (int64_t)time.tv_sec * SECOND + time.tv_nsec;
}

static int64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return nanoseconds(time);
}

static int64_t now(void) {
    return read_clock(CLOCK_MONOTONIC);
}

static int64_t earlier(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t later(int64_t a, int64_t b) {
    return a > b ? a : b;
}

// Wires and flows

static struct wire wire_from(const struct options *options) {
    double bytes_per_time = (options->mbit > 0 ? options->mbit : UNLIMITED_WINDOW_MBIT) * 1e6 / 8 / SECOND;
    double delay = options->round_trip_ms / 2 * MILLISECOND;
    size_t packet_bytes = (size_t)(bytes_per_time * PACKET_TIME) + MIN_PACKET_BYTES;
    return (struct wire){
        .delay = (int64_t)delay,
        .time_per_byte = options->mbit > 0 ? 1 / bytes_per_time : 0,
        .packet_bytes = packet_bytes < MAX_PACKET_BYTES ? packet_bytes : MAX_PACKET_BYTES,
        .window_bytes = (size_t)(bytes_per_time * (delay + WIRE_BACKLOG)) + MAX_PACKET_BYTES,
    };
}

static void flow_push(struct flow *flow, enum packet_kind kind, const char *bytes, size_t size, int64_t arrival) {
    struct wire *wire = flow->wire;
    wire->free_at = later(wire->free_at, arrival) + (int64_t)((double)size * wire->time_per_byte);

    struct packet *pushed = malloc(sizeof *pushed + size);
    if (pushed == NULL) {
        fail("allocate a packet");
    }
    *pushed = (struct packet){.kind = kind, .due = wire->free_at + wire->delay, .size = size};
    memcpy(pushed->bytes, bytes, size);
    *(flow->first ? &flow->last->next : &flow->first) = pushed;
    flow->last = pushed;
    flow->held_bytes += size;
}

static void flow_pop(struct flow *flow) {
    struct packet *popped = flow->first;
    flow->first = popped->next;
    flow->held_bytes -= popped->size;
    free(popped);
}

static void flow_discard(struct flow *flow) {
    while (flow->first) {
        flow_pop(flow);
    }
    flow->ended = true;
}

static bool flow_wants_input(const struct flow *flow) {
    return !flow->ended && flow->wire->has_room && flow->held_bytes < flow->wire->window_bytes;
}

// Goes by the kernel's timestamp, so that the time this process took to wake is not added to the delay.
static int64_t arrival_time(const struct msghdr *message) {
    const struct cmsghdr *header = CMSG_FIRSTHDR(message);
    if (header == NULL) {
        return now();
    }
    struct timespec stamp;
    memcpy(&stamp, CMSG_DATA(header), sizeof stamp);
    int64_t age = read_clock(CLOCK_REALTIME) - nanoseconds(stamp);
    return now() - later(0, earlier(age, WAKE_UP_TIME));
}

static void flow_receive(struct flow *flow) {
    static char bytes[MAX_PACKET_BYTES];
    _Alignas(struct cmsghdr) char stamp[CMSG_SPACE(sizeof(struct timespec))];
    struct iovec data = {.iov_base = bytes, .iov_len = flow->wire->packet_bytes};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = stamp, .msg_controllen = sizeof stamp};
    ssize_t size = recvmsg(flow->source, &message, 0);
    if (size > 0) {
        flow_push(flow, PACKET_DATA, bytes, (size_t)size, arrival_time(&message));
    } else if (size == 0 || errno != EAGAIN) {
        flow_push(flow, size < 0 || flow->source_reset ? PACKET_RESET : PACKET_EOF, "", 0, now());
        flow->ended = true;
    }
}

// Returns false if the sink is gone.
static bool flow_send_first(struct flow *flow) {
    struct packet *first = flow->first;
    ssize_t size = send(flow->sink, first->bytes + first->sent, first->size - first->sent, MSG_NOSIGNAL);
    if (size < 0) {
        flow->sink_full = errno == EAGAIN;
        return flow->sink_full;
    }
    flow->wire->delivered_bytes += (size_t)size;
    first->sent += (size_t)size;
    if (first->sent == first->size) {
        flow_pop(flow);
    }
    return true;
}

// Passes a reset on, behind whatever the source sent before it.
static void flow_note_source_reset(struct flow *flow) {
    flow->source_reset = true;
    if (flow->ended) {
        flow_push(flow, PACKET_RESET, "", 0, now());
    }
}

// A reset destroys the bytes that the kernel has not yet sent.
static bool has_unsent_bytes(int socket) {
    int unsent = 0;
    struct pollfd peer = {.fd = socket};
    return ioctl(socket, SIOCOUTQNSD, &unsent) == 0 && unsent > 0 && poll(&peer, 1, 0) == 0;
}

// Delivers what is due. Returns false if that was a reset, which takes effect when the sink is closed.
static bool flow_deliver(struct flow *flow, int64_t time, bool *sink_gone) {
    while (flow->first && flow->first->due <= time && !flow->sink_full) {
        if (flow->first->kind == PACKET_DATA) {
            if (!flow_send_first(flow)) {
                flow_discard(flow);
                *sink_gone = true;
            }
        } else if (flow->first->kind == PACKET_EOF) {
            shutdown(flow->sink, SHUT_WR);
            flow_pop(flow);
        } else if (has_unsent_bytes(flow->sink)) {
            flow->first->due = time + MILLISECOND;
        } else {
            struct linger abortive = {.l_onoff = 1};
            setsockopt(flow->sink, SOL_SOCKET, SO_LINGER, &abortive, sizeof abortive);
            return false;
        }
    }
    return true;
}

// Connections

// Returns false once the connection is over.
static bool connection_deliver(struct connection *connection, int64_t time) {
    struct flow *flows = connection->flows;
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        bool sink_gone = false;
        if (!flow_deliver(&flows[direction], time, &sink_gone)) {
            return false;
        }
        if (sink_gone) {
            flow_note_source_reset(&flows[!direction]);
        }
    }
    return !flows[TO_TARGET].ended || flows[TO_TARGET].first || !flows[FROM_TARGET].ended || flows[FROM_TARGET].first;
}

static struct sockaddr_in loopback(uint16_t port) {
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

// Accepted sockets inherit these settings from the listener.
static int open_socket(const struct options *options) {
    int opened = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    require(opened >= 0, "open a socket");
    setsockopt(opened, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(opened, SOL_SOCKET, SO_TIMESTAMPNS, &(int){1}, sizeof(int));
    if (options->mbit > 0) {
        // Left to grow, the kernel's buffer would hold seconds of a slow link's traffic.
        setsockopt(opened, SOL_SOCKET, SO_RCVBUF, &(int){RECEIVE_BUFFER_BYTES}, sizeof(int));
    }
    return opened;
}

static void relay_accept(struct relay *relay) {
    int client = accept4(relay->listener, NULL, NULL, SOCK_NONBLOCK);
    if (client < 0) {
        require(errno == EAGAIN || errno == ECONNABORTED, "accept a connection");
        return;
    }
    if (++relay->accepted > relay->options.max_connections) {
        close(client);
        return;
    }
    if (relay->open == MAX_OPEN_CONNECTIONS) {
        fprintf(stderr, "tw-relay: closing a connection, because %d are open already\n", MAX_OPEN_CONNECTIONS);
        close(client);
        return;
    }
    // A refusal shows at the first read or write, and so reaches the client as a reset.
    int target = open_socket(&relay->options);
    struct sockaddr_in address = loopback(relay->options.target_port);
    require(connect(target, (struct sockaddr *)&address, sizeof address) == 0 || errno == EINPROGRESS, "connect");
    relay->connections[relay->open++] = (struct connection){
        .number = relay->accepted,
        .flows[TO_TARGET] = {.wire = &relay->wires[TO_TARGET], .source = client, .sink = target},
        .flows[FROM_TARGET] = {.wire = &relay->wires[FROM_TARGET], .source = target, .sink = client},
    };
}

// Moves the last connection into the gap, so loops that close connections run backwards.
static void relay_close(struct relay *relay, size_t index) {
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        flow_discard(&relay->connections[index].flows[direction]);
        close(relay->connections[index].flows[direction].source);
    }
    relay->connections[index] = relay->connections[--relay->open];
}

// Commands

static bool parse_count(const char *text, long minimum, long maximum, long *count) {
    char *end = NULL;
    *count = strtol(text, &end, 10);
    return end != text && *end == '\0' && *count >= minimum && *count <= maximum;
}

// Closes the connection with this number, or all of them for zero.
static void relay_cut(struct relay *relay, long number) {
    for (size_t index = relay->open; index-- > 0;) {
        if (number == 0 || relay->connections[index].number == number) {
            relay_close(relay, index);
        }
    }
}

static void relay_obey(struct relay *relay, const char *command) {
    long number = 0;
    if (strcmp(command, "count") == 0) {
        printf("%" PRIu64 " %" PRIu64 " %ld\n", relay->wires[TO_TARGET].delivered_bytes,
               relay->wires[FROM_TARGET].delivered_bytes, relay->accepted);
    } else if (strcmp(command, "stall") == 0 || strcmp(command, "resume") == 0) {
        relay->stalled = strcmp(command, "stall") == 0;
        puts("ok");
    } else if (strcmp(command, "cut") == 0 ||
               (strncmp(command, "cut ", 4) == 0 && parse_count(command + 4, 1, relay->accepted, &number))) {
        relay_cut(relay, number);
        puts("ok");
    } else {
        printf("error: unknown command or connection: %s\n", command);
    }
}

// Returns false at the end of the input.
static bool relay_read_commands(struct relay *relay) {
    char input[256];
    ssize_t size = read(STDIN_FILENO, input, sizeof input);
    for (ssize_t index = 0; index < size; index++) {
        if (input[index] == '\n') {
            relay->command[relay->command_length] = '\0';
            relay->command_length = 0;
            relay_obey(relay, relay->command);
        } else if (relay->command_length < sizeof relay->command - 1) {
            relay->command[relay->command_length++] = input[index];
        }
    }
    return size > 0;
}

// The event loop

// The poll entry of the socket that this direction reads from, and the other direction writes to.
static struct pollfd *relay_polled(struct relay *relay, size_t index, int direction) {
    return &relay->polled[POLL_SOCKETS + index * DIRECTIONS + (size_t)direction];
}

// Fills in the sockets to poll, and returns when there is work even if none of them wakes.
static int64_t relay_plan(struct relay *relay, int64_t time) {
    int64_t due = NEVER;
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        struct wire *wire = &relay->wires[direction];
        wire->has_room = wire->free_at - time < WIRE_BACKLOG;
        if (!wire->has_room) {
            due = earlier(due, wire->free_at - WIRE_BACKLOG + PACKET_TIME);
        }
        for (size_t index = 0; index < relay->open; index++) {
            const struct flow *flows = relay->connections[index].flows;
            const struct flow *flow = &flows[direction];
            short events = (short)((flow_wants_input(flow) ? POLLIN : 0) | (flows[!direction].sink_full ? POLLOUT : 0));
            // Poll reports hang-ups unasked, so idle sockets are left out altogether.
            *relay_polled(relay, index, direction) =
                (struct pollfd){.fd = events && !relay->stalled ? flow->source : -1, .events = events};
            if (flow->first && !flow->sink_full) {
                // Wake early and spin for the end of a burst, which is what a receiver waits for.
                due = earlier(due, flow->first->due - (flow->first->next ? 0 : WAKE_UP_TIME));
            }
        }
    }
    return relay->stalled ? NEVER : due;
}

static void relay_wait(struct relay *relay) {
    int64_t time = now();
    int64_t due = relay_plan(relay, time);
    // Setting the timer also clears its last expiry. Unlike a poll timeout, it has no slack.
    if (due > time && due != relay->timer_due) {
        struct itimerspec timer = {.it_value = {.tv_sec = due / SECOND, .tv_nsec = due % SECOND}};
        require(timerfd_settime(relay->timer, TFD_TIMER_ABSTIME, &timer, NULL) == 0, "set the timer");
        relay->timer_due = due;
    }
    int ready = poll(relay->polled, POLL_SOCKETS + relay->open * DIRECTIONS, due > time ? -1 : 0);
    require(ready >= 0, "poll");
    // A real link takes no core from the machines at its ends.
    if (ready == 0) {
        sched_yield();
    }
}

static void relay_forward(struct relay *relay) {
    for (size_t index = relay->open; index-- > 0;) {
        struct flow *flows = relay->connections[index].flows;
        for (int direction = 0; direction < DIRECTIONS; direction++) {
            int events = relay_polled(relay, index, direction)->revents;
            if (events & ~POLLIN) {
                flows[!direction].sink_full = false;
            }
            if ((events & ~POLLOUT) && flow_wants_input(&flows[direction])) {
                flow_receive(&flows[direction]);
            }
        }
        if (!connection_deliver(&relay->connections[index], now())) {
            relay_close(relay, index);
        }
    }
}

static void relay_run(struct relay *relay) {
    do {
        relay_wait(relay);
        if (!relay->stalled) {
            relay_forward(relay);
        }
        if (relay->polled[POLL_LISTENER].revents) {
            relay_accept(relay);
        }
    } while (!relay->polled[POLL_COMMANDS].revents || relay_read_commands(relay));
    relay_cut(relay, 0);
}

// Returns the port that the relay listens on.
static uint16_t relay_start(struct relay *relay) {
    relay->wires[TO_TARGET] = relay->wires[FROM_TARGET] = wire_from(&relay->options);
    relay->timer = timerfd_create(CLOCK_MONOTONIC, 0);
    require(relay->timer >= 0, "create a timer");

    struct sockaddr_in address = loopback(0);
    socklen_t length = sizeof address;
    relay->listener = open_socket(&relay->options);
    require(bind(relay->listener, (struct sockaddr *)&address, length) == 0, "bind to 127.0.0.1");
    require(listen(relay->listener, SOMAXCONN) == 0, "listen");
    require(getsockname(relay->listener, (struct sockaddr *)&address, &length) == 0, "learn the port");

    relay->polled[POLL_COMMANDS] = (struct pollfd){.fd = STDIN_FILENO, .events = POLLIN};
    relay->polled[POLL_LISTENER] = (struct pollfd){.fd = relay->listener, .events = POLLIN};
    relay->polled[POLL_TIMER] = (struct pollfd){.fd = relay->timer, .events = POLLIN};
    return ntohs(address.sin_port);
}

// Options

static bool parse_amount(const char *text, double *amount) {
    char *end = NULL;
    *amount = strtod(text, &end);
    return end != text && *end == '\0' && (*amount == 0 || (*amount >= 1e-3 && *amount <= 1e6));
}

static bool parse_option(const char *name, const char *value, struct options *options) {
    long port = 0;
    if (strcmp(name, "--to") == 0 && parse_count(value, 1, UINT16_MAX, &port)) {
        options->target_port = (uint16_t)port;
        return true;
    }
    return (strcmp(name, "--round-trip-ms") == 0 && parse_amount(value, &options->round_trip_ms)) ||
           (strcmp(name, "--mbit") == 0 && parse_amount(value, &options->mbit)) ||
           (strcmp(name, "--max-connections") == 0 && parse_count(value, 0, LONG_MAX, &options->max_connections));
}

int main(int argc, char **argv) {
    static struct relay relay;
    relay.options.max_connections = LONG_MAX;
    for (int index = 1; index < argc; index += 2) {
        const char *value = index + 1 < argc ? argv[index + 1] : "";
        if (!parse_option(argv[index], value, &relay.options)) {
            fprintf(stderr, "tw-relay: unknown option or bad value: %s %s\n%s", argv[index], value, usage);
            return EXIT_FAILURE;
        }
    }
    if (relay.options.target_port == 0) {
        fprintf(stderr, "tw-relay: --to is required\n%s", usage);
        return EXIT_FAILURE;
    }

    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%d\n", relay_start(&relay));
    relay_run(&relay);
    return EXIT_SUCCESS;
}
