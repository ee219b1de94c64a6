// Rounds the inputs of a matmul to bytes. The shape is theirs; a thread takes 8 elements, and 4 threads a block of 32.
#define WITH_DOTS
#include "shaders/lib/all.glsl"
#include "shaders/lib/q8_activations.glsl"

FN float largest_of(vec4 values) {
    return max(max(abs(values.x), abs(values.y)), max(abs(values.z), abs(values.w)));
}

FN uint level_of(float value) {
    return uint(int(clamp(roundEven(value), -127.0f, 127.0f))) & 255;
}

FN uint levels_of(vec4 values) {
    return level_of(values.x) | level_of(values.y) << 8 | level_of(values.z) << 16 | level_of(values.w) << 24;
}

FN void main() {
    const uint stretches = parts_of(args.shape[0], args.stretch);
    const uint row = thread_group_index(workgroup_index() / stretches);
    const uint start = workgroup_index() % stretches * args.stretch + 8 * thread_group_rank();
    const uint end = row < row_count() ? args.shape[0] : 0u;
    const Place at = place_in_shape(min(row, row_count() - 1));
    const Eight values = eight_floats(row_of(1, at), start, end);
    const float largest = thread_group_max(max(largest_of(values.low), largest_of(values.high)), 4u);
    const float factor = largest > 1e-36f ? 127.0f / largest : 0.0f;
    const uint low = levels_of(values.low * factor), high = levels_of(values.high * factor);
    const float sum = thread_group_sum(float(add_byte_dot(add_byte_dot(0, low, BITS), high, BITS)), 2u);
    const float next_sum = from_lane_xor(sum, 2u);
    if (start < end) {
        const Row result = row_of(TW_RESULT, at);
        store8(result.address + start, uint64_t(high) << 32 | low);
        if (start % 32 == 0) {
            const uint sums = (uint(int(sum)) & 0xffff) | uint(int(next_sum)) << 16;
            store8(summary_address(result, end, start / 32), uint64_t(sums) << 32 | floatBitsToUint(largest / 127.0f));
        }
    }
}
