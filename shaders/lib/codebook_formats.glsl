// The IQ1, IQ2 and IQ3 formats, whose levels come from the codebooks. Each function decodes group `index` of a block.

// Eight levels, from an entry's fields of 2 bits or from two entries' fields of 4.
FN uvec2 eight_ranks(uint codebook, uint code) {
    const uint entry = codebook_entry(codebook + code);
    return uvec2(spread_pairs(entry & 255), spread_pairs(entry >> 8));
}

FN uint four_ranks(uint codebook, uint code) {
    const uint entry = codebook_entry(codebook + code), halves = (entry | entry << 8) & 0x00ff00ffu;
    return (halves | halves << 4) & NIBBLES;
}

// The eighth sign makes the number of negative ones even.
FN uint eight_signs(uint seven) {
    return (seven & 127) | (uint(bitCount(seven & 127)) & 1) << 7;
}

// No magnitude is zero, so the addition carries nothing into the next byte.
FN uint signed_levels(uvec2 magnitudes, uint ranks, uint signs) {
    const uint negative = spread_bits(signs);
    return (pick_bytes(magnitudes.x, magnitudes.y, ranks) ^ negative * 255) + negative;
}

// Moves the levels down by eight, and puts these after them.
FN Group with_eight(Group group, uint early, uint late) {
    group.first = uvec4(group.first.z, group.first.w, group.second.x, group.second.y);
    group.second = uvec4(group.second.z, group.second.w, early, late);
    return group;
}

FN Group with_signed_eight(Group group, uvec2 magnitudes, uvec2 ranks, uint signs) {
    return with_eight(group, signed_levels(magnitudes, ranks.x, signs), signed_levels(magnitudes, ranks.y, signs >> 4));
}

// For factors that stand for the odd numbers.
FN Group oddly_scaled(float scale, uint first, uint second) {
    return scaled_by(vec2(float(2 * first + 1), float(2 * second + 1)) * scale, vec2(0.0f));
}

FN Group decode_iq2(uint type, uint64_t at, uint index) {
    const bool is_xxs = type == TW_TYPE_IQ2_XXS, is_xs = type == TW_TYPE_IQ2_XS, is_s = type == TW_TYPE_IQ2_S;
    const uint first = two_halves_at(at + 2 + (is_s ? 4u : 8u) * index);
    const uint second = two_halves_at(at + (is_s ? 34 + 4 * index : 6 + 8 * index));
    const uint factors = is_xxs ? (second >> 28) * 17 : load1(at + (is_s ? 74u : 66u) + index);
    const uint high = is_s ? load1(at + 66 + index) : 0u;
    const uint codebook = is_xxs ? TW_CODEBOOK_IQ2_XXS : is_xs ? TW_CODEBOOK_IQ2_XS : TW_CODEBOOK_IQ2_S;
    Group group = oddly_scaled(half_at(at) * 0.125f, factors & 15, factors >> 4);
    UNROLL for (uint n = 0; n < 4; n++) {
        const uint both = (n < 2 ? first : second) >> (n % 2 * 16);
        const uint code = is_xs ? both & 511 : (first >> (8 * n) & 255) | (high >> (2 * n) & 3) << 8;
        const uint signs = is_s ? second >> (8 * n) : eight_signs(is_xs ? both >> 9 : second >> (7 * n));
        group = with_signed_eight(group, uvec2(0x002b1908u, 0u), eight_ranks(codebook, code), signs);
    }
    return group;
}

FN Group decode_iq3(uint type, uint64_t at, uint index) {
    const bool is_s = type == TW_TYPE_IQ3_S;
    const uint all_signs = two_halves_at(at + (is_s ? 74u : 66u) + 4 * index), high = is_s ? load1(at + 66 + index) : 0u;
    const uint factor = is_s ? load1(at + 106 + index / 2) >> (index % 2 * 4) & 15 : all_signs >> 28;
    const uint codebook = is_s ? TW_CODEBOOK_IQ3_S : TW_CODEBOOK_IQ3_XXS;
    const uvec2 magnitudes = is_s ? uvec2(0x07050301u, 0x0f0d0b09u) : uvec2(0x1c140c04u, 0x3e342c24u);
    Group group = oddly_scaled(half_at(at) * (is_s ? 1.0f : 0.25f), factor, factor);
    UNROLL for (uint n = 0; n < 4; n++) {
        const uint codes = load2(at + 2 + 8 * index + 2 * n), tops = high >> (2 * n);
        const uvec2 ranks = uvec2(four_ranks(codebook, (codes & 255) | (tops & 1) << 8),
                                  four_ranks(codebook, codes >> 8 | (tops & 2) << 7));
        group = with_signed_eight(group, magnitudes, ranks,
                                  is_s ? all_signs >> (8 * n) : eight_signs(all_signs >> (7 * n)));
    }
    return group;
}

// A weight is -1, 0 or 1, and an eighth more or less. So in eighths it is 8 * rank - 9, or 2 more than that.
FN Group decode_iq1(uint type, uint64_t at, uint index) {
    const bool is_m = type == TW_TYPE_IQ1_M;
    const uint codes = two_halves_at(at + (is_m ? 0u : 2u) + 4 * index), high = load2(at + (is_m ? 32u : 34u) + 2 * index);
    Group group;
    if (is_m) {
        const uint early = two_halves_at(at + 48), late = two_halves_at(at + 52);
        const uint scale = (early >> 12 & 15) | (early >> 24 & 0xf0) | (late >> 4 & 0xf00) | (late >> 16 & 0xf000);
        const uint factors = (index < 4 ? early : late) >> (index / 2 % 2 * 16 + index % 2 * 6);
        group = oddly_scaled(half_value(scale) * 0.125f, factors & 7, factors >> 3 & 7);
    } else {
        group = oddly_scaled(half_at(at) * 0.125f, high >> 12 & 7, high >> 12 & 7);
    }
    group.offset = group.scale * -9.0f;
    UNROLL for (uint n = 0; n < 4; n++) {
        const uint top = high >> ((is_m ? 4u : 3u) * n), more = (is_m ? top & 8 : high >> 15) != 0 ? 0u : 2 * BITS;
        const uvec2 ranks = eight_ranks(TW_CODEBOOK_IQ1, (codes >> (8 * n) & 255) | (top & 7) << 8);
        group = with_eight(group, ranks.x << 3 | more, ranks.y << 3 | more);
    }
    return group;
}
