#include "worker/executor/bypasses.h"

#include <errno.h>
#include <linux/sockios.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/memory.h"
#include "proto/sealing.h"

#define ENVELOPE_BYTES 128 // more than any Delivery takes
#define RECORD_BYTES (TW_BYPASS_BYTES + ENVELOPE_BYTES + TW_SEAL_OVERHEAD)
#define SEND_BUFFER_BYTES (2 * (int)RECORD_BYTES)
#define BELL TW_MAX_BYPASSES // stands in an event in place of the index of a bypass

typedef struct {
    int fd; // valid while the seal is open
    tw_seal seal;
} end;

typedef struct {
    end end;
    uint32_t route, target_device, target_index;
    uint64_t count; // of its deliveries, over all its connections
    size_t room;    // how many bytes the kernel will take at once
} outgoing;

typedef struct {
    end end;
    uint8_t *bytes; // that have been read; those from `start` to `stop` have not been unsealed yet
    size_t start, stop;
} incoming;

struct tw_bypasses {
    tw_channel *channel;
    tw_bypass_page *page;
    uint32_t device;
    uint32_t offers_seen;
    uint64_t unacknowledged_bytes;

    outgoing outgoing[TW_MAX_BYPASSES];
    size_t outgoing_count; // No later one has ever been open.
    incoming incoming[TW_MAX_BYPASSES];
    size_t open_count;   // of the incoming ones
    uint64_t unfinished; // a bit for each incoming one that may hold a whole record
    int poller;          // an epoll instance for them and the channel's bell, or -1

    _Alignas(float) uint8_t plain[RECORD_BYTES];
    uint8_t sealed[RECORD_BYTES];
};

tw_bypasses *tw_bypasses_new(tw_channel *channel, uint32_t device) {
    tw_bypasses *self = tw_new(tw_bypasses);
    if (self) {
        self->channel = channel;
        self->page = tw_channel_bypass_page(channel);
        self->device = device;
        self->poller = -1;
    }
    return self;
}

// ---- Opening and closing

static bool is_open(const end *connection) {
    return connection->seal.cipher != NULL;
}

static void close_end(end *connection) {
    if (is_open(connection)) {
        tw_hang_up_bypass(connection->fd);
        tw_seal_close(&connection->seal);
    }
}

static bool open_end(end *connection, const tw_bypass_offer *offer) {
    connection->fd = offer->fd;
    if (tw_seal_open(&connection->seal, offer->key, offer->is_outgoing)) {
        return true;
    }
    tw_seal_close(&connection->seal);
    tw_hang_up_bypass(offer->fd);
    return false;
}

static void close_incoming(tw_bypasses *self, incoming *bypass) {
    if (is_open(&bypass->end)) {
        epoll_ctl(self->poller, EPOLL_CTL_DEL, bypass->end.fd, NULL);
        close_end(&bypass->end);
        self->open_count--;
    }
    free(bypass->bytes);
    *bypass = (incoming){0};
}

// The kernel counts its own overhead against a send buffer, and reckons that to be half.
static void open_outgoing(tw_bypasses *self, const tw_bypass_offer *offer) {
    outgoing *bypass = &self->outgoing[offer->index];
    close_end(&bypass->end);
    int size = SEND_BUFFER_BYTES;
    setsockopt(offer->fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    getsockopt(offer->fd, SOL_SOCKET, SO_SNDBUF, &size, &(socklen_t){sizeof size});
    *bypass = (outgoing){{0}, offer->route, offer->target_device, offer->target_index, bypass->count, (size_t)size / 2};
    if (open_end(&bypass->end, offer)) {
        self->outgoing_count = TW_MAX(self->outgoing_count, offer->index + 1);
    }
}

static bool watch(const tw_bypasses *self, int fd, uint32_t events, uint32_t index) {
    return epoll_ctl(self->poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){events, {.u32 = index}}) == 0;
}

// All device queues watch one bell and none reads it, so each must be told only of its edges.
static bool open_poller(tw_bypasses *self) {
    if (self->poller < 0 && (self->poller = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
        !watch(self, self->channel->bell_fd, EPOLLIN | EPOLLET, BELL)) {
        close(self->poller);
        self->poller = -1;
    }
    return self->poller >= 0;
}

static void open_incoming(tw_bypasses *self, const tw_bypass_offer *offer) {
    incoming *bypass = &self->incoming[offer->index];
    close_incoming(self, bypass);
    if (!open_end(&bypass->end, offer)) {
        return;
    }
    self->open_count++;
    if (!(bypass->bytes = tw_alloc(RECORD_BYTES)) || !open_poller(self) ||
        !watch(self, offer->fd, EPOLLIN, offer->index)) {
        close_incoming(self, bypass);
    }
}

static void take_offers(tw_bypasses *self) {
    const uint32_t offers = self->page->queues[self->device].offers;
    tw_bypass_offer offer;
    while (offers != self->offers_seen && tw_take_bypass_offer(&self->channel->offers, self->device, &offer)) {
        if (offer.epoch == tw_channel_epoch_of(self->channel, self->device)) {
            (offer.is_outgoing ? open_outgoing : open_incoming)(self, &offer);
        } else {
            close(offer.fd);
        }
    }
    self->offers_seen = offers;
}

void tw_bypasses_reset(tw_bypasses *self) {
    for (size_t index = 0; index < TW_MAX_BYPASSES; index++) {
        close_end(&self->outgoing[index].end);
        self->outgoing[index].count = 0;
        close_incoming(self, &self->incoming[index]);
        self->page->queues[self->device].accepted[index] = 0;
    }
}

void tw_bypasses_free(tw_bypasses *self) {
    if (self) {
        tw_bypasses_reset(self);
        if (self->poller >= 0) {
            close(self->poller);
        }
        free(self);
    }
}

// ---- Sending

// Sending must never wait, and a record that the kernel took only in part would spoil the connection.
static bool has_room(const outgoing *bypass, size_t payload_size) {
    int queued;
    return ioctl(bypass->end.fd, SIOCOUTQ, &queued) == 0 &&
           (size_t)queued + payload_size + ENVELOPE_BYTES + TW_SEAL_OVERHEAD <= bypass->room;
}

static outgoing *find_outgoing(tw_bypasses *self, const Tw__Delivery *delivery) {
    for (size_t index = 0; index < self->outgoing_count; index++) {
        outgoing *bypass = &self->outgoing[index];
        if (is_open(&bypass->end) && bypass->route == delivery->route && bypass->target_device == delivery->device) {
            return self->page->is_paused[index] ? NULL : bypass;
        }
    }
    return NULL;
}

uint32_t tw_bypasses_send(tw_bypasses *self, Tw__Delivery *delivery, uint8_t *bytes, size_t payload_size) {
    take_offers(self);
    outgoing *bypass = payload_size <= TW_BYPASS_BYTES ? find_outgoing(self, delivery) : NULL;
    if (!bypass || !has_room(bypass, payload_size)) {
        return 0;
    }
    delivery->bypass = 1 + bypass->target_index;
    delivery->number = ++bypass->count;
    const tw_sealed_sizes sizes = {
        (uint32_t)payload_size,
        (uint32_t)tw__envelope__pack(&TW_ENVELOPE(DELIVERY, delivery, delivery), bytes + payload_size),
    };
    const size_t size = tw_sealed_size(sizes);
    if (!tw_seal_record(&bypass->end.seal, self->sealed, bytes, sizes) ||
        send(bypass->end.fd, self->sealed, size, MSG_DONTWAIT | MSG_NOSIGNAL) != (ssize_t)size) {
        close_end(&bypass->end);
    }
    return 1 + (uint32_t)(bypass - self->outgoing);
}

// ---- Receiving

bool tw_bypasses_can_receive(tw_bypasses *self) {
    take_offers(self);
    return self->open_count > 0;
}

// Whatever is left is less than a record, so there is room for more.
static void read_more(tw_bypasses *self, incoming *bypass) {
    memmove(bypass->bytes, bypass->bytes + bypass->start, bypass->stop - bypass->start);
    bypass->stop -= bypass->start;
    bypass->start = 0;
    const ssize_t size = recv(bypass->end.fd, bypass->bytes + bypass->stop, RECORD_BYTES - bypass->stop, MSG_DONTWAIT);
    if (size > 0) {
        bypass->stop += (size_t)size;
        self->unfinished |= UINT64_C(1) << (bypass - self->incoming);
    } else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
        close_incoming(self, bypass);
    }
}

static void read_all(tw_bypasses *self, int timeout_ms) {
    struct epoll_event events[TW_MAX_BYPASSES + 1];
    const int count = epoll_wait(self->poller, events, TW_COUNT(events), timeout_ms);
    for (const struct epoll_event *event = events; event < events + TW_MAX(count, 0); event++) {
        if (event->data.u32 != BELL) {
            read_more(self, &self->incoming[event->data.u32]);
        }
    }
}

static bool unseal_next(tw_bypasses *self, incoming *bypass, tw_record *record) {
    const size_t available = bypass->stop - bypass->start;
    if (available < TW_SEAL_HEADER_BYTES) {
        return false;
    }
    const uint8_t *sealed = bypass->bytes + bypass->start;
    const tw_sealed_sizes sizes = tw_read_sealed_sizes(sealed);
    const bool fits = sizes.payload <= TW_BYPASS_BYTES && sizes.envelope <= ENVELOPE_BYTES;
    if (fits && available < tw_sealed_size(sizes)) {
        return false;
    }
    if (!fits || !tw_unseal_record(&bypass->end.seal, self->plain, sealed)) {
        close_incoming(self, bypass);
        return false;
    }
    bypass->start += tw_sealed_size(sizes);
    self->page->received_bytes += sizes.payload;
    *record = (tw_record){sizes.payload, sizes.envelope, .arrived = tw_now()};
    return true;
}

static bool unseal_any(tw_bypasses *self, tw_record *record) {
    for (; self->unfinished; self->unfinished &= self->unfinished - 1) {
        if (unseal_next(self, &self->incoming[__builtin_ctzll(self->unfinished)], record)) {
            return true;
        }
    }
    return false;
}

const uint8_t *tw_bypasses_receive(tw_bypasses *self, tw_record *record) {
    if (unseal_any(self, record)) {
        return self->plain;
    }
    read_all(self, 0);
    return unseal_any(self, record) ? self->plain : NULL;
}

bool tw_bypasses_sleep(tw_bypasses *self, uint32_t wake_count, tw_error *error) {
    if (tw_channel_want_bell(self->channel, self->device, wake_count)) {
        read_all(self, -1);
    }
    return tw_channel_end_sleep(self->channel, self->device, error);
}

bool tw_bypasses_accept(tw_bypasses *self, const Tw__Delivery *delivery, size_t payload_size) {
    if (delivery->bypass == 0 || delivery->bypass > TW_MAX_BYPASSES) {
        return delivery->bypass == 0;
    }
    _Atomic uint64_t *accepted = &self->page->queues[self->device].accepted[delivery->bypass - 1];
    if (delivery->number != *accepted + 1) {
        return false;
    }
    *accepted = delivery->number;
    self->unacknowledged_bytes += payload_size;
    if (self->unacknowledged_bytes >= TW_BYPASS_UNACKNOWLEDGED_BYTES) {
        self->unacknowledged_bytes = 0;
        tw_channel_wake_front(self->channel);
    }
    return true;
}
