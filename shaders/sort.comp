// ARGSORT and TOP_K, in passes. Each element works out its own rank: in the first pass by counting within a short span,
// and in each later one by searching the neighbouring span. Between passes elements are keys of 64 bits.
#include "shaders/lib/all.glsl"

// No two keys are equal, and equal values keep their order.
FN uint64_t key_of(Row row, uint i) {
    if (row.type == TW_TYPE_I64) {
        return load8(block_at(row, i));
    }
    const uint bits = floatBitsToUint(get(row, i));
    const uint rising = bits << 1 == 0 ? 0x80000000u : bits >> 31 != 0 ? ~bits : bits | 0x80000000u;
    return uint64_t(OP == TW_OP_ARGSORT && args.params[0] == 0 ? rising : ~rising) << 32 | i;
}

FN uint rank_by_counting(Row row, uint i, uint64_t key) {
    const uint start = i / TW_SORT_SPAN * TW_SORT_SPAN, end = min(start + TW_SORT_SPAN, args.shape[0]);
    uint rank = start;
    for (uint other = start; other < end; other++) {
        rank += key_of(row, other) < key ? 1u : 0u;
    }
    return rank;
}

FN uint rank_by_merging(Row row, uint i, uint64_t key) {
    const uint span = args.extras[TW_EXTRA_SORTED], start = min((i / span ^ 1) * span, args.shape[0]);
    uint low = start, high = min(start + span, args.shape[0]);
    while (low < high) {
        const uint middle = low + (high - low) / 2;
        if (key_of(row, middle) < key) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return (i & ~span) + (low - start);
}

FN void main() {
    const Items items = my_items();
    const Row row = row_of(1, items.at), result = row_of(TW_RESULT, items.at);
    for (uint i = items.first; i < items.end; i += args.row_threads) {
        const uint64_t key = key_of(row, i);
        const uint rank = row.type == TW_TYPE_I64 ? rank_by_merging(row, i, key) : rank_by_counting(row, i, key);
        if (result.type == TW_TYPE_I64) {
            store8(block_at(result, rank), key);
        } else if (rank < extent(TW_RESULT, 0)) {
            store4(block_at(result, rank), uint(key));
        }
    }
}
