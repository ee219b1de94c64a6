// A thread group is some consecutive threads of a workgroup; their number is a power of two. Within a subgroup it adds
// up by shuffles, and beyond that through shared memory. So every thread of the workgroup must take part, even one that
// has no work.

CONSTANT uint FEWEST_LANES = 4;

SHARED(float, subgroup_results, TW_WIDE_THREADS / FEWEST_LANES);

FN float join(float a, float b, bool takes_larger) {
    return takes_larger ? max(a, b) : a + b;
}

FN float thread_group_reduce(float value, uint size, bool takes_larger) {
    UNROLL for (uint apart = 1; apart < LANES; apart *= 2) {
        if (apart < size) {
            value = join(value, from_lane_xor(value, apart), takes_larger);
        }
    }
    if (size <= LANES) {
        return value;
    }
    barrier();
    if (thread_index() % LANES == 0) {
        subgroup_results[thread_index() / LANES] = value;
    }
    barrier();
    const uint first = (thread_index() & ~(size - 1)) / LANES;
    value = subgroup_results[first];
    for (uint other = 1; other < size / LANES; other++) {
        value = join(value, subgroup_results[first + other], takes_larger);
    }
    return value;
}

FN float thread_group_sum(float value, uint size) {
    return thread_group_reduce(value, size, false);
}

FN float thread_group_max(float value, uint size) {
    return thread_group_reduce(value, size, true);
}

// These two are for thread groups of the size in the arguments.
FN uint thread_group_rank() {
    return thread_index() & (args.row_threads - 1);
}

FN uint thread_group_index(uint workgroup) {
    return workgroup * (THREADS / args.row_threads) + thread_index() / args.row_threads;
}
