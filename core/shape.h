// Arithmetic on shapes. A tensor passed here has at most TW_MAX_ELEMENTS elements, even with its empty dimensions
// counted as 1, so products of its own dimensions cannot overflow. Any other product goes through tw_times.
#pragma once

#include "core/graph.h"

#define TW_MAX_ELEMENTS (INT64_C(1) << 48)

// Larger than any dimension, yet a few of it can be added up.
#define TW_SATURATED (INT64_C(1) << 60)

// The product of two counts, or TW_SATURATED if it is larger.
static inline int64_t tw_times(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? TW_SATURATED : TW_MIN(product, TW_SATURATED);
}

static inline bool tw_between(int64_t value, int64_t least, int64_t most) {
    return value >= least && value <= most;
}

// Nothing is divided by 0, not even 0.
static inline bool tw_divides(int64_t part, int64_t whole) {
    return part == 1 || (part > 0 && whole % part == 0);
}

static inline int64_t tw_elements(const tw_tensor *tensor) {
    return tensor->ne[0] * tensor->ne[1] * tensor->ne[2] * tensor->ne[3];
}

static inline bool tw_has_shape(const tw_tensor *tensor, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3) {
    return tensor->ne[0] == ne0 && tensor->ne[1] == ne1 && tensor->ne[2] == ne2 && tensor->ne[3] == ne3;
}

static inline bool tw_same_shape(const tw_tensor *a, const tw_tensor *b) {
    return tw_has_shape(a, b->ne[0], b->ne[1], b->ne[2], b->ne[3]);
}

// Whether `tensor` has the rows of `like`, each with `width` elements.
static inline bool tw_has_rows_of(const tw_tensor *tensor, int64_t width, const tw_tensor *like) {
    return tw_has_shape(tensor, width, like->ne[1], like->ne[2], like->ne[3]);
}

static inline bool tw_is_vector(const tw_tensor *tensor, int64_t length) {
    return tw_has_shape(tensor, length, 1, 1, 1);
}

static inline bool tw_is_matrix(const tw_tensor *tensor) {
    return tensor->ne[2] == 1 && tensor->ne[3] == 1;
}

// Whether whole copies of the matrices of `part` make up dimensions 2 and 3 of `whole`.
static inline bool tw_batches_tile(const tw_tensor *part, const tw_tensor *whole) {
    return tw_divides(part->ne[2], whole->ne[2]) && tw_divides(part->ne[3], whole->ne[3]);
}

static inline bool tw_tiles(const tw_tensor *part, const tw_tensor *whole) {
    return tw_divides(part->ne[0], whole->ne[0]) && tw_divides(part->ne[1], whole->ne[1]) &&
           tw_batches_tile(part, whole);
}

// How many strides of nb[dim] the dimension takes up: blocks in a row, elements otherwise.
static inline int64_t tw_extent(const tw_tensor *tensor, const tw_type_info *type, int dim) {
    return dim == 0 && type->block_elements > 1 ? tensor->ne[0] / type->block_elements : tensor->ne[dim];
}

// The bytes that the elements would take with no gaps between them.
static inline uint64_t tw_packed_bytes(const tw_tensor *tensor, const tw_type_info *type) {
    const int64_t blocks = tw_extent(tensor, type, 0) * tensor->ne[1] * tensor->ne[2] * tensor->ne[3];
    return (uint64_t)tw_times(blocks, type->block_bytes);
}

// Whether the first `dims` dimensions lie in order with no gaps. The stride of a dimension of 1 says nothing.
static inline bool tw_is_packed(const tw_tensor *tensor, const tw_type_info *type, int dims) {
    int64_t stride = type->block_bytes;
    for (int dim = 0; dim < dims; dim++) {
        const int64_t extent = tw_extent(tensor, type, dim);
        if (extent > 1 && tensor->nb[dim] != (uint64_t)stride) {
            return false;
        }
        stride = tw_times(stride, extent);
    }
    return true;
}
