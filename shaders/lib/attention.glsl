// What the kernels of FLASH_ATTN_EXT share. A workgroup takes some queries that have the same keys and values, and one
// slice of those. Weights are relative to the peak, the highest score so far, and shrink when a higher one comes.
#include "shaders/lib/scores.glsl"

CONSTANT uint QUERIES = 1;
CONSTANT uint KEYS = 2;
CONSTANT uint VALUES = 3;
CONSTANT uint MASK = 4;
CONSTANT uint SINKS = 5;
CONSTANT uint KV_ROWS = 6;

// With KV_ROWS, the row of the cache for each key of the current block.
SHARED(uint, listed_rows, TW_KEY_BLOCK);

struct Task {
    uint first_query; // counting the sharers of each token in turn
    uint first_head;
    uint sequence;
    uint slice;
    uint first_key, end_key;
};

FN uint query_count() {
    return extent(QUERIES, 1) * args.extras[TW_EXTRA_SHARERS];
}

FN Task task_of(uint index, uint queries_each) {
    const uint sharers = args.extras[TW_EXTRA_SHARERS], length = args.extras[TW_EXTRA_SLICE_LENGTH];
    const uint batches = parts_of(query_count(), queries_each);
    const Place at = nth_place(index / batches, args.slices, extent(QUERIES, 2) / sharers);
    Task task;
    task.first_query = index % batches * queries_each;
    task.first_head = at.i2 * sharers;
    task.sequence = at.i3;
    task.slice = at.i1;
    task.first_key = at.i1 * length;
    task.end_key = min(task.first_key + length, has(KV_ROWS) ? extent(KV_ROWS, 0) : extent(KEYS, 1));
    return task;
}

// A token, a head and a sequence. Past the last query it is that one again.
FN Place query_of(Task task, uint n) {
    const uint query = min(task.first_query + n, query_count() - 1), sharers = args.extras[TW_EXTRA_SHARERS];
    return place(query / sharers, task.first_head + query % sharers, task.sequence);
}

FN Row first_row_of(uint slot, Task task) {
    return shared_row(slot, 0, QUERIES, place(0, task.first_head, task.sequence));
}

// Reads KV_ROWS. Padding, a bad row and a key past the task's last give NOTHING, and must be hidden.
FN uint read_listed_row(Task task, uint key) {
    const Row list = row_at(KV_ROWS, task.sequence, 0, 0);
    return key >= task.end_key || int(load4(block_at(list, key))) < 0 ? NOTHING : get_index(list, key, extent(KEYS, 1));
}

// The row of K and V for the `n`th key of a block, once `listed_rows` is filled.
FN uint cache_row(uint block, uint n) {
    return has(KV_ROWS) ? listed_rows[n] : block + n;
}

FN float unless_padding(uint row, float mask) {
    return row == NOTHING ? uintBitsToFloat(MINUS_INFINITY_BITS) : mask;
}

FN float mask_at(Row mask, Task task, uint key) {
    return key >= task.end_key ? uintBitsToFloat(MINUS_INFINITY_BITS) : has(MASK) ? get(mask, key) : 0.0f;
}

// A hidden slot of the cache may hold anything, so its product is not looked at.
FN float score_of(float product, float mask, float slope) {
    const float scaled = product * float_param(0), cap = float_param(2);
    return is_hidden(mask) ? mask : (cap != 0.0f ? cap * bounded_tanh(scaled / cap) : scaled) + slope * mask;
}

FN float weight_of(float score, float peak) {
    return is_hidden(score) ? 0.0f : exp(score - peak);
}

// The sink counts once, in the first slice.
FN float first_peak(Task task, Place query) {
    return task.slice == 0 ? sink_of(SINKS, query.i2) : -LARGEST;
}

FN float first_total(Task task) {
    return task.slice == 0 && has(SINKS) ? 1.0f : 0.0f;
}

FN Row part_of(Place query, uint slice) {
    return row_at(TW_ATTENTION_PARTS, slice, query.i2, query.i1 + extent(QUERIES, 1) * query.i3);
}

// Where a query's sums go, and what they are multiplied by.
struct Destination {
    Row row;
    float factor;
};

FN Destination final_destination(Place query, float total) {
    Destination destination;
    destination.row = row_at(TW_RESULT, query.i2, query.i1, query.i3);
    destination.factor = total != 0.0f ? 1.0f / total : 0.0f;
    return destination;
}

// One thread of those that share a query leads, and writes what the merging of slices needs.
FN Destination open_destination(Task task, Place query, float peak, float total, bool leads) {
    Destination destination = final_destination(query, total);
    if (has(TW_ATTENTION_PARTS)) {
        destination.row = part_of(query, task.slice);
        destination.factor = 1.0f;
        if (leads) {
            set_float(destination.row, extent(VALUES, 0), peak);
            set_float(destination.row, extent(VALUES, 0) + 1, total);
        }
    }
    return destination;
}
