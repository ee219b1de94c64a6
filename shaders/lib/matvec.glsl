// A product with up to VARIANT rows of inputs, which is as fast as the weights can be read. A team takes two rows of
// weights, so that each input that it loads serves both: two neighbours, or a gate and its value. The including file
// defines `add_products`.

FN void finish(Place at, uint first_output, vec2 totals) {
    if (has(TW_PRODUCT_GATES)) {
        set(row_of(TW_RESULT, at), first_output, gated(totals.y, totals.x));
        return;
    }
    emit(at, first_output, totals.x);
    if (first_output + 1 < args.shape[0]) {
        emit(at, first_output + 1, totals.y);
    }
}

FN void main() {
    const uint per_team = has(TW_PRODUCT_GATES) ? 1u : 2u, last = args.shape[0] - 1;
    const uint bands = parts_of(args.shape[0], THREADS / args.team * per_team);
    const uint first_output = team_index(group_index() % bands) * per_team;
    Place at = nth_place(group_index() / bands, parts_of(args.shape[1], VARIANT), args.shape[2]);
    at.i1 *= VARIANT;

    uint expert = 0;
    if (has(TW_PRODUCT_IDS)) {
        expert = get_expert(row_at(TW_PRODUCT_IDS, at.i2, 0, 0), at.i1, extent(TW_PRODUCT_WEIGHTS, 2));
    }
    const Row matrix = weights_for(TW_PRODUCT_WEIGHTS, at, expert);
    const Row first = rows_further(matrix, TW_PRODUCT_WEIGHTS, min(first_output, last));
    Row second = rows_further(matrix, TW_PRODUCT_WEIGHTS, min(first_output + 1, last));
    if (has(TW_PRODUCT_GATES)) { // which have the form and the strides of the weights
        second.address =
            first.address + (args.operands[TW_PRODUCT_GATES].address - args.operands[TW_PRODUCT_WEIGHTS].address);
    }

    UNROLL for (uint n = 0; n < VARIANT; n++) {
        sums[n] = vec2(0.0f);
    }
    const uint count = min(VARIANT, args.shape[1] - at.i1);
    if (expert != NOTHING) {
        add_products(first, second, inputs_for(at), count);
    }

    // A team has at least VARIANT threads, so each row of the result is finished by one of its own.
    vec2 mine = vec2(0.0f);
    UNROLL for (uint n = 0; n < VARIANT; n++) {
        const vec2 total = vec2(team_sum(sums[n].x, args.team), team_sum(sums[n].y, args.team));
        mine = n == place_in_team() ? total : mine;
    }
    if (place_in_team() < count && first_output <= last) {
        finish(place(at.i1 + place_in_team(), at.i2, at.i3), first_output, mine);
    }
}
