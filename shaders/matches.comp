// COUNT_EQUAL, in one workgroup. The shape is that of the sources.
#include "shaders/lib/all.glsl"

FN void main() {
    uint64_t count = 0, total = 0;
    for (uint row = thread_group_index(0); row < row_count(); row += THREADS / args.row_threads) {
        const Place at = place_in_shape(row);
        for (uint i = thread_group_rank(); i < args.shape[0]; i += args.row_threads) {
            count += load4(block_at(row_of(1, at), i)) == load4(block_at(row_of(2, at), i)) ? 1u : 0u;
        }
    }
    // Threads add up floats, so the counts go in pieces whose sums are exact.
    for (uint shift = 0; shift < 48; shift += 16) {
        total += uint64_t(uint(thread_group_sum(float(uint(count >> shift) & 0xffff), THREADS))) << shift;
    }
    if (thread_index() == 0) {
        store8(row_at(TW_RESULT, 0, 0, 0).address, total);
    }
}
