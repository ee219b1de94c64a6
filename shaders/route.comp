// Sorts the rows of a MUL_MAT_ID into tiles that each have one expert. A workgroup takes an expert. Its tiles start at
// (rows of earlier experts) / (rows of a tile) + expert, which leaves room for all and needs nothing from other
// workgroups. Skipped choices count as one more expert, so the shape is [experts + 1, choices, tokens].
#include "shaders/lib/all.glsl"

CONSTANT uint EARLIER = 0;
CONSTANT uint OWN = 1;
CONSTANT uint PLACED = 2;

SHARED(uint, counts, 3);

FN uint expert_of(uint row) {
    const uint experts = args.shape[0] - 1;
    return min(get_expert(row_at(TW_MATMUL_IDS, row / args.shape[1], 0, 0), row % args.shape[1], experts), experts);
}

FN void write_entry(uint tile, uint i, uint value) {
    store4(block_at(row_at(TW_MATMUL_ROUTES, tile, 0, 0), i), value);
}

FN void main() {
    const uint expert = workgroup_index(), size = extent(TW_MATMUL_ROUTES, 0) - 1;
    if (thread_index() < 3) {
        counts[thread_index()] = 0;
    }
    barrier();
    uint earlier = 0, own = 0;
    for (uint row = thread_index(); row < row_count(); row += THREADS) {
        const uint chosen = expert_of(row);
        earlier += chosen < expert ? 1u : 0u;
        own += chosen == expert ? 1u : 0u;
    }
    ATOMIC_ADD(counts[EARLIER], earlier);
    ATOMIC_ADD(counts[OWN], own);
    barrier();

    const bool is_last = expert + 1 == args.shape[0];
    const uint first = counts[EARLIER] / size + expert;
    const uint end = is_last ? extent(TW_MATMUL_ROUTES, 1) : (counts[EARLIER] + counts[OWN]) / size + expert + 1;
    for (uint row = thread_index(); row < row_count(); row += THREADS) {
        if (expert_of(row) == expert) {
            const uint i = ATOMIC_ADD(counts[PLACED], 1u);
            write_entry(first + i / size, i % size, row);
        }
    }
    for (uint i = counts[OWN] + thread_index(); i < (end - first) * size; i += THREADS) {
        write_entry(first + i / size, i % size, NOTHING);
    }
    for (uint tile = first + thread_index(); tile < end; tile += THREADS) {
        write_entry(tile, size, expert);
    }
}
