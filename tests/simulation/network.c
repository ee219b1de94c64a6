#include "tests/simulation/network.h"

#include <errno.h>

#include "core/memory.h"
#include "core/text.h"
#include "tests/core/checks.h"

#define LISTENER_QUEUE 16
#define NANOSECONDS_PER_BYTE 2

typedef struct {
    tw_item item;
    tw_frames frames;
    bool more;
    int64_t arrives_at;
} packet;

// One end of a connection.
typedef struct {
    tw_sim_host *host;
    bool is_closed;
    tw_list input;
    int64_t last_arrival;
    int64_t ends_at; // when it learns that the connection is gone
} endpoint;

enum {
    CALLER,
    LISTENER,
};

typedef struct {
    tw_item item;
    uint32_t id;
    endpoint ends[2];
    bool is_broken; // What is sent goes nowhere.
    size_t caller_queue;
    tw_list unfinished; // the parts of the caller's message so far
    bool lingers;
} pipe_pair;

struct tw_listener {
    tw_sim_host *host;
    tw_list message; // the rest of the one that is being received
};

struct tw_alarm {
    bool has_rung;
    int64_t timer;
};

typedef struct {
    int64_t latency;
    int partitions;
} link_state;

static struct {
    link_state links[TW_SIM_HOSTS][TW_SIM_HOSTS];
    tw_listener *listeners[TW_SIM_HOSTS];
    tw_list pipes;
    uint32_t last_id;
} self;

#define FOR_EACH_PIPE(name)                                                                                            \
    for (pipe_pair * (name) = tw_list_first(&self.pipes); (name); (name) = (pipe_pair *)(name)->item.next)

static link_state *link_between(uint32_t a, uint32_t b) {
    return &self.links[TW_MIN(a, b)][TW_MAX(a, b)];
}

static link_state *link_of(const pipe_pair *pipe) {
    return link_between(pipe->ends[CALLER].host->number, pipe->ends[LISTENER].host->number);
}

void tw_sim_network_start(void) {
    self.last_id = 0;
    for (size_t a = 0; a < TW_SIM_HOSTS; a++) {
        for (size_t b = a; b < TW_SIM_HOSTS; b++) {
            self.links[a][b] = (link_state){tw_sim_duration(20000, 10 * TW_MILLISECOND), 0};
        }
    }
}

void tw_sim_network_stop(void) {
    TW_INSIST(self.pipes.count == 0);
}

tw_address tw_sim_address(uint32_t host) {
    char name[16];
    tw_format(name, sizeof name, "host%u", host);
    tw_address address;
    tw_address_set(&address, name, TW_DEFAULT_PORT);
    return address;
}

// ---- Pipes

static void take_packet(tw_list *packets, tw_frames *frames) {
    packet *first = tw_list_pop(packets);
    if (frames) {
        zmq_msg_move(&frames->envelope, &first->frames.envelope);
        zmq_msg_move(&frames->payload, &first->frames.payload);
    }
    tw_frames_close(&first->frames);
    free(first);
}

static void drop_arriving_after(tw_list *packets, int64_t time) {
    tw_list kept = {0};
    while (packets->count && ((packet *)tw_list_first(packets))->arrives_at <= time) {
        tw_list_push(&kept, tw_list_pop(packets));
    }
    while (packets->count) {
        take_packet(packets, NULL);
    }
    *packets = kept;
}

static bool is_reachable(const pipe_pair *pipe, int64_t time) {
    return time <= tw_sim_now() && !link_of(pipe)->partitions;
}

static bool has_input_at(const pipe_pair *pipe, int side) {
    const packet *first = tw_list_first(&pipe->ends[side].input);
    return first && is_reachable(pipe, first->arrives_at);
}

static bool has_ended_at(const pipe_pair *pipe, int side) {
    return is_reachable(pipe, pipe->ends[side].ends_at);
}

static void announce_end(pipe_pair *pipe, int side, int64_t time) {
    pipe->ends[side].ends_at = TW_MIN(pipe->ends[side].ends_at, time);
    tw_sim_wake_at(time);
}

static void break_pipe(pipe_pair *pipe, bool silently) {
    pipe->is_broken = true;
    for (int side = CALLER; side <= LISTENER; side++) {
        drop_arriving_after(&pipe->ends[side].input, tw_sim_now());
        if (!silently) {
            announce_end(pipe, side, tw_sim_now() + tw_sim_duration(10000, 500 * TW_MILLISECOND));
        }
    }
}

static void close_end(pipe_pair *pipe, int side, bool delivers_the_rest) {
    endpoint *own = &pipe->ends[side], *other = &pipe->ends[!side];
    own->is_closed = true;
    drop_arriving_after(&own->input, 0);
    if (!delivers_the_rest) {
        drop_arriving_after(&other->input, tw_sim_now());
    }
    if (!pipe->is_broken) {
        announce_end(pipe, !side, TW_MAX(other->last_arrival, tw_sim_now() + link_of(pipe)->latency));
    }
    if (other->is_closed) {
        drop_arriving_after(&pipe->unfinished, -1);
        tw_list_remove(&self.pipes, &pipe->item);
        free(pipe);
    }
}

static void add_part(tw_list *message, tw_frames *frames, bool more) {
    packet *part = tw_new(packet);
    tw_frames_init(&part->frames);
    zmq_msg_copy(&part->frames.envelope, &frames->envelope);
    zmq_msg_copy(&part->frames.payload, &frames->payload);
    part->more = more;
    tw_list_push(message, &part->item);
}

static void transmit(pipe_pair *pipe, int to, tw_list *message) {
    endpoint *receiver = &pipe->ends[to];
    if (pipe->is_broken || receiver->is_closed) {
        drop_arriving_after(message, -1);
        return;
    }
    const int64_t latency = link_of(pipe)->latency, jitter = (int64_t)tw_sim_random((uint64_t)latency);
    int64_t arrival = TW_MAX(receiver->last_arrival, tw_sim_now() + latency + jitter);
    for (packet *part = tw_list_first(message); part; part = (packet *)part->item.next) {
        const size_t size = zmq_msg_size(&part->frames.envelope) + zmq_msg_size(&part->frames.payload);
        arrival += NANOSECONDS_PER_BYTE * (int64_t)size;
        tw_sim_note(size);
    }
    for (packet *part = tw_list_first(message); part; part = (packet *)part->item.next) {
        part->arrives_at = arrival;
    }
    tw_list_move(&receiver->input, message);
    tw_sim_wake_at(receiver->last_arrival = arrival);
}

// ---- Callers

static bool open_context(void **context, tw_error *error) {
    (void)error;
    *context = NULL;
    return true;
}

static void close_context(void *context) {
    (void)context;
}

static bool is_whole(const void *link) {
    return !((const link_state *)link)->partitions;
}

static bool connect_to(tw_connection *connection, void *context, const tw_address *address, const tw_keyring *keyring,
                       int queue_limit, int64_t timeout, tw_error *error) {
    (void)context, (void)keyring;
    *connection = (tw_connection){0};
    tw_sim_host *caller = tw_sim_current_host();
    const uint32_t target = (uint32_t)(address->host[strlen("host")] - '0');
    const link_state *link = link_between(caller->number, target);
    const int64_t deadline = tw_sim_now() + timeout;
    tw_sim_block(is_whole, link, deadline);
    tw_sim_block(NULL, NULL, TW_MIN(tw_sim_now() + 4 * link->latency, deadline));
    if (tw_sim_now() >= deadline || caller->has_crashed) {
        return tw_fail(error, TW_UNAVAILABLE, "no answer");
    }
    if (!self.listeners[target]) {
        return tw_fail(error, TW_NOT_FOUND, "nothing listens there");
    }
    pipe_pair *pipe = connection->socket = tw_new(pipe_pair);
    pipe->id = ++self.last_id;
    pipe->ends[CALLER] = (endpoint){.host = caller, .ends_at = TW_NEVER};
    pipe->ends[LISTENER] = (endpoint){.host = self.listeners[target]->host, .ends_at = TW_NEVER};
    pipe->caller_queue = queue_limit ? (size_t)queue_limit : SIZE_MAX;
    tw_list_push(&self.pipes, &pipe->item);
    return true;
}

static void disconnect(tw_connection *connection) {
    pipe_pair *pipe = connection->socket;
    if (pipe) {
        close_end(pipe, CALLER, pipe->lingers || tw_sim_random(2));
    }
    *connection = (tw_connection){0};
}

static bool send_frames(tw_connection *connection, tw_frames *frames, bool more) {
    pipe_pair *pipe = connection->socket;
    if (pipe->ends[LISTENER].input.count >= pipe->caller_queue) {
        return false;
    }
    add_part(&pipe->unfinished, frames, more);
    if (!more) {
        transmit(pipe, LISTENER, &pipe->unfinished);
    }
    return true;
}

static bool has_input(tw_connection *connection) {
    return has_input_at(connection->socket, CALLER);
}

static bool receive_frames(tw_connection *connection, tw_frames *frames) {
    const bool has_one = has_input(connection);
    if (has_one) {
        take_packet(&((pipe_pair *)connection->socket)->ends[CALLER].input, frames);
    }
    return has_one;
}

static bool has_ended(tw_connection *connection) {
    return has_ended_at(connection->socket, CALLER);
}

static void linger(tw_connection *connection, int64_t duration) {
    ((pipe_pair *)connection->socket)->lingers = duration > 0;
}

static bool open_alarm(tw_alarm **alarm, tw_error *error) {
    (void)error;
    *alarm = tw_new(tw_alarm);
    (*alarm)->timer = TW_NEVER;
    return true;
}

static void close_alarm(tw_alarm *alarm) {
    free(alarm);
}

static void ring(tw_alarm *alarm) {
    alarm->has_rung = true;
}

static void set_timer(tw_alarm *alarm, int64_t delay) {
    alarm->timer = delay ? tw_sim_now() + delay : TW_NEVER;
    tw_sim_wake_at(tw_sim_now() + delay);
}

typedef struct {
    const pipe_pair *pipe;
    const tw_alarm *alarm;
} news_sources;

static bool has_news(const void *argument) {
    const news_sources *sources = argument;
    return sources->alarm->has_rung || sources->alarm->timer <= tw_sim_now() || has_input_at(sources->pipe, CALLER) ||
           has_ended_at(sources->pipe, CALLER);
}

static void wait_for_news(const tw_connection *connection, tw_alarm *alarm, int64_t deadline) {
    tw_alarm none = {.timer = TW_NEVER};
    alarm = alarm ? alarm : &none;
    tw_sim_block(has_news, &(news_sources){connection->socket, alarm}, deadline);
    const bool has_expired = alarm->timer <= tw_sim_now();
    *alarm = (tw_alarm){.timer = has_expired ? TW_NEVER : alarm->timer};
}

// ---- Listeners

tw_listener *tw_sim_listen(tw_sim_host *host) {
    TW_INSIST(!self.listeners[host->number]);
    tw_listener *listener = self.listeners[host->number] = tw_new(tw_listener);
    listener->host = host;
    return listener;
}

static bool is_accepted_by(const pipe_pair *pipe, const tw_listener *listener) {
    return pipe->ends[LISTENER].host == listener->host && !pipe->ends[LISTENER].is_closed;
}

void tw_sim_close_listener(tw_listener *listener) {
    if (self.listeners[listener->host->number] == listener) {
        self.listeners[listener->host->number] = NULL;
    }
    for (pipe_pair *pipe = tw_list_first(&self.pipes), *next; pipe; pipe = next) {
        next = (pipe_pair *)pipe->item.next;
        if (is_accepted_by(pipe, listener)) {
            close_end(pipe, LISTENER, true);
        }
    }
    free(listener);
}

bool tw_sim_has_message(const tw_listener *listener) {
    FOR_EACH_PIPE(pipe) {
        if (pipe->ends[LISTENER].input.count && is_accepted_by(pipe, listener) && has_input_at(pipe, LISTENER)) {
            return true;
        }
    }
    return false;
}

// Like a ROUTER, this takes from its connections in no promised order.
static bool receive_from(tw_listener *listener, tw_peer *peer) {
    pipe_pair *chosen = NULL;
    uint64_t candidates = 0;
    for (pipe_pair *pipe = tw_list_first(&self.pipes), *next; pipe; pipe = next) {
        next = (pipe_pair *)pipe->item.next;
        if (is_accepted_by(pipe, listener) && has_input_at(pipe, LISTENER)) {
            chosen = tw_sim_random(++candidates) == 0 ? pipe : chosen;
        } else if (is_accepted_by(pipe, listener) && has_ended_at(pipe, LISTENER)) {
            close_end(pipe, LISTENER, true);
        }
    }
    for (bool more = chosen != NULL; more;) {
        packet *part = tw_list_pop(&chosen->ends[LISTENER].input);
        more = part->more;
        tw_list_push(&listener->message, &part->item);
        peer->size = sizeof chosen->id;
        memcpy(peer->bytes, &chosen->id, sizeof chosen->id);
    }
    return chosen != NULL;
}

static bool receive_part(tw_listener *listener, tw_frames *frames) {
    const bool has_one = listener->message.count != 0;
    if (has_one) {
        take_packet(&listener->message, frames);
    }
    return has_one;
}

static bool send_to(tw_listener *listener, const tw_peer *peer, tw_frames *frames) {
    errno = EHOSTUNREACH;
    FOR_EACH_PIPE(pipe) {
        if (memcmp(peer->bytes, &pipe->id, sizeof pipe->id) != 0 || !is_accepted_by(pipe, listener) ||
            has_ended_at(pipe, LISTENER)) {
            continue;
        }
        if (pipe->ends[CALLER].input.count >= LISTENER_QUEUE) {
            errno = EAGAIN;
            return false;
        }
        tw_list message = {0};
        add_part(&message, frames, false);
        transmit(pipe, CALLER, &message);
        return true;
    }
    return false;
}

// Messages arrive whole here, so no part of one is ever a sign of life.
static int64_t quiet_time(const tw_connection *connection) {
    (void)connection;
    return TW_NEVER;
}

const tw_transport tw_sim_transport = {
    .open_context = open_context,
    .close_context = close_context,
    .connect = connect_to,
    .disconnect = disconnect,
    .send = send_frames,
    .receive = receive_frames,
    .has_input = has_input,
    .has_ended = has_ended,
    .quiet_time = quiet_time,
    .linger = linger,
    .open_alarm = open_alarm,
    .close_alarm = close_alarm,
    .ring = ring,
    .set_timer = set_timer,
    .wait = wait_for_news,
    .receive_from = receive_from,
    .receive_frames = receive_part,
    .send_to = send_to,
};

// ---- Faults

void tw_sim_reset_link(uint32_t a, uint32_t b) {
    FOR_EACH_PIPE(pipe) {
        if (link_of(pipe) == link_between(a, b)) {
            break_pipe(pipe, false);
        }
    }
}

void tw_sim_delay_link(uint32_t a, uint32_t b, int64_t delay) {
    link_between(a, b)->latency += delay;
}

void tw_sim_partition(uint32_t a, uint32_t b) {
    link_between(a, b)->partitions++;
    FOR_EACH_PIPE(pipe) {
        if (link_of(pipe) == link_between(a, b) && tw_sim_random(3) == 0) {
            break_pipe(pipe, true);
        }
    }
}

void tw_sim_heal(uint32_t a, uint32_t b) {
    link_between(a, b)->partitions--;
}

void tw_sim_crash(tw_sim_host *host, bool silent) {
    host->has_crashed = true;
    if (self.listeners[host->number] && self.listeners[host->number]->host == host) {
        self.listeners[host->number] = NULL;
    }
    FOR_EACH_PIPE(pipe) {
        if (pipe->ends[CALLER].host == host || pipe->ends[LISTENER].host == host) {
            break_pipe(pipe, silent);
        }
    }
}
