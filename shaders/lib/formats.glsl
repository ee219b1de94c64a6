// How quantized formats are decoded. Their layouts are the structs of backends/cpu/blocks.h.

// 32 neighbouring elements as signed bytes. An element is its level * scale + offset, where `x` is for the first 16.
struct Group {
    uvec4 first, second;
    vec2 scale, offset;
};

CONSTANT uint NIBBLES = 0x0f0f0f0fu;
CONSTANT uint PAIRS = 0x03030303u;
CONSTANT uint BITS = 0x01010101u;

FN bool has_small_blocks(uint type) {
    return type == TW_TYPE_Q4_0 || type == TW_TYPE_Q4_1 || type == TW_TYPE_Q5_0 || type == TW_TYPE_Q5_1 ||
           type == TW_TYPE_Q8_0 || type == TW_TYPE_IQ4_NL || type == TW_TYPE_MXFP4;
}

FN bool has_two_scales(uint type) {
    return type == TW_TYPE_Q2_K || type == TW_TYPE_Q3_K || type == TW_TYPE_Q6_K || type == TW_TYPE_NVFP4 ||
           type == TW_TYPE_IQ1_M || type == TW_TYPE_IQ2_XS || type == TW_TYPE_IQ2_S;
}

// Sixteen bytes from anywhere, by two aligned loads. Each holds a byte that is wanted, so neither leaves the buffer.
FN uvec4 bytes_at(Row row, uint64_t address) {
    if (row.is_wide) {
        return load16(address);
    }
    const uint skipped = uint(address) & 15;
    const uvec4 a = load16(address - skipped), b = load16(address + ((16 - skipped) & 15));
    const bool by_two = (skipped & 8) != 0, by_one = (skipped & 4) != 0;
    const uvec4 near = by_two ? uvec4(a.z, a.w, b.x, b.y) : a;
    const uint fifth = by_two ? b.z : b.x, sixth = by_two ? b.w : b.y;
    const uvec4 words = by_one ? uvec4(near.y, near.z, near.w, fifth) : near;
    const uint last = by_one ? sixth : fifth, shift = (skipped & 3) * 8;
    return uvec4(funnel(words.x, words.y, shift), funnel(words.y, words.z, shift), funnel(words.z, words.w, shift),
                 funnel(words.w, last, shift));
}

FN uint two_halves_at(uint64_t address) {
    return load2(address) | load2(address + 2) << 16;
}

FN float half_at(uint64_t address) {
    return half_value(load2(address));
}

FN float signed_byte(uint bits, uint which) {
    return float(int(bits << (24 - 8 * which)) >> 24);
}

// Each of the lowest 16 bits, as bit 4 of a byte.
FN uvec4 fifth_bits(uint bits) {
    return (uvec4(bits, bits >> 4, bits >> 8, bits >> 12) & 15u) * 0x02040810u & 0x10101010u;
}

// Replaces each byte, which is below 16, with that byte of the table.
FN uint looked_up(uint levels, uvec4 table) {
    const uint upper = (levels >> 3 & BITS) * 0xffu, within = levels & 0x07070707u;
    return (pick_bytes(table.x, table.y, within) & ~upper) | (pick_bytes(table.z, table.w, within) & upper);
}

FN uvec4 all_looked_up(uvec4 levels, uvec4 table) {
    return uvec4(looked_up(levels.x, table), looked_up(levels.y, table), looked_up(levels.z, table),
                 looked_up(levels.w, table));
}

FN uvec4 iq4_levels() {
    return uvec4(0xbfad9881u, 0xf6eaddcfu, 0x26190d01u, 0x71594535u);
}

FN uvec4 twice_e2m1_levels() {
    return uvec4(0x03020100u, 0x0c080604u, 0xfdfeff00u, 0xf4f8fafcu);
}

FN Group make_group(uvec4 first, uvec4 second, vec2 scale, vec2 offset) {
    Group group;
    group.first = first;
    group.second = second;
    group.scale = scale;
    group.offset = offset;
    return group;
}

FN Group from_table(uvec4 low, uvec4 table, float scale) {
    return make_group(all_looked_up(low & NIBBLES, table), all_looked_up(low >> 4u & NIBBLES, table), vec2(scale),
                      vec2(0.0f));
}

FN float power_of_two_scale(uint exponent) {
    return uintBitsToFloat(exponent < 2 ? 0x00200000u << exponent : (exponent - 1) << 23);
}

// A scale, perhaps the least value, perhaps a fifth bit for each level, and the levels.
FN Group decode_small_block(Row row, uint64_t at) {
#if TW_TYPES == TW_PLAIN_TYPES
    return make_group(uvec4(0u), uvec4(0u), vec2(0.0f), vec2(0.0f));
#else
    const bool is_mxfp4 = row.type == TW_TYPE_MXFP4;
    const bool has_least = row.type == TW_TYPE_Q4_1 || row.type == TW_TYPE_Q5_1;
    const bool has_five_bits = row.type == TW_TYPE_Q5_0 || row.type == TW_TYPE_Q5_1;
    const uint64_t levels = at + (is_mxfp4 ? 1u : 2u) + (has_least ? 2u : 0u) + (has_five_bits ? 4u : 0u);
    const uvec4 low = bytes_at(row, levels);
    const float scale = is_mxfp4 ? power_of_two_scale(load1(at)) : half_at(at);
    if (row.type == TW_TYPE_Q8_0) {
        return make_group(low, bytes_at(row, levels + 16), vec2(scale), vec2(0.0f));
    }
    if (is_mxfp4 || row.type == TW_TYPE_IQ4_NL) {
        return from_table(low, is_mxfp4 ? twice_e2m1_levels() : iq4_levels(), scale);
    }
    const uint high = has_five_bits ? two_halves_at(levels - 4) : 0u;
    const float offset = has_least ? half_at(at + 2) : scale * (has_five_bits ? -16.0f : -8.0f);
    return make_group((low & NIBBLES) | fifth_bits(high), (low >> 4u & NIBBLES) | fifth_bits(high >> 16), vec2(scale),
                      vec2(offset));
#endif
}

// In large blocks, 32 neighbouring bytes hold one field of each element of a group. This adds it to the levels.
FN Group with_field(Group group, Row row, uint64_t at, uint shift, uint mask, uint place_value) {
    group.first = group.first | (bytes_at(row, at) >> shift & mask) << place_value;
    group.second = group.second | (bytes_at(row, at + 16) >> shift & mask) << place_value;
    return group;
}

FN Group scaled_by(vec2 scale, vec2 offset) {
    return make_group(uvec4(0u), uvec4(0u), scale, offset);
}

FN Group decode_q2_k(Row row, uint64_t at, uint index) {
    const uint factors = load2(at + 2 * index);
    const Group group = scaled_by(vec2(float(factors & 15), float(factors >> 8 & 15)) * half_at(at + 80),
                                  vec2(float(factors >> 4 & 15), float(factors >> 12)) * -half_at(at + 82));
    return with_field(group, row, at + 16 + index / 4 * 32, index % 4 * 2, PAIRS, 0u);
}

FN Group decode_q3_k(Row row, uint64_t at, uint index) {
    const uint low = load2(at + 96 + index % 4 * 2) >> (index / 4 * 4) & NIBBLES;
    const uint factors = low | (load2(at + 104 + index % 2 * 2) >> (index / 2 * 2) & PAIRS) << 4;
    const vec2 scale = vec2(float(factors & 63) - 32.0f, float(factors >> 8) - 32.0f) * half_at(at + 108);
    const Group group = with_field(scaled_by(scale, scale * -4.0f), row, at, index, BITS, 2u);
    return with_field(group, row, at + 32 + index / 4 * 32, index % 4 * 2, PAIRS, 0u);
}

// The scale and the offset of a group of Q4_K or Q5_K.
FN Group decode_k_header(uvec4 header, uint index) {
    const uint shift = index % 4 * 8;
    const uint factors = header.y >> shift, offsets = header.z >> shift, both = header.w >> shift;
    const uint factor = index < 4 ? factors & 63 : (both & 15) | (factors >> 2 & 48);
    const uint offset = index < 4 ? offsets & 63 : (both >> 4 & 15) | (offsets >> 2 & 48);
    const vec2 units = unpackHalf2x16(header.x);
    return scaled_by(vec2(units.x * float(factor)), vec2(-units.y * float(offset)));
}

FN Group decode_q4_k(Row row, uint64_t at, uint index) {
    const Group group = decode_k_header(bytes_at(row, at), index);
    return with_field(group, row, at + 16 + index / 2 * 32, index % 2 * 4, NIBBLES, 0u);
}

FN Group decode_q5_k(Row row, uint64_t at, uint index) {
    const Group group = with_field(decode_k_header(bytes_at(row, at), index), row, at + 16, index, BITS, 4u);
    return with_field(group, row, at + 48 + index / 2 * 32, index % 2 * 4, NIBBLES, 0u);
}

FN Group decode_q6_k(Row row, uint64_t at, uint index) {
    const uint factors = load2(at + 192 + 2 * index);
    const vec2 scale = vec2(signed_byte(factors, 0u), signed_byte(factors, 1u)) * half_at(at + 208);
    const Group group =
        with_field(scaled_by(scale, scale * -32.0f), row, at + 128 + index / 4 * 32, index % 4 * 2, PAIRS, 4u);
    return with_field(group, row, at + index / 4 * 64 + index % 2 * 32, index % 4 / 2 * 4, NIBBLES, 0u);
}

FN Group decode_iq4_xs(Row row, uint64_t at, uint index) {
    const uint factor = (load1(at + 4 + index / 2) >> (index % 2 * 4) & 15) | (load2(at + 2) >> (2 * index) & 3) << 4;
    return from_table(bytes_at(row, at + 8 + 16 * index), iq4_levels(), half_at(at) * (float(factor) - 32.0f));
}

// Each of the lowest four bits, or of the four pairs of bits in a byte, in a byte of its own.
FN uint spread_bits(uint bits) {
    return (bits & 15) * 0x00204081u & BITS;
}

FN uint spread_pairs(uint bits) {
    const uint halves = bits | bits << 12;
    return (halves | halves << 6) & PAIRS;
}

FN uvec4 all_pairs(uint bits) {
    return uvec4(spread_pairs(bits & 255), spread_pairs(bits >> 8 & 255), spread_pairs(bits >> 16 & 255),
                 spread_pairs(bits >> 24));
}

FN Group decode_q1_0(uint64_t at, uint index) {
    const uint bits = two_halves_at(at + 2 + 4 * index);
    return make_group(fifth_bits(bits) >> 3u, fifth_bits(bits >> 16) >> 3u, vec2(half_at(at)), vec2(-half_at(at)));
}

FN Group decode_q2_0(uint64_t at, uint index) {
    return make_group(all_pairs(two_halves_at(at + 2 + 8 * index)), all_pairs(two_halves_at(at + 6 + 8 * index)),
                      vec2(half_at(at)), vec2(-half_at(at)));
}

// The digit of base 3 that each byte has on top, once it is multiplied by that power of 3.
FN uint trits_of(uint bytes, uint power) {
    const uint shifter = power == 0 ? 1u : power == 1 ? 3u : power == 2 ? 9u : power == 3 ? 27u : 81u;
    const uint even = (bytes & 0x00ff00ffu) * shifter & 0x00ff00ffu;
    const uint odd = (bytes >> 8 & 0x00ff00ffu) * shifter & 0x00ff00ffu;
    return (even * 3 >> 8 & 0x00030003u) | (odd * 3 & 0x03000300u);
}

FN uvec4 sixteen_trits(Row row, uint64_t at, uint sixteenth) {
    if (sixteenth == 15) {
        const uint last = two_halves_at(at + 48);
        return uvec4(trits_of(last, 0u), trits_of(last, 1u), trits_of(last, 2u), trits_of(last, 3u));
    }
    const uvec4 bytes = bytes_at(row, at + (sixteenth < 10 ? sixteenth % 2 * 16 : 32u));
    const uint power = sixteenth < 10 ? sixteenth / 2 : sixteenth - 10;
    return uvec4(trits_of(bytes.x, power), trits_of(bytes.y, power), trits_of(bytes.z, power), trits_of(bytes.w, power));
}

FN Group decode_tq1_0(Row row, uint64_t at, uint index) {
    return make_group(sixteen_trits(row, at, 2 * index), sixteen_trits(row, at, 2 * index + 1), vec2(half_at(at + 52)),
                      vec2(-half_at(at + 52)));
}

FN Group decode_tq2_0(Row row, uint64_t at, uint index) {
    const Group group = scaled_by(vec2(half_at(at + 64)), vec2(-half_at(at + 64)));
    return with_field(group, row, at + index / 4 * 32, index % 4 * 2, PAIRS, 0u);
}

FN float nvfp4_scale(uint bits) {
    return (bits & 255) == 127 ? 0.0f : e4m3_value(bits & 127) * 0.5f;
}

FN Group decode_nvfp4(Row row, uint64_t at, uint index) {
    const uint scales = load2(at + 2 * index);
    const Group mixed = from_table(bytes_at(row, at + 4 + 16 * index), twice_e2m1_levels(), 0.0f);
    return make_group(uvec4(mixed.first.x, mixed.first.y, mixed.second.x, mixed.second.y),
                      uvec4(mixed.first.z, mixed.first.w, mixed.second.z, mixed.second.w),
                      vec2(nvfp4_scale(scales), nvfp4_scale(scales >> 8)), vec2(0.0f));
}

#include "shaders/lib/codebook_formats.glsl"

// The elements from 32 * `index` on.
FN Group decode_group(Row row, uint index) {
#if TW_TYPES == TW_PLAIN_TYPES
    return decode_small_block(row, row.address);
#else
    if (has_small_blocks(row.type)) {
        return decode_small_block(row, block_at(row, index));
    }
    const uint64_t at = block_at(row, index / 8);
    switch (row.type) {
    case TW_TYPE_Q2_K:
        return decode_q2_k(row, at, index % 8);
    case TW_TYPE_Q3_K:
        return decode_q3_k(row, at, index % 8);
    case TW_TYPE_Q4_K:
        return decode_q4_k(row, at, index % 8);
    case TW_TYPE_Q5_K:
        return decode_q5_k(row, at, index % 8);
    case TW_TYPE_Q6_K:
        return decode_q6_k(row, at, index % 8);
#if TW_TYPES == TW_ALL_TYPES
    case TW_TYPE_Q1_0:
        return decode_q1_0(block_at(row, index / 4), index % 4);
    case TW_TYPE_Q2_0:
        return decode_q2_0(block_at(row, index / 2), index % 2);
    case TW_TYPE_NVFP4:
        return decode_nvfp4(row, block_at(row, index / 2), index % 2);
    case TW_TYPE_TQ1_0:
        return decode_tq1_0(row, at, index % 8);
    case TW_TYPE_TQ2_0:
        return decode_tq2_0(row, at, index % 8);
    case TW_TYPE_IQ1_S:
    case TW_TYPE_IQ1_M:
        return decode_iq1(row.type, at, index % 8);
    case TW_TYPE_IQ2_XXS:
    case TW_TYPE_IQ2_XS:
    case TW_TYPE_IQ2_S:
        return decode_iq2(row.type, at, index % 8);
    case TW_TYPE_IQ3_XXS:
    case TW_TYPE_IQ3_S:
        return decode_iq3(row.type, at, index % 8);
#endif
    default:
        return decode_iq4_xs(row, at, index % 8);
    }
#endif
}
