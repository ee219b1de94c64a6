// A team is a run of threads whose size is a power of two. Within a subgroup it adds up by shuffles, and beyond that
// through shared memory. So every thread of the group must take part, even one that has no work.

CONSTANT uint FEWEST_LANES = 4;

SHARED(float, team_shares, TW_WIDE_THREADS / FEWEST_LANES);

FN float join(float a, float b, bool takes_larger) {
    return takes_larger ? max(a, b) : a + b;
}

FN float team_join(float value, uint size, bool takes_larger) {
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
        team_shares[thread_index() / LANES] = value;
    }
    barrier();
    const uint first = (thread_index() & ~(size - 1)) / LANES;
    value = team_shares[first];
    for (uint other = 1; other < size / LANES; other++) {
        value = join(value, team_shares[first + other], takes_larger);
    }
    return value;
}

FN float team_sum(float value, uint size) {
    return team_join(value, size, false);
}

FN float team_max(float value, uint size) {
    return team_join(value, size, true);
}

// These two are for teams of the size in the arguments.
FN uint place_in_team() {
    return thread_index() & (args.team - 1);
}

FN uint team_index(uint group) {
    return group * (THREADS / args.team) + thread_index() / args.team;
}
