// What SOFT_MAX and attention add to a score: a mask, which ALiBi tilts for each head.

// Heads up to a power of two take slopes in a geometric series, and the others those halfway between.
FN float alibi_slope(uint head) {
    const float max_bias = float_param(1);
    if (!(max_bias > 0.0f)) {
        return 1.0f;
    }
    const uint regular = 1u << findMSB(extent(1, 2));
    const float steps = head < regular ? float(head + 1) : float(head - regular) + 0.5f;
    return exp2(-max_bias * steps / float(regular));
}

// A head's sink is one more score, which takes its share of the weight and has no value.
FN float sink_of(uint slot, uint head) {
    return has(slot) ? max(get(row_at(slot, 0, 0, 0), head), -LARGEST) : -LARGEST;
}

FN bool is_hidden(float mask) {
    return floatBitsToUint(mask) == MINUS_INFINITY_BITS;
}
