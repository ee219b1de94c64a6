#include "worker/front/placement.h"

static uint64_t left_of(uint64_t limit, uint64_t taken) {
    return limit - TW_MIN(limit, taken);
}

// What a yielding session holds counts as room, because a newcomer may claim it.
static uint64_t room_on(const tw_front_context *context, size_t device) {
    const tw_usage_table *usage_table = context->usage_table;
    uint64_t room = context->inventory.devices[device].total_bytes;
    for (size_t slot = 0; slot < TW_MAX_CLIENTS; slot++) {
        room = left_of(room, usage_table->yielding[slot] ? 0 : usage_table->held[slot][device]);
    }
    return room;
}

tw_placement tw_place(const tw_front_context *context, const Tw__Hello *hello) {
    const uint32_t device_count = context->survey.device_count;
    uint64_t room[TW_MAX_DEVICES] = {0};
    for (size_t device = 0; device < device_count; device++) {
        room[device] = room_on(context, device);
    }
    tw_placement placement = {.count = hello->n_needs ? (uint32_t)hello->n_needs : device_count};
    for (size_t i = 0; i < placement.count; i++) {
        const uint64_t need = hello->n_needs ? hello->needs[i] : 0;
        size_t roomiest = 0;
        for (size_t device = 1; device < device_count; device++) {
            roomiest = room[device] > room[roomiest] ? device : roomiest;
        }
        const size_t chosen = i < device_count && need <= room[i] ? i : roomiest;
        room[chosen] = left_of(room[chosen], need);
        placement.devices[i] = (uint8_t)chosen;
    }
    return placement;
}

uint64_t tw_snapshot_room(const tw_front_context *context, uint32_t client_slot, size_t device) {
    const tw_usage_table *usage_table = context->usage_table;
    uint64_t room = left_of(context->inventory.devices[device].total_bytes, tw_usage_table_total(usage_table, device));
    for (size_t slot = 0; slot < TW_MAX_CLIENTS; slot++) {
        room = left_of(room, slot == client_slot ? 0 : usage_table->snapshot_bytes[slot][device]);
    }
    return room;
}
