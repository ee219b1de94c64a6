// Neighbouring elements of a row of any type, as floats. Those at or past `end` are zeros, and are not read.

struct Eight {
    vec4 low, high;
};

struct Sixteen {
    Eight first, second;
};

FN Eight make_eight(vec4 low, vec4 high) {
    Eight values;
    values.low = low;
    values.high = high;
    return values;
}

FN Eight eight_zeros() {
    return make_eight(vec4(0.0f), vec4(0.0f));
}

FN float dot_eight(Eight a, Eight b) {
    return dot(a.low, b.low) + dot(a.high, b.high);
}

FN vec4 four_levels(uint bytes) {
    return vec4(signed_byte(bytes, 0u), signed_byte(bytes, 1u), signed_byte(bytes, 2u), signed_byte(bytes, 3u));
}

FN Eight quarter_of(Group group, uint quarter) {
    const uvec4 levels = quarter < 2 ? group.first : group.second;
    const float scale = quarter < 2 ? group.scale.x : group.scale.y;
    const vec4 offset = vec4(quarter < 2 ? group.offset.x : group.offset.y);
    const bool is_early = quarter % 2 == 0;
    return make_eight(four_levels(is_early ? levels.x : levels.z) * scale + offset,
                      four_levels(is_early ? levels.y : levels.w) * scale + offset);
}

FN vec4 four_floats(uvec4 bits) {
    return vec4(uintBitsToFloat(bits.x), uintBitsToFloat(bits.y), uintBitsToFloat(bits.z), uintBitsToFloat(bits.w));
}

FN vec4 four_halves(uint type, uint first, uint second) {
    if (type == TW_TYPE_BF16) {
        return four_floats(uvec4(first << 16, first & 0xffff0000u, second << 16, second & 0xffff0000u));
    }
    const vec2 a = unpackHalf2x16(first), b = unpackHalf2x16(second);
    return vec4(a.x, a.y, b.x, b.y);
}

FN vec4 four_e4m3(uint bytes) {
    return vec4(e4m3_value(bytes), e4m3_value(bytes >> 8), e4m3_value(bytes >> 16), e4m3_value(bytes >> 24));
}

// A packed F32 operand as one long row, from that element on.
FN Row packed_from(uint operand, uint64_t element) {
    Row row = row_at(operand, 0, 0, 0);
    row.address += 4 * element;
    row.stride = 4;
    return row;
}

FN float get_before(Row row, uint i, uint end) {
    return i < end ? get(row, i) : 0.0f;
}

// Models seldom come here, so it is a loop: a kernel has many places that load, and each would hold eight loads.
FN Eight eight_one_by_one(Row row, uint start, uint end) {
    Eight values = eight_zeros();
    ROLLED for (uint i = start; i < start + 8; i++) {
        values = make_eight(vec4(values.low.y, values.low.z, values.low.w, values.high.x),
                            vec4(values.high.y, values.high.z, values.high.w, get_before(row, i, end)));
    }
    return values;
}

// For floats. `start` is a multiple of 8, and so is `end` if the row is wide.
FN Eight eight_floats(Row row, uint start, uint end) {
    if (!row.is_wide) {
        return eight_one_by_one(row, start, end);
    }
    if (start >= end) {
        return eight_zeros();
    }
    if (row.type == TW_TYPE_F32) {
        const uint64_t at = row.address + uint64_t(start) * 4;
        return make_eight(four_floats(load16(at)), four_floats(load16(at + 16)));
    }
#if TW_TYPES == TW_ALL_TYPES
    if (row.type == TW_TYPE_F8_E4M3) {
        const uint64_t bytes = load8(row.address + start);
        return make_eight(four_e4m3(uint(bytes)), four_e4m3(uint(bytes >> 32)));
    }
#endif
    const uvec4 bits = load16(row.address + uint64_t(start) * 2);
    return make_eight(four_halves(row.type, bits.x, bits.y), four_halves(row.type, bits.z, bits.w));
}

// For the types that a cache can have: floats, and small blocks.
FN Eight load_eight(Row row, uint start, uint end) {
    if (is_float(row.type)) {
        return eight_floats(row, start, end);
    }
    return start < end ? quarter_of(decode_small_block(row, block_at(row, start / 32)), start / 8 % 4) : eight_zeros();
}

// `start` is a multiple of 16, and the group of 32 that holds it starts before `end`.
FN Sixteen load_sixteen(Row row, uint start, uint end) {
    Sixteen values;
    if (is_float(row.type)) {
        values.first = eight_floats(row, start, end);
        values.second = eight_floats(row, start + 8, end);
    } else {
        const Group group = decode_group(row, start / 32);
        values.first = quarter_of(group, start / 8 & 2);
        values.second = quarter_of(group, (start / 8 & 2) + 1);
    }
    return values;
}

FN float get_any(Row row, uint i) {
    if (!is_quantized(row.type)) {
        return get(row, i);
    }
    const Eight values = quarter_of(decode_group(row, i / 32), i / 8 % 4);
    const vec4 four = i % 8 < 4 ? values.low : values.high;
    return i % 4 < 2 ? (i % 2 == 0 ? four.x : four.y) : (i % 2 == 0 ? four.z : four.w);
}
