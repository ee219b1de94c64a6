// GROUP_NORM. A workgroup takes a group of channels, and each of its thread groups a row at a time.
#include "shaders/lib/all.glsl"

CONSTANT uint SUMMING = 0;
CONSTANT uint SQUARING = 1;
CONSTANT uint WRITING = 2;

FN float sweep(uint purpose, uint first, uint end, float centre, float scale) {
    float sum = 0.0f;
    for (uint row = first + thread_group_index(0u); row < end; row += THREADS / args.row_threads) {
        const Row from = row_of(1, place_in_shape(row)), to = row_of(TW_RESULT, place_in_shape(row));
        float row_sum = 0.0f;
        for (uint i = thread_group_rank(); i < args.shape[0]; i += args.row_threads) {
            const float apart = get(from, i) - centre;
            row_sum += purpose == SQUARING ? apart * apart : apart;
            if (purpose == WRITING) {
                set(to, i, apart * scale);
            }
        }
        sum += row_sum;
    }
    return sum;
}

FN void main() {
    const uint per_group = parts_of(args.shape[2], args.params[0]);
    const uint channel = workgroup_index() / args.shape[3] * per_group;
    const uint first = (workgroup_index() % args.shape[3] * args.shape[2] + channel) * args.shape[1];
    const uint end = first + min(per_group, args.shape[2] - channel) * args.shape[1];
    const float elements = float(end - first) * float(args.shape[0]);
    const float centre = thread_group_sum(sweep(SUMMING, first, end, 0.0f, 0.0f), THREADS) / elements;
    const float variance = thread_group_sum(sweep(SQUARING, first, end, centre, 0.0f), THREADS) / elements;
    sweep(WRITING, first, end, centre, 1.0f / sqrt(variance + float_param(1)));
}
