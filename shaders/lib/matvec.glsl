// A matmul with up to VARIANT rows of inputs, which is as fast as the weights can be read. A thread group takes two
// rows of weights, so that each input that it loads serves both: two neighbours, or a gate and its value. The including
// file defines `add_products`.

FN void finish(Place at, uint first_output, vec2 totals) {
    if (has(TW_MATMUL_GATES)) {
        set(row_of(TW_RESULT, at), first_output, gated(totals.y, totals.x));
        return;
    }
    emit(at, first_output, totals.x);
    if (first_output + 1 < args.shape[0]) {
        emit(at, first_output + 1, totals.y);
    }
}

FN void main() {
    const uint per_thread_group = has(TW_MATMUL_GATES) ? 1u : 2u, last = args.shape[0] - 1;
    const uint bands = parts_of(args.shape[0], THREADS / args.row_threads * per_thread_group);
    const uint first_output = thread_group_index(workgroup_index() % bands) * per_thread_group;
    Place at = nth_place(workgroup_index() / bands, parts_of(args.shape[1], VARIANT), args.shape[2]);
    at.i1 *= VARIANT;

    uint expert = 0;
    if (has(TW_MATMUL_IDS)) {
        expert = get_expert(row_at(TW_MATMUL_IDS, at.i2, 0, 0), at.i1, extent(TW_MATMUL_WEIGHTS, 2));
    }
    const Row matrix = weights_for(TW_MATMUL_WEIGHTS, at, expert);
    const Row first = rows_further(matrix, TW_MATMUL_WEIGHTS, min(first_output, last));
    Row second = rows_further(matrix, TW_MATMUL_WEIGHTS, min(first_output + 1, last));
    if (has(TW_MATMUL_GATES)) { // which have the form and the strides of the weights
        second.address =
            first.address + (args.operands[TW_MATMUL_GATES].address - args.operands[TW_MATMUL_WEIGHTS].address);
    }

    UNROLL for (uint n = 0; n < VARIANT; n++) {
        sums[n] = vec2(0.0f);
    }
    const uint count = min(VARIANT, args.shape[1] - at.i1);
    if (expert != NOTHING) {
        add_products(first, second, inputs_for(at), count);
    }

    // A thread group has at least VARIANT threads, so each row of the result is finished by one of its own.
    vec2 mine = vec2(0.0f);
    UNROLL for (uint n = 0; n < VARIANT; n++) {
        const vec2 total =
            vec2(thread_group_sum(sums[n].x, args.row_threads), thread_group_sum(sums[n].y, args.row_threads));
        mine = n == thread_group_rank() ? total : mine;
    }
    if (thread_group_rank() < count && first_output <= last) {
        finish(place(at.i1 + thread_group_rank(), at.i2, at.i3), first_output, mine);
    }
}
