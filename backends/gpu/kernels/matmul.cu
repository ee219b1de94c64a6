// Tiled matmuls. Decoding is a small share of a tile's work, so few types have an instance of their own.
#include "backends/gpu/kernels/dialect.cuh"

namespace {

KERNEL(MATMUL_FLOATS)
#include "shaders/matmul_floats.comp"
};

KERNEL(MATMUL_DOTS)
#include "shaders/matmul_dots.comp"
}
;

#ifdef TW_WITH_MATRICES
KERNEL(MATMUL_MATRICES)
#include "shaders/matmul_matrices.comp"
}
;
#endif

} // namespace

constexpr uint SMALL = TW_SMALL_TILE_ROWS, LARGE = TW_TILE_OUTPUTS;
constexpr uint64_t Q4_K = wide(TW_MATMUL_WEIGHTS, TW_TYPE_Q4_K), F32_INPUTS = wide(TW_MATMUL_INPUTS, TW_TYPE_F32);

extern "C" const tw_gpu_instance tw_matmul_instances[] = {
    INSTANCE(MATMUL_FLOATS, SMALL, ANY_FORMS),
    INSTANCE(MATMUL_FLOATS, LARGE, ANY_FORMS),
    INSTANCE(MATMUL_DOTS, SMALL, ANY_FORMS),
    INSTANCE(MATMUL_DOTS, LARGE, Q4_K),
    INSTANCE(MATMUL_DOTS, LARGE, ANY_FORMS),
#ifdef TW_WITH_MATRICES
    INSTANCE(MATMUL_MATRICES, SMALL, ANY_FORMS),
    INSTANCE(MATMUL_MATRICES, 2 * LARGE, Q4_K | F32_INPUTS),
    INSTANCE(MATMUL_MATRICES, 2 * LARGE, wide(TW_MATMUL_WEIGHTS, TW_TYPE_F16) | F32_INPUTS),
    INSTANCE(MATMUL_MATRICES, 2 * LARGE, ANY_FORMS),
#endif
    {},
};
