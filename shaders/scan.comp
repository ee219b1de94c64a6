// SSM_SCAN. The shape is [depth, channels, heads, sequences], and a thread group keeps one channel's state in its
// registers. The result holds all outputs, then the last states, then snapshots of those before them.
#include "shaders/lib/all.glsl"

CONSTANT uint STATES = 1;
CONSTANT uint INPUTS = 2;
CONSTANT uint STEPS = 3;
CONSTANT uint DECAYS = 4;
CONSTANT uint INTO = 5;
CONSTANT uint OUT_OF = 6;
CONSTANT uint IDS = 7;

// The part of a state from `start` on. A thread without work has an `end` of 0.
FN void scan(uint channel, uint id, uint start, uint end) {
    const Place at = place_in_shape(channel);
    const uint tokens = extent(INPUTS, 2), per_token = args.shape[1] * args.shape[2];
    const uint group = at.i2 / (args.shape[2] / extent(INTO, 1));
    float state[TW_ITEMS_PER_THREAD], decay[TW_ITEMS_PER_THREAD];
    UNROLL for (uint n = 0; n < TW_ITEMS_PER_THREAD; n++) {
        const uint i = start + n * args.row_threads;
        state[n] = get_before(row_at(STATES, at.i1, at.i2, id), i, end);
        decay[n] = i < end ? get(row_at(DECAYS, at.i2, 0, 0), wrapped(i, extent(DECAYS, 0))) : 0.0f;
    }
    for (uint token = 0; token < tokens; token++) {
        const float elapsed = softplus(get(row_at(STEPS, token, at.i3, 0), at.i2));
        const float entering = elapsed * get(row_at(INPUTS, at.i2, token, at.i3), at.i1);
        const uint age = tokens - 1 - token;
        const Row kept = packed_from(TW_RESULT, uint64_t(row_count()) * tokens +
                                                    (uint64_t(row_count()) * age + channel) * args.shape[0]);
        float sum = 0.0f;
        UNROLL for (uint n = 0; n < TW_ITEMS_PER_THREAD; n++) {
            const uint i = start + n * args.row_threads;
            if (i < end) {
                state[n] = state[n] * exp(elapsed * decay[n]) + entering * get(row_at(INTO, group, token, at.i3), i);
                sum += state[n] * get(row_at(OUT_OF, group, token, at.i3), i);
                if (age == 0 || int(age) < int_param(0)) {
                    set(kept, i, state[n]);
                }
            }
        }
        sum = thread_group_sum(sum, args.row_threads);
        if (thread_group_rank() == 0 && end != 0) {
            const Row outputs = packed_from(TW_RESULT, (uint64_t(at.i3) * tokens + token) * per_token);
            set(outputs, channel % per_token, start == 0 ? sum : sum + get(outputs, channel % per_token));
        }
    }
}

FN void main() {
    const uint wanted = thread_group_index(workgroup_index()), channel = min(wanted, row_count() - 1);
    const uint id = get_index(row_at(IDS, 0, 0, 0), place_in_shape(channel).i3, extent(STATES, 3));
    const uint end = wanted == channel && id != NOTHING ? args.shape[0] : 0u;
    for (uint start = 0; start < args.shape[0]; start += args.row_threads * TW_ITEMS_PER_THREAD) {
        scan(channel, id, start + thread_group_rank(), end);
    }
}
