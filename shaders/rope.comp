// ROPE turns pairs of elements of each head, and ROPE_BACK turns them back. The items of a row are its pairs, then the
// elements that are only copied.
#include "shaders/lib/all.glsl"

struct Turn {
    uint axis;  // which of the token's positions
    uint power; // of the ratio between neighbouring angles
};

FN uint section(uint axis) {
    const uint first = TW_ROPE_SECTIONS;
    return axis == 0 ? args.params[first] : axis == 1 ? args.params[first + 1] : args.params[first + 2];
}

FN Turn turn_of(uint pair) {
    const uint mode = args.params[TW_ROPE_MODE];
    Turn turn;
    turn.axis = 0;
    turn.power = pair;
    if (mode == TW_ROPE_ADJACENT || mode == TW_ROPE_HALVES) {
        return turn;
    }
    uint within = pair % (section(0u) + section(1u) + section(2u) + args.params[TW_ROPE_SECTIONS + 3]);
    if (mode == TW_ROPE_INTERLEAVED) {
        turn.axis = within / 3 < section(within % 3) ? within % 3 : 3u;
        return turn;
    }
    for (; turn.axis < 3 && within >= section(turn.axis); turn.axis++) {
        within -= section(turn.axis);
    }
    turn.power = mode == TW_ROPE_VISION ? within : pair;
    return turn;
}

// YaRN keeps the angles of fast pairs, compresses those of slow pairs, and blends between.
FN float angle_of(uint pair, uint token) {
    const Turn turn = turn_of(pair);
    const float position = get(row_at(2, 0, 0, 0), turn.axis * args.shape[2] + token);
    const float factor = has(3) ? get(row_at(3, 0, 0, 0), pair) : 1.0f;
    const float angle = position * exp2(float(turn.power) * float_extra(TW_EXTRA_ROPE_DECAY)) / factor;
    const float first = float_extra(TW_EXTRA_ROPE_FIRST);
    const float blended = max(float_extra(TW_EXTRA_ROPE_LAST) - first, 0.001f);
    const float kept = (1.0f - clamp((float(pair) - first) / blended, 0.0f, 1.0f)) * float_param(TW_ROPE_BLEND);
    return within_one_turn(float_param(TW_ROPE_COMPRESSION) * angle * (1.0f - kept) + angle * kept);
}

FN void main() {
    const Items items = my_items();
    Place to = items.at;
    if (has(TW_ROPE_ROWS)) {
        to.i2 = get_index(row_at(TW_ROPE_ROWS, 0, 0, 0), to.i2, extent(TW_RESULT, 2));
        if (to.i2 == NOTHING) {
            return;
        }
    }
    const Row from = row_of(1, items.at), result = row_of(TW_RESULT, to);
    const uint pairs = extent(1, 0) - args.shape[0], offset = args.params[TW_ROPE_OFFSET];
    const bool are_adjacent = args.params[TW_ROPE_MODE] == TW_ROPE_ADJACENT;
    for (uint item = items.first; item < items.end; item += args.row_threads) {
        if (item < pairs) {
            const float angle = angle_of(item, items.at.i2), magnitude = float_extra(TW_EXTRA_ROPE_MAGNITUDE);
            const float cosine = cos(angle) * magnitude, sine = sin(OP == TW_OP_ROPE ? angle : -angle) * magnitude;
            const uint first = offset + (are_adjacent ? 2 * item : item), second = first + (are_adjacent ? 1u : pairs);
            const float x = get(from, first), y = get(from, second);
            set(result, first, x * cosine - y * sine);
            set(result, second, x * sine + y * cosine);
        } else {
            const uint i = item - pairs < offset ? item - pairs : item + pairs;
            set(result, i, get(from, i));
        }
    }
}
