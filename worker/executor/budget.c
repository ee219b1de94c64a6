#include "worker/executor/budget.h"

#include "worker/executor/machine.h"

static uint64_t left_of(uint64_t limit, uint64_t taken) {
    return limit - TW_MIN(limit, taken);
}

// Pages that nobody has touched yet still look free to the kernel, so the ledger counts too.
static uint64_t held_in_host_memory(const tw_budget *budget) {
    uint64_t held = 0;
    for (size_t device = 0; device < budget->offers->count; device++) {
        held += budget->offers->devices[device].info.is_cpu ? tw_ledger_total(budget->ledger, device) : 0;
    }
    return held;
}

void tw_budget_measure(const tw_budget *budget, uint64_t *free_bytes, uint64_t *total_bytes) {
    const tw_offer *offer = &budget->offers->devices[budget->device];
    if (offer->info.is_cpu) {
        const tw_host_memory host = tw_measure_host_memory("");
        const uint64_t unbooked = left_of(host.ceiling, held_in_host_memory(budget));
        *total_bytes = host.total;
        *free_bytes = TW_MIN(host.available, unbooked);
    } else {
        offer->engine->memory(offer->index, free_bytes, total_bytes);
    }
    const uint64_t under_cap = left_of(offer->cap, tw_ledger_total(budget->ledger, budget->device));
    *total_bytes = TW_MIN(*total_bytes, offer->cap);
    *free_bytes = TW_MIN(*free_bytes, under_cap);
}

bool tw_budget_take(const tw_budget *budget, uint64_t size) {
    const tw_offer *offer = &budget->offers->devices[budget->device];
    // A GPU's driver has the last word on its own memory, and some can spill into the host's.
    const tw_host_memory host = offer->info.is_cpu ? tw_measure_host_memory("") : (tw_host_memory){0};
    if (size > TW_MIN(offer->cap, UINT64_C(1) << 48) || (offer->info.is_cpu && size > host.available)) {
        return false;
    }
    budget->ledger->held[budget->seat][budget->device] += size;
    const bool fits = tw_ledger_total(budget->ledger, budget->device) <= offer->cap &&
                      (!offer->info.is_cpu || held_in_host_memory(budget) <= host.ceiling);
    if (!fits) {
        tw_budget_return(budget, size);
    }
    return fits;
}

void tw_budget_return(const tw_budget *budget, uint64_t size) {
    budget->ledger->held[budget->seat][budget->device] -= size;
}
