// Writes a block of 32. A format leaves the choice of scale open; these choose as backends/cpu/encoders.c does.

struct Block {
    float values[32];
};

// The first value of the largest magnitude.
FN float extreme(Block block) {
    float found = 0.0f;
    UNROLL for (uint i = 0; i < 32; i++) {
        found = abs(block.values[i]) > abs(found) ? block.values[i] : found;
    }
    return found;
}

FN float inverse_or_zero(float scale) {
    return scale != 0.0f ? 1.0f / scale : 0.0f;
}

FN void encode_q8_0(Block block, uint64_t at) {
    const float largest = abs(extreme(block)), factor = largest != 0.0f ? 127.0f / largest : 0.0f;
    store2(at, half_bits(largest / 127.0f));
    UNROLL for (uint i = 0; i < 32; i += 2) {
        const int first = int(clamp(roundEven(block.values[i] * factor), -127.0f, 127.0f));
        const int second = int(clamp(roundEven(block.values[i + 1] * factor), -127.0f, 127.0f));
        store2(at + 2 + i, uint(first & 255) | uint(second & 255) << 8);
    }
}

// Here the values are levels.
FN void store_nibbles(Block levels, uint64_t at) {
    UNROLL for (uint i = 0; i < 16; i += 2) {
        store2(at + i, (uint(levels.values[i]) & 15) | (uint(levels.values[i + 16]) & 15) << 4 |
                           (uint(levels.values[i + 1]) & 15) << 8 | (uint(levels.values[i + 17]) & 15) << 12);
    }
}

FN void encode_linear(Block block, uint64_t at, bool has_five_bits, bool has_least) {
    const float top = has_five_bits ? 31.0f : 15.0f, zero = has_least ? 0.0f : (top + 1.0f) / 2.0f;
    float least = block.values[0], most = block.values[0];
    UNROLL for (uint i = 1; i < 32; i++) {
        least = min(least, block.values[i]);
        most = max(most, block.values[i]);
    }
    const float scale = has_least ? (most - least) / top : extreme(block) / -zero, factor = inverse_or_zero(scale);
    store2(at, half_bits(scale));
    at += 2;
    if (has_least) {
        store2(at, half_bits(least));
        at += 2;
    }
    uint high = 0;
    UNROLL for (uint i = 0; i < 32; i++) {
        block.values[i] = clamp((block.values[i] - (has_least ? least : 0.0f)) * factor + (zero + 0.5f), 0.0f, top);
        high |= uint(block.values[i]) >> 4 << i;
    }
    if (has_five_bits) {
        store2(at, high & 0xffff);
        store2(at + 2, high >> 16);
        at += 4;
    }
    store_nibbles(block, at);
}

FN float iq4_level(uint index) {
    return signed_byte(looked_up(index, iq4_levels()), 0u);
}

FN void encode_iq4_nl(Block block, uint64_t at) {
    const float factor = inverse_or_zero(extreme(block) / iq4_level(0u));
    float along = 0.0f, norm = 0.0f;
    UNROLL for (uint i = 0; i < 32; i++) {
        const float value = block.values[i];
        uint level = 0;
        UNROLL for (uint below = 0; below < 15; below++) {
            level += 2.0f * (value * factor) >= iq4_level(below) + iq4_level(below + 1) ? 1u : 0u;
        }
        const float weighted = value * value * iq4_level(level);
        along += weighted * value;
        norm += weighted * iq4_level(level);
        block.values[i] = float(level);
    }
    store2(at, half_bits(norm > 0.0f ? along / norm : 0.0f));
    store_nibbles(block, at + 2);
}

FN void encode(Block block, uint type, uint64_t at) {
    if (type == TW_TYPE_Q8_0) {
        encode_q8_0(block, at);
    } else if (type == TW_TYPE_IQ4_NL) {
        encode_iq4_nl(block, at);
    } else {
        encode_linear(block, at, type == TW_TYPE_Q5_0 || type == TW_TYPE_Q5_1,
                      type == TW_TYPE_Q4_1 || type == TW_TYPE_Q5_1);
    }
}
