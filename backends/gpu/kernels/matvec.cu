// Matmuls with one row of inputs, or a few.
#include "backends/gpu/kernels/dialect.cuh"

namespace {

KERNEL(MATVEC_FLOATS)
#include "shaders/matvec_floats.comp"
};

KERNEL(MATVEC_DOTS)
#include "shaders/matvec_dots.comp"
}
;

} // namespace

#define FLOATS(rows, type)                                                                                             \
    INSTANCE(MATVEC_FLOATS, rows, wide(TW_MATMUL_WEIGHTS, type) | wide(TW_MATMUL_INPUTS, TW_TYPE_F32))
#define DOTS(rows, form) INSTANCE(MATVEC_DOTS, rows, plain(TW_MATMUL_WEIGHTS, form))

#define USUAL_TYPES(rows)                                                                                              \
    FLOATS(rows, TW_TYPE_F16), DOTS(rows, TW_TYPE_Q4_0), DOTS(rows, TW_TYPE_Q8_0),                                     \
        DOTS(rows, TW_TYPE_Q4_K | TW_FORM_WIDE), DOTS(rows, TW_TYPE_Q6_K)

extern "C" const tw_gpu_instance tw_matvec_instances[] = {
    FLOATS(1, TW_TYPE_F32),
    FLOATS(1, TW_TYPE_BF16),
    DOTS(1, TW_TYPE_Q4_1),
    DOTS(1, TW_TYPE_Q5_0),
    DOTS(1, TW_TYPE_Q5_1),
    DOTS(1, TW_TYPE_IQ4_NL),
    DOTS(1, TW_TYPE_MXFP4),
    DOTS(1, TW_TYPE_Q2_K),
    DOTS(1, TW_TYPE_Q3_K),
    DOTS(1, TW_TYPE_Q5_K | TW_FORM_WIDE),
    DOTS(1, TW_TYPE_IQ4_XS),
    USUAL_TYPES(1),
    INSTANCE(MATVEC_FLOATS, 1, ANY_FORMS),
    INSTANCE(MATVEC_DOTS, 1, ANY_FORMS),
    USUAL_TYPES(4),
    INSTANCE(MATVEC_DOTS, 4, ANY_FORMS),
    USUAL_TYPES(8),
    INSTANCE(MATVEC_FLOATS, 8, ANY_FORMS),
    INSTANCE(MATVEC_DOTS, 8, ANY_FORMS),
    {},
};
