// The encoders of tw_codecs. The K and other IQ formats have none, because their scales take a long search.
#pragma once

#include "backends/cpu/formats.h"

tw_encoder tw_encode_q4_0, tw_encode_q4_1, tw_encode_q5_0, tw_encode_q5_1, tw_encode_q8_0, tw_encode_iq4_nl,
    tw_encode_mxfp4, tw_encode_nvfp4, tw_encode_q1_0, tw_encode_q2_0, tw_encode_tq1_0, tw_encode_tq2_0;
