#include <arm_neon.h>

#define LANES 4
#define TILE 6
#define HAS_NARROW_SUMS false
#define HAS_SIGNED_LEVELS true

#include "backends/cpu/vector/vector.h"

INLINE floats fused(floats a, floats b, floats c) {
    return vfmaq_f32(c, a, b);
}

INLINE floats larger(floats a, floats b) {
    return vmaxq_f32(a, b);
}

INLINE floats smaller(floats a, floats b) {
    return vminq_f32(a, b);
}

INLINE float largest_of(floats values) {
    return vmaxvq_f32(values);
}

INLINE void sum_four(const floats values[4], float sums[4]) {
    vst1q_f32(sums, vpaddq_f32(vpaddq_f32(values[0], values[1]), vpaddq_f32(values[2], values[3])));
}

INLINE void transpose(floats square[LANES]) {
    const floats a = vzip1q_f32(square[0], square[2]), b = vzip2q_f32(square[0], square[2]);
    const floats c = vzip1q_f32(square[1], square[3]), d = vzip2q_f32(square[1], square[3]);
    square[0] = vzip1q_f32(a, c);
    square[1] = vzip2q_f32(a, c);
    square[2] = vzip1q_f32(b, d);
    square[3] = vzip2q_f32(b, d);
}

INLINE floats from_halves(const void *halves) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(halves)));
}

INLINE words from_shorts(const void *shorts) {
    return vmovl_u16(vreinterpret_u16_u8(vld1_u8(shorts)));
}

INLINE ints from_signed_bytes(const void *bytes) {
    int32_t four;
    memcpy(&four, bytes, sizeof four);
    return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(four)))));
}

INLINE void to_halves(void *halves, floats values) {
    vst1_u8(halves, vreinterpret_u8_f16(vcvt_f16_f32(values)));
}

INLINE void to_signed_bytes(void *bytes, ints values) {
    const int16x4_t shorts = vmovn_s32(values);
    const int32_t four = vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(shorts, shorts))), 0);
    memcpy(bytes, &four, sizeof four);
}

INLINE words repeated(const int8_t table[16]) {
    return (words)vld1q_s8(table);
}

INLINE words shuffle(words table, words choices) {
    return (words)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)choices);
}

INLINE words look_up_pairs(const uint16_t *table, int size, words indices) {
    const uint16x8_t at = (uint16x8_t)indices & (uint16_t)(size - 1);
    return (words)(uint16x8_t){table[at[0]], table[at[1]], table[at[2]], table[at[3]],
                               table[at[4]], table[at[5]], table[at[6]], table[at[7]]};
}

// The lane must be a literal.
INLINE ints dot(ints sums, words levels, const int8_t *inputs, int step) {
    const int8x16_t sixteen = vld1q_s8(inputs + step / 4 * 16), bytes = (int8x16_t)levels;
    return step % 4 == 0   ? vdotq_laneq_s32(sums, bytes, sixteen, 0)
           : step % 4 == 1 ? vdotq_laneq_s32(sums, bytes, sixteen, 1)
           : step % 4 == 2 ? vdotq_laneq_s32(sums, bytes, sixteen, 2)
                           : vdotq_laneq_s32(sums, bytes, sixteen, 3);
}

INLINE ints widen_sums(ints sums) {
    return sums;
}

#include "backends/cpu/vector/kernels.h"

const tw_tuning tw_neon = {"NEON with dot products", LANES, assign};
