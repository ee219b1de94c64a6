// The kernels that take little of a model's time.
#include "backends/gpu/kernels/dialect.cuh"

namespace {

KERNEL(ELEMENTWISE)
#include "shaders/elementwise.comp"
};

KERNEL(MOVE)
#include "shaders/move.comp"
};

KERNEL(ENCODE)
#include "shaders/encode.comp"
};

KERNEL(ROWS)
#include "shaders/rows.comp"
};

KERNEL(GROUP_NORM)
#include "shaders/group_norm.comp"
};

KERNEL(SORT)
#include "shaders/sort.comp"
};

KERNEL(ROPE)
#include "shaders/rope.comp"
};

KERNEL(WINDOWS)
#include "shaders/windows.comp"
};

KERNEL(SCAN)
#include "shaders/scan.comp"
};

KERNEL(DELTA_NET)
#include "shaders/delta_net.comp"
};

KERNEL(GATHER)
#include "shaders/gather.comp"
};

KERNEL(CONVOLUTION)
#include "shaders/convolution.comp"
};

KERNEL(PRODUCT)
#include "shaders/product.comp"
};

KERNEL(HYPER)
#include "shaders/hyper.comp"
};

KERNEL(SERIAL)
#include "shaders/serial.comp"
};

KERNEL(KEEP_CELLS)
#include "shaders/keep_cells.comp"
};

KERNEL(LINEAR_ATTENTION)
#include "shaders/linear_attention.comp"
};

KERNEL(GRADIENT)
#include "shaders/gradient.comp"
};

KERNEL(OPTIMIZER)
#include "shaders/optimizer.comp"
};

KERNEL(MATCHES)
#include "shaders/matches.comp"
};

KERNEL(QUANTIZE)
#include "shaders/quantize.comp"
};

KERNEL(COMBINE)
#include "shaders/combine.comp"
};

KERNEL(ROUTE)
#include "shaders/route.comp"
};

} // namespace

constexpr uint64_t F32_TO_F32 = plain(TW_RESULT, TW_TYPE_F32) | plain(1, TW_TYPE_F32);
constexpr uint64_t SCALED = F32_TO_F32 | plain(TW_NORM_FACTOR, TW_TYPE_F32) | plain(TW_NORM_ADDEND, TW_FORM_ABSENT);

extern "C" const tw_gpu_instance tw_general_instances[] = {
    INSTANCE(ELEMENTWISE, 0, ANY_FORMS),
    INSTANCE(MOVE, 0, plain(TW_RESULT, TW_TYPE_F16) | plain(1, TW_TYPE_F32)),
    INSTANCE(MOVE, 0, ANY_FORMS),
    INSTANCE(ENCODE, 0, ANY_FORMS),
    INSTANCE(ROWS, 0, SCALED),
    INSTANCE(ROWS, 0, ANY_FORMS),
    INSTANCE(GROUP_NORM, 0, ANY_FORMS),
    INSTANCE(SORT, 0, ANY_FORMS),
    INSTANCE(ROPE, 0, ANY_FORMS),
    INSTANCE(WINDOWS, 0, ANY_FORMS),
    INSTANCE(SCAN, 0, ANY_FORMS),
    INSTANCE(DELTA_NET, 0, ANY_FORMS),
    INSTANCE(GATHER, 0, ANY_FORMS),
    INSTANCE(CONVOLUTION, 0, ANY_FORMS),
    INSTANCE(PRODUCT, 0, ANY_FORMS),
    INSTANCE(HYPER, 0, ANY_FORMS),
    INSTANCE(SERIAL, 0, ANY_FORMS),
    INSTANCE(KEEP_CELLS, 0, ANY_FORMS),
    INSTANCE(LINEAR_ATTENTION, 0, ANY_FORMS),
    INSTANCE(GRADIENT, 0, ANY_FORMS),
    INSTANCE(OPTIMIZER, 0, ANY_FORMS),
    INSTANCE(MATCHES, 0, ANY_FORMS),
    INSTANCE(QUANTIZE, 0, wide(1, TW_TYPE_F32)),
    INSTANCE(QUANTIZE, 0, ANY_FORMS),
    INSTANCE(COMBINE, 0, ANY_FORMS),
    INSTANCE(ROUTE, 0, ANY_FORMS),
    {},
};
