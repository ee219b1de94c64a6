// The decoders of the IQ1, IQ2 and IQ3 formats, for tw_codecs.
#pragma once

#include "backends/codebooks.h"
#include "backends/cpu/blocks.h"

// A spare entry at the end lets vectors load any entry as 32 bits.
extern const uint16_t tw_codebooks[TW_CODEBOOK_ENTRIES + 1];

tw_decoder tw_decode_iq1_s, tw_decode_iq1_m, tw_decode_iq2_xxs, tw_decode_iq2_xs, tw_decode_iq2_s, tw_decode_iq3_xxs,
    tw_decode_iq3_s;
