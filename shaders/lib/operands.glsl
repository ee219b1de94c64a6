// Rows of operands, and their elements as floats whatever the stride. Quantized rows are read in formats.glsl.

struct Place {
    uint i1, i2, i3;
};

struct Row {
    uint64_t address;
    uint64_t stride; // from one block to the next
    uint type;
    bool is_wide;
};

FN uint type_of(uint slot) {
    return form_of(slot) & ~TW_FORM_WIDE;
}

FN bool has(uint slot) {
    return form_of(slot) != TW_FORM_ABSENT;
}

FN uint extent(uint slot, uint dim) {
    return args.operands[slot].ne[dim];
}

FN float float_param(uint index) {
    return uintBitsToFloat(args.params[index]);
}

FN int int_param(uint index) {
    return int(args.params[index]);
}

FN float float_extra(uint index) {
    return uintBitsToFloat(args.extras[index]);
}

FN Place place(uint i1, uint i2, uint i3) {
    Place at;
    at.i1 = i1;
    at.i2 = i2;
    at.i3 = i3;
    return at;
}

FN Place nth_place(uint row, uint ne1, uint ne2) {
    return place(row % ne1, row / ne1 % ne2, row / ne1 / ne2);
}

FN Row row_at(uint slot, uint i1, uint i2, uint i3) {
    Row row;
    row.address = args.operands[slot].address + i1 * args.operands[slot].nb[1] + i2 * args.operands[slot].nb[2] +
                  i3 * args.operands[slot].nb[3];
    row.stride = args.operands[slot].nb[0];
    row.type = type_of(slot);
    row.is_wide = (form_of(slot) & TW_FORM_WIDE) != 0;
    return row;
}

FN Row row_of(uint slot, Place at) {
    return row_at(slot, at.i1, at.i2, at.i3);
}

// Dividing is slow, and seldom needed.
FN uint wrapped(uint i, uint size) {
    return i < size ? i : size == 1 ? 0u : i % size;
}

// The row at that place if copies of the operand lay side by side without end.
FN Row tiled_row(uint slot, Place at) {
    return row_at(slot, wrapped(at.i1, extent(slot, 1)), wrapped(at.i2, extent(slot, 2)),
                  wrapped(at.i3, extent(slot, 3)));
}

// A row of an operand whose every matrix serves a span of neighbouring matrices of `users`.
FN Row shared_row(uint slot, uint i1, uint users, Place at) {
    return row_at(slot, i1, at.i2 / (extent(users, 2) / extent(slot, 2)), at.i3 / (extent(users, 3) / extent(slot, 3)));
}

FN Row rows_further(Row row, uint slot, uint count) {
    row.address += count * args.operands[slot].nb[1];
    return row;
}

FN uint64_t block_at(Row row, uint block) {
    return row.address + block * row.stride;
}

FN bool is_float(uint type) {
    return type == TW_TYPE_F32 || type == TW_TYPE_F16 || type == TW_TYPE_BF16 || type == TW_TYPE_F8_E4M3;
}

FN bool is_quantized(uint type) {
    return !is_float(type) && type != TW_TYPE_I32 && type != TW_TYPE_I64;
}

// These two are for floats and I32.
FN float get(Row row, uint i) {
    const uint64_t at = block_at(row, i);
    if (row.type == TW_TYPE_F16 || row.type == TW_TYPE_BF16) {
        const uint bits = load2(at);
        return row.type == TW_TYPE_F16 ? half_value(bits) : uintBitsToFloat(bits << 16);
    }
#if TW_TYPES == TW_ALL_TYPES
    if (row.type == TW_TYPE_F8_E4M3) {
        return e4m3_value(load1(at));
    }
#endif
    const uint bits = load4(at);
    return row.type == TW_TYPE_I32 ? float(int(bits)) : uintBitsToFloat(bits);
}

FN void set(Row row, uint i, float value) {
    const uint64_t at = block_at(row, i);
    if (row.type == TW_TYPE_F16 || row.type == TW_TYPE_BF16) {
        store2(at, row.type == TW_TYPE_F16 ? half_bits(value) : bfloat_bits(value));
#if TW_TYPES == TW_ALL_TYPES
    } else if (row.type == TW_TYPE_F8_E4M3) {
        store1(at, e4m3_bits(value));
#endif
    } else if (row.type == TW_TYPE_I32) {
        store4(at, value >= 2147483648.0f ? 0x7fffffffu : uint(int(max(value, -2147483648.0f))));
    } else {
        store4(at, floatBitsToUint(value));
    }
}

// For a row that can only be F32, in code that is repeated many times.
FN void set_float(Row row, uint i, float value) {
    store4(block_at(row, i), floatBitsToUint(value));
}

FN float get_tiled(uint slot, Place at, uint i) {
    return get(tiled_row(slot, at), wrapped(i, extent(slot, 0)));
}

// The only way in which a kernel reads an index. One outside [0, limit) gives NOTHING; the first is reported.
FN uint get_index(Row row, uint i, uint limit) {
    const uint64_t at = block_at(row, i);
    const uint64_t index = row.type == TW_TYPE_I64 ? load8(at) : uint64_t(int64_t(int(load4(at))));
    if (index < limit) {
        return uint(index);
    }
    if (load4(args.fault + 12) == TW_OP_NONE) {
        store8(args.fault, index);
        store4(args.fault + 8, limit);
        store4(args.fault + 12, args.node_op);
        UNROLL for (uint index = 0; index < 16; index++) {
            store4(args.fault + 16 + 4 * index, args.name[index]);
        }
    }
    return NOTHING;
}

// Likewise for the id of an expert. An id of -1 skips the expert: it gives NOTHING too, but is no fault.
FN uint get_expert(Row row, uint i, uint limit) {
    return load4(block_at(row, i)) == NOTHING ? NOTHING : get_index(row, i, limit);
}
