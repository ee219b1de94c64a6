// What the kernels of MUL_MAT and MUL_MAT_ID share. Their shape is that of the matmul's result.
#include "shaders/lib/gates.glsl"

FN uint depth() {
    return extent(TW_MATMUL_WEIGHTS, 0);
}

// With ids, one row of inputs may serve all the experts of a token.
FN Row inputs_for(Place at) {
    return row_at(TW_MATMUL_INPUTS, wrapped(at.i1, extent(TW_MATMUL_INPUTS, 1)), at.i2, at.i3);
}

FN Row weights_for(uint slot, Place at, uint expert) {
    return has(TW_MATMUL_IDS) ? row_at(slot, 0, expert, 0) : shared_row(slot, 0, TW_MATMUL_INPUTS, at);
}

FN void emit(Place at, uint i, float sum) {
    if (has(TW_MATMUL_TERM)) {
        const float term = get_tiled(TW_MATMUL_TERM, at, i);
        sum = OP == TW_OP_ADD ? sum + term : gated(term, sum);
    }
    set(row_of(TW_RESULT, at), i, sum);
}
