// Flash attention.
#include "backends/gpu/kernels/dialect.cuh"

namespace {

KERNEL(ATTENTION_ROWS)
#include "shaders/attention_rows.comp"
};

KERNEL(ATTENTION_FLOATS)
#include "shaders/attention_floats.comp"
};

#ifdef TW_WITH_MATRICES
KERNEL(ATTENTION_MATRICES)
#include "shaders/attention_matrices.comp"
};
#endif

KERNEL(ATTENTION_MERGE)
#include "shaders/attention_merge.comp"
};

} // namespace

// Queries, keys, values and mask.
constexpr uint64_t USUAL = wide(1, TW_TYPE_F32) | wide(2, TW_TYPE_F16) | wide(3, TW_TYPE_F16) | plain(4, TW_TYPE_F16);

#define BOTH(identifier, queries) INSTANCE(identifier, queries, USUAL), INSTANCE(identifier, queries, ANY_FORMS)

extern "C" const tw_gpu_instance tw_attention_instances[] = {
    INSTANCE(ATTENTION_ROWS, 1, USUAL),
    INSTANCE(ATTENTION_ROWS, 2, USUAL),
    BOTH(ATTENTION_ROWS, 4),
    BOTH(ATTENTION_ROWS, 8),
#ifdef TW_WITH_MATRICES
    BOTH(ATTENTION_MATRICES, TW_TILE_QUERIES),
    INSTANCE(ATTENTION_FLOATS, TW_TILE_QUERIES, ANY_FORMS),
#else
    BOTH(ATTENTION_FLOATS, TW_TILE_QUERIES),
#endif
    INSTANCE(ATTENTION_MERGE, 0, plain(TW_RESULT, TW_TYPE_F32) | plain(TW_ATTENTION_PARTS, TW_TYPE_F32)),
    {},
};
