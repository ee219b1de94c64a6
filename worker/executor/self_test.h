// rpc-worker --self-test: the short form of the conformance suite, with timings.
#pragma once

#include "worker/executor/devices.h"

// What a device is checked against: native:CPU, which is itself checked against ggml's CPU, or else against its own
// unfused kernels. NULL if there is none.
const tw_offer *tw_reference_for(const tw_offer *tested, const tw_offers *found);

// Reports on standard output. False if a case fails on any of the chosen devices.
TW_MUST_CHECK bool tw_self_test(const tw_offers *chosen, const tw_offers *found, tw_error *error);
