#include "backends/cpu/row.h"

#define LANES 16 // separate sums, which a compiler may keep in vector registers without changing the result

static void decode(tw_row row, int64_t start, int64_t count, float *values) {
    const int64_t size = tw_known_type(row.type)->block_elements;
    for (int64_t block = start / size, skipped = start % size; count > 0; block++, skipped = 0) {
        const int64_t taken = TW_MIN(size - skipped, count);
        float whole[TW_LARGEST_BLOCK];
        tw_codecs[row.type].decode(tw_block_at(row, block), taken == size ? values : whole);
        if (taken < size) {
            memcpy(values, whole + skipped, (size_t)taken * sizeof *values);
        }
        values += taken;
        count -= taken;
    }
}

const float *tw_load(tw_row row, int64_t start, int64_t count, float room[TW_SPAN_LENGTH]) {
    if (row.type == TW_TYPE_F32 && row.stride == sizeof(float)) {
        return tw_block_at(row, start);
    }
    if (tw_codecs[row.type].decode) {
        decode(row, start, count, room);
    } else if (row.type == TW_TYPE_F16 && row.stride == sizeof(uint16_t)) {
        const uint16_t *halves = tw_block_at(row, start);
        for (int64_t i = 0; i < count; i++) {
            room[i] = tw_half_to_float(halves[i]);
        }
    } else {
        for (int64_t i = 0; i < count; i++) {
            room[i] = tw_get(row, start + i);
        }
    }
    return room;
}

void tw_store(tw_row row, int64_t start, int64_t count, const float *values) {
    const int64_t size = tw_known_type(row.type)->block_elements;
    for (int64_t i = 0; i < count; i += size) {
        if (size > 1) {
            tw_codecs[row.type].encode(values + i, tw_block_at(row, (start + i) / size));
        } else {
            tw_set(row, start + i, values[i]);
        }
    }
}

static void copy_blocks(tw_row to, int64_t to_start, tw_row from, int64_t from_start, int64_t count) {
    if (to.type == TW_TYPE_F32 && (count < LANES || to.stride != sizeof(float) || from.stride != sizeof(float))) {
        for (int64_t i = 0; i < count; i++) {
            memmove(tw_block_at(to, to_start + i), tw_block_at(from, from_start + i), sizeof(float));
        }
        return;
    }
    const tw_type_info *type = tw_known_type(to.type);
    const int64_t size = type->block_elements, blocks = count / size;
    const int64_t together = to.stride == type->block_bytes && from.stride == type->block_bytes ? blocks : 1;
    for (int64_t i = 0; i < blocks; i += together) {
        memmove(tw_block_at(to, to_start / size + i), tw_block_at(from, from_start / size + i),
                (size_t)together * type->block_bytes);
    }
}

void tw_copy_elements(tw_row to, int64_t to_start, tw_row from, int64_t from_start, int64_t count) {
    if (to.type == from.type) {
        copy_blocks(to, to_start, from, from_start, count);
        return;
    }
    for (int64_t done = 0; done < count; done += TW_SPAN_LENGTH) {
        const int64_t length = TW_MIN(TW_SPAN_LENGTH, count - done);
        float room[TW_SPAN_LENGTH] = {0};
        tw_store(to, to_start + done, length, tw_load(from, from_start + done, length, room));
    }
}

void tw_add_scaled(float *sums, tw_row row, int64_t count, float factor) {
    for (int64_t start = 0; start < count; start += TW_SPAN_LENGTH) {
        const int64_t length = TW_MIN(TW_SPAN_LENGTH, count - start);
        float room[TW_SPAN_LENGTH];
        const float *values = tw_load(row, start, length, room);
        for (int64_t i = 0; i < length; i++) {
            sums[start + i] += values[i] * factor;
        }
    }
}

float tw_dot(const float *a, const float *b, int64_t count) {
    float sums[LANES] = {0};
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            sums[lane] += a[i + lane] * b[i + lane];
        }
    }
    float total = 0;
    for (; i < count; i++) {
        total += a[i] * b[i];
    }
    for (int lane = 0; lane < LANES / 4; lane++) {
        total += (sums[lane] + sums[lane + 4]) + (sums[lane + 8] + sums[lane + 12]);
    }
    return total;
}
