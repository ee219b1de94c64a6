#include "backends/gpu/parcels.h"

#include <pthread.h>
#include <stdatomic.h>

#include "backends/gpu/device.h"
#include "backends/gpu/memory.h"
#include "core/log.h"
#include "core/memory.h"

#define PARCELS_EACH 4 // llama.cpp has as many batches under way
#define LARGEST_PARCEL (32 * TW_MIB)
#define PROOFS 4
#define GARBLES (-1)

typedef enum {
    EMPTY,
    IN_HAND, // of the one thread that may use it
    POSTED,
} parcel_state;

typedef struct {
    parcel_state state;
    size_t to;
    uint64_t slot, size;
    uint8_t *data;
    uint64_t capacity;
    tw_gpu_event packed;
    uint8_t *proof; // or NULL: its bytes, then as much room
} parcel;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // of the states, and of `open_devices`
static parcel parcels[TW_MAX_GPUS][PARCELS_EACH];
static size_t open_devices;
static _Atomic int proofs_passed[TW_MAX_GPUS][TW_MAX_GPUS]; // by sender and receiver; or GARBLES

static void set_state(parcel *held, parcel_state state) {
    if (state == EMPTY) {
        free(held->proof);
        held->proof = NULL;
    }
    pthread_mutex_lock(&lock);
    held->state = state;
    pthread_mutex_unlock(&lock);
}

void tw_gpu_parcels_join(void) {
    pthread_mutex_lock(&lock);
    for (size_t i = 0; open_devices == 0 && i < TW_MAX_GPUS * TW_MAX_GPUS; i++) {
        proofs_passed[i / TW_MAX_GPUS][i % TW_MAX_GPUS] = 0;
    }
    open_devices++;
    pthread_mutex_unlock(&lock);
}

void tw_gpu_parcels_leave(void) {
    pthread_mutex_lock(&lock);
    open_devices--;
    for (size_t i = 0; open_devices == 0 && i < TW_MAX_GPUS * PARCELS_EACH; i++) {
        parcel *left = &parcels[i / PARCELS_EACH][i % PARCELS_EACH];
        if (left->packed) {
            tw_gpu_ignore(GPU(SetDevice)(tw_gpu_at(i / PARCELS_EACH)->ordinal));
            tw_gpu_ignore(GPU(Free)(left->data));
            tw_gpu_ignore(GPU(EventDestroy)(left->packed));
        }
        free(left->proof);
        *left = (parcel){0};
    }
    pthread_mutex_unlock(&lock);
}

// ---- Sending

static parcel *take_empty(size_t sender, uint64_t slot) {
    parcel *found = NULL;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; !found && i < PARCELS_EACH; i++) {
        parcel *next = &parcels[sender][i];
        if (next->state == EMPTY || (next->state == POSTED && (next->slot ^ slot) >> TW_EPOCH_SHIFT)) {
            free(next->proof);
            next->proof = NULL;
            found = next;
            found->state = IN_HAND;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static bool make_room(parcel *held, uint64_t size) {
    tw_error ignored;
    if (!held->packed &&
        !tw_gpu_check(GPU(EventCreateWithFlags)(&held->packed, GPU(EventDisableTiming)), "make an event", &ignored)) {
        return false;
    }
    if (held->capacity < size) {
        void *larger;
        if (!tw_gpu_check(GPU(Malloc)(&larger, size), "allocate memory", &ignored)) {
            return false;
        }
        tw_gpu_ignore(GPU(Free)(held->data));
        held->data = larger;
        held->capacity = size;
    }
    return true;
}

bool tw_gpu_post(tw_device *device, tw_buffer *buffer, const tw_region *region, size_t to, uint64_t slot, bool *posted,
                 tw_error *error) {
    *posted = false;
    if (!tw_gpu_use(device, buffer, error)) {
        return false;
    }
    const int passed = proofs_passed[device->index][to];
    const bool is_possible = tw_gpu_allows_peer_copies() && passed != GARBLES && region->size <= LARGEST_PARCEL;
    parcel *held = is_possible ? take_empty(device->index, slot) : NULL;
    if (!held) {
        return true;
    }
    tw_gpu_stream stream = device->streams[TW_GPU_COMPUTE];
    const bool has_room =
        make_room(held, region->size) && (passed >= PROOFS || (held->proof = tw_alloc(2 * region->size)));
    *posted = has_room &&
              tw_gpu_check(GPU(MemcpyAsync)(held->data, tw_gpu_start_of(buffer, region), region->size,
                                            GPU(MemcpyDeviceToDevice), stream),
                           "copy memory", error) &&
              tw_gpu_check(GPU(EventRecord)(held->packed, stream), "order its work", error) &&
              (!held->proof || tw_gpu_read(device, buffer, region, held->proof, error));
    held->to = to;
    held->slot = slot;
    held->size = region->size;
    set_state(held, *posted ? POSTED : EMPTY);
    return *posted || !has_room;
}

// ---- Receiving

static parcel *take_posted(size_t to, uint64_t slot, size_t *sender) {
    parcel *found = NULL;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; !found && i < TW_MAX_GPUS * PARCELS_EACH; i++) {
        parcel *next = &parcels[ *sender = i / PARCELS_EACH][i % PARCELS_EACH];
        if (next->state == POSTED && next->to == to && next->slot == slot) {
            found = next;
            found->state = IN_HAND;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

// Where GPUs cannot reach each other, the same copy works through the driver's own staging.
static void open_link(tw_device *device, size_t sender) {
    const int ordinal = tw_gpu_at(sender)->ordinal;
    int can_reach = 0;
    if (sender != device->index && !(device->known_peers >> sender & 1) &&
        GPU(DeviceCanAccessPeer)(&can_reach, device->gpu->ordinal, ordinal) == GPU(Success) && can_reach) {
        tw_gpu_ignore(GPU(DeviceEnablePeerAccess)(ordinal, 0));
        tw_gpu_ignore(GPU(GetLastError)());
    }
    device->known_peers |= UINT64_C(1) << sender;
}

static bool unpack(tw_device *device, const parcel *held, size_t sender, tw_buffer *buffer, const tw_region *region,
                   tw_error *error) {
    if (held->size != region->size) {
        return tw_fail(error, TW_INVALID, "the two sides of a copy differ in size");
    }
    if (!tw_gpu_use(device, buffer, error)) {
        return false;
    }
    open_link(device, sender);
    tw_gpu_stream stream = device->streams[TW_GPU_COMPUTE];
    return tw_gpu_check(GPU(StreamWaitEvent)(stream, held->packed, 0), "order its work", error) &&
           tw_gpu_check(GPU(MemcpyPeerAsync)(tw_gpu_start_of(buffer, region), device->gpu->ordinal, held->data,
                                             tw_gpu_at(sender)->ordinal, held->size, stream),
                        "copy from another GPU", error) &&
           tw_gpu_settle(device, error);
}

// Bytes that are all equal might have been there already, and so prove nothing.
static bool check_proof(tw_device *device, const parcel *held, size_t sender, tw_buffer *buffer,
                        const tw_region *region, tw_error *error) {
    _Atomic int *passed = &proofs_passed[sender][device->index];
    uint8_t *arrived = held->proof + held->size;
    if (!tw_gpu_read(device, buffer, region, arrived, error)) {
        return false;
    }
    if (memcmp(arrived, held->proof, held->size) == 0) {
        *passed += *passed != GARBLES && memcmp(arrived, arrived + 1, held->size - 1) != 0;
        return true;
    }
    *passed = GARBLES;
    tw_log(TW_LOG_WARN, "copies from %s to %s arrive garbled, so they go through the host from now on; check the IOMMU",
           tw_gpu_at(sender)->info.name, device->gpu->info.name);
    return tw_gpu_write(device, buffer, region, held->proof, error);
}

bool tw_gpu_collect(tw_device *device, tw_buffer *buffer, const tw_region *region, uint64_t slot, tw_error *error) {
    size_t sender;
    parcel *held = take_posted(device->index, slot, &sender);
    if (!held) {
        return tw_fail(error, TW_INVALID, "an empty delivery came, but no GPU has posted its bytes");
    }
    const bool unpacked = unpack(device, held, sender, buffer, region, error) &&
                          (!held->proof || check_proof(device, held, sender, buffer, region, error));
    set_state(held, EMPTY);
    return unpacked;
}
