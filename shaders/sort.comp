// ARGSORT and TOP_K, in passes. Each element works out its own rank: in the first pass by counting within a short run,
// and in each later one by searching the neighbouring run. Between passes elements are keys of 64 bits.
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
    const uint start = i / TW_SORT_RUN * TW_SORT_RUN, end = min(start + TW_SORT_RUN, args.shape[0]);
    uint rank = start;
    for (uint other = start; other < end; other++) {
        rank += key_of(row, other) < key ? 1u : 0u;
    }
    return rank;
}

FN uint rank_by_merging(Row row, uint i, uint64_t key) {
    const uint run = args.words[TW_WORD_RUN], start = min((i / run ^ 1) * run, args.shape[0]);
    uint low = start, high = min(start + run, args.shape[0]);
    while (low < high) {
        const uint middle = low + (high - low) / 2;
        if (key_of(row, middle) < key) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return (i & ~run) + (low - start);
}

FN void main() {
    const Items items = my_items();
    const Row row = row_of(1, items.at), result = row_of(TW_RESULT, items.at);
    for (uint i = items.first; i < items.end; i += args.team) {
        const uint64_t key = key_of(row, i);
        const uint rank = row.type == TW_TYPE_I64 ? rank_by_merging(row, i, key) : rank_by_counting(row, i, key);
        if (result.type == TW_TYPE_I64) {
            store8(block_at(result, rank), key);
        } else if (rank < extent(TW_RESULT, 0)) {
            store4(block_at(result, rank), uint(key));
        }
    }
}
