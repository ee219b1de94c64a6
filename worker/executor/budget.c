#include "worker/executor/budget.h"

#include "core/clock.h"
#include "worker/executor/machine.h"

#define RECLAIM_TIME (10 * TW_SECOND) // an executor is killed well before that

static uint64_t left_of(uint64_t limit, uint64_t taken) {
    return limit - TW_MIN(limit, taken);
}

// Pages that nobody has touched yet still look free to the kernel, so the usage table counts too.
static uint64_t held_in_host_memory(const tw_budget *budget) {
    uint64_t held = 0;
    for (size_t device = 0; device < budget->offers->count; device++) {
        held += budget->offers->devices[device].info.is_cpu ? tw_usage_table_total(budget->usage_table, device) : 0;
    }
    return held;
}

static uint64_t yielded_by(const tw_budget *budget, size_t slot) {
    return slot != budget->client_slot && budget->usage_table->yielding[slot]
               ? budget->usage_table->held[slot][budget->device]
               : 0;
}

void tw_budget_measure(const tw_budget *budget, uint64_t *free_bytes, uint64_t *total_bytes) {
    const tw_offer *offer = &budget->offers->devices[budget->device];
    uint64_t yielded = 0;
    for (size_t slot = 0; slot < TW_MAX_CLIENTS; slot++) {
        yielded += yielded_by(budget, slot);
    }
    if (offer->info.is_cpu) {
        const tw_host_memory host = tw_measure_host_memory("");
        const uint64_t unbooked = left_of(host.ceiling, held_in_host_memory(budget));
        *total_bytes = host.total;
        *free_bytes = TW_MIN(host.available, unbooked);
    } else {
        offer->engine->memory(offer->index, free_bytes, total_bytes);
    }
    const uint64_t under_cap = left_of(offer->cap, tw_usage_table_total(budget->usage_table, budget->device));
    *total_bytes = TW_MIN(*total_bytes, offer->cap);
    *free_bytes = TW_MIN(TW_MIN(*free_bytes, under_cap) + yielded, *total_bytes);
}

bool tw_budget_take(const tw_budget *budget, uint64_t size) {
    const tw_offer *offer = &budget->offers->devices[budget->device];
    // A GPU's driver has the last word on its own memory, and some can spill into the host's.
    const tw_host_memory host = offer->info.is_cpu ? tw_measure_host_memory("") : (tw_host_memory){0};
    if (size > TW_MIN(offer->cap, UINT64_C(1) << 48) || (offer->info.is_cpu && size > host.available)) {
        return false;
    }
    budget->usage_table->held[budget->client_slot][budget->device] += size;
    const bool fits = tw_usage_table_total(budget->usage_table, budget->device) <= offer->cap &&
                      (!offer->info.is_cpu || held_in_host_memory(budget) <= host.ceiling);
    if (!fits) {
        tw_budget_return(budget, size);
    }
    return fits;
}

bool tw_budget_reclaim(const tw_budget *budget, uint64_t size, tw_channel *channel, size_t queue) {
    uint64_t free_bytes;
    uint64_t total_bytes;
    tw_budget_measure(budget, &free_bytes, &total_bytes);
    size_t largest = 0;
    for (size_t slot = 1; slot < TW_MAX_CLIENTS; slot++) {
        largest = yielded_by(budget, slot) > yielded_by(budget, largest) ? slot : largest;
    }
    if (size > free_bytes || !yielded_by(budget, largest)) {
        return false;
    }
    budget->usage_table->claimed[largest] = true;
    tw_channel_wake_front(channel);
    const int64_t deadline = tw_now() + RECLAIM_TIME;
    while (yielded_by(budget, largest)) {
        if (tw_now() > deadline || tw_channel_interrupts(channel, queue)) {
            return false;
        }
        tw_sleep(5 * TW_MILLISECOND);
    }
    return true;
}

void tw_budget_return(const tw_budget *budget, uint64_t size) {
    budget->usage_table->held[budget->client_slot][budget->device] -= size;
}
