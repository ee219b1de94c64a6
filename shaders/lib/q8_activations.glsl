// Matmuls in integers, whose inputs are Q8 activations: floats rounded to 8 bits. A row of TW_FORM_Q8_ACTIVATIONS holds
// a signed byte for each element, and then 8 bytes for each 32 of them: their scale, and the sums of the first and the
// second 16 bytes, of 16 bits each.

struct Summary {
    float scale;
    int first_sum, second_sum;
};

FN uint64_t summary_address(Row row, uint elements, uint group) {
    return row.address + elements + 8 * group;
}

FN Summary summary_of(Row row, uint elements, uint group) {
    const uint64_t bits = load8(summary_address(row, elements, group));
    Summary summary;
    summary.scale = uintBitsToFloat(uint(bits));
    summary.first_sum = int(uint(bits >> 32) << 16) >> 16;
    summary.second_sum = int(uint(bits >> 32)) >> 16;
    return summary;
}

FN int add_dot(int sum, uvec4 a, uvec4 b) {
    return add_byte_dot(add_byte_dot(add_byte_dot(add_byte_dot(sum, a.x, b.x), a.y, b.y), a.z, b.z), a.w, b.w);
}

FN bool has_offsets(uint type) {
    return type != TW_TYPE_Q8_0 && type != TW_TYPE_IQ4_NL && type != TW_TYPE_IQ4_XS && type != TW_TYPE_MXFP4;
}

// A group of inputs has one scale, and the scaled sums of its halves in place of offsets.
FN Group input_group(Row row, uint elements, uint group) {
    const Summary summary = summary_of(row, elements, group);
    return make_group(load16(row.address + 32 * group), load16(row.address + 32 * group + 16), vec2(summary.scale),
                      vec2(float(summary.first_sum), float(summary.second_sum)) * summary.scale);
}

FN float add_group_product(float sum, uint type, Group weights, Group inputs) {
    const int first = add_dot(0, weights.first, inputs.first);
    if (has_two_scales(type)) {
        const int second = add_dot(0, weights.second, inputs.second);
        sum += inputs.scale.x * (weights.scale.x * float(first) + weights.scale.y * float(second));
        return sum + weights.offset.x * inputs.offset.x + weights.offset.y * inputs.offset.y;
    }
    sum += inputs.scale.x * weights.scale.x * float(add_dot(first, weights.second, inputs.second));
    return has_offsets(type) ? sum + weights.offset.x * (inputs.offset.x + inputs.offset.y) : sum;
}
