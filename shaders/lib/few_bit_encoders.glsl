// Writes a block of a format that no KV cache has, as backends/cpu/encoders.c does. `row` starts at the block's values.

FN float largest_in(Row row, uint first, uint count) {
    float largest = 0.0f;
    ROLLED for (uint i = first; i < first + count; i++) {
        largest = max(largest, abs(get(row, i)));
    }
    return largest;
}

// The first of the nearest.
FN uint e2m1_of(float value, float scale) {
    uint best = 0;
    float least = abs(value);
    ROLLED for (uint i = 1; i < 16; i++) {
        const float apart = abs(signed_byte(looked_up(i, twice_e2m1_levels()), 0u) * scale - value);
        best = apart < least ? i : best;
        least = min(apart, least);
    }
    return best;
}

FN void encode_fp4(Row row, uint64_t at, bool is_mxfp4) {
    const uint count = is_mxfp4 ? 32u : 16u, groups = is_mxfp4 ? 1u : 4u;
    ROLLED for (uint group = 0; group < groups; group++) {
        const float largest = largest_in(row, group * count, count);
        const uint bits = is_mxfp4 ? uint(max(int(floatBitsToUint(largest) >> 23) - 2, 0))
                                   : e4m3_bits(uintBitsToFloat(floatBitsToUint(min(largest / 6.0f, 448.0f)) + 1));
        const float scale = is_mxfp4 ? power_of_two_scale(bits) : nvfp4_scale(bits);
        store1(at + group, bits);
        ROLLED for (uint i = 0; i < count / 2; i++) {
            const uint first = group * count + i;
            store1(at + groups + group * 8 + i,
                   e2m1_of(get(row, first), scale) | e2m1_of(get(row, first + count / 2), scale) << 4);
        }
    }
}

FN void encode_q1_0(Row row, uint64_t at) {
    float total = 0.0f;
    uint bits = 0;
    ROLLED for (uint i = 0; i < 128; i++) {
        total += abs(get(row, i));
        bits = bits >> 1 | (get(row, i) >= 0.0f ? 0x80u : 0u);
        store1(at + 2 + i / 8, bits);
    }
    store2(at, half_bits(total / 128.0f));
}

// A byte takes its digits from values that lie `apart` from each other.
FN void encode_trits(Row row, uint type, uint64_t at) {
    const bool is_q2 = type == TW_TYPE_Q2_0, is_base_3 = type == TW_TYPE_TQ1_0;
    const uint bytes = is_q2 ? 16u : is_base_3 ? 52u : 64u;
    const float largest = largest_in(row, 0u, is_q2 ? 64u : 256u), factor = inverse_or_zero(largest);
    ROLLED for (uint i = 0; i < bytes; i++) {
        const uint apart = is_q2 ? 1u : !is_base_3 || i < 32 ? 32u : i < 48 ? 16u : 4u;
        const uint first = is_q2 ? 4 * i : i < 32 ? i : !is_base_3 ? 96 + i : i < 48 ? 128 + i : 192 + i;
        uint number = 0;
        ROLLED for (uint digit = 0; digit < (is_base_3 ? 5u : 4u); digit++) {
            const float value = is_base_3 && i >= 48 && digit == 4 ? -1.0f : get(row, first + digit * apart) * factor;
            const uint trit = value >= 0.5f ? 2u : value > -0.5f ? 1u : 0u;
            number = is_base_3 ? 3 * number + trit : number | trit << (2 * digit);
        }
        store1(at + (is_q2 ? 2u : 0u) + i, is_base_3 ? (number * 256 + 242) / 243 : number);
    }
    store2(at + (is_q2 ? 0u : bytes), half_bits(largest));
}
