// Small problems whose steps depend on each other, so that one thread takes each and works in the result: a column of
// SOLVE_TRI, or a token of DSV4_HC_COMB.
#include "shaders/lib/all.glsl"

FN void solve_column(Place at, uint column) {
    for (at.i1 = 0; at.i1 < extent(1, 1); at.i1++) {
        const Row factors = row_of(1, at);
        float rest = get(row_of(2, at), column);
        for (uint earlier = 0; earlier < at.i1; earlier++) {
            rest -= get(factors, earlier) * get(row_at(TW_RESULT, earlier, at.i2, at.i3), column);
        }
        set(row_of(TW_RESULT, at), column, rest / get(factors, at.i1));
    }
}

// Divides each line of a square by its total. The lines start `apart` elements apart.
FN void balance(Row square, uint side, uint apart) {
    const uint along = apart == 1 ? side : 1u;
    for (uint start = 0; start < side * apart; start += apart) {
        float total = float_param(0);
        for (uint i = 0; i < side; i++) {
            total += get(square, start + i * along);
        }
        for (uint i = 0; i < side; i++) {
            set(square, start + i * along, get(square, start + i * along) / total);
        }
    }
}

FN float logit(uint token, uint cell) {
    const uint i = 2 * extent(TW_RESULT, 0) + cell;
    return get(row_at(1, token, 0, 0), i) * get(row_at(2, 0, 0, 0), 2u) + get(row_at(3, 0, 0, 0), i);
}

FN void mix_streams(uint token) {
    const uint streams = extent(TW_RESULT, 0);
    const Row square = packed_from(TW_RESULT, uint64_t(token) * streams * streams);
    for (uint start = 0; start < streams * streams; start += streams) {
        float peak = -LARGEST, total = 0.0f;
        for (uint cell = start; cell < start + streams; cell++) {
            peak = max(peak, logit(token, cell));
        }
        for (uint cell = start; cell < start + streams; cell++) {
            total += exp(logit(token, cell) - peak);
        }
        for (uint cell = start; cell < start + streams; cell++) {
            set(square, cell, exp(logit(token, cell) - peak) / total + float_param(0));
        }
    }
    for (uint pass = 1; pass < 2 * args.params[1]; pass++) {
        balance(square, streams, pass % 2 == 1 ? 1u : streams);
    }
}

FN void main() {
    const Items items = my_items();
    for (uint i = items.first; i < items.end; i += args.row_threads) {
        if (OP == TW_OP_SOLVE_TRI) {
            solve_column(items.at, i);
        } else {
            mix_streams(i);
        }
    }
}
