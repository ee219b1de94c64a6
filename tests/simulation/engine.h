// An engine whose ADD and SUM hash their operands, so that a command which is lost, repeated or out of order changes
// every later result. SET_ROWS does what it should. A run takes simulated time, and a new buffer holds random bytes.
#pragma once

#include "backends/backend.h"

#define TW_SIM_MEMORY TW_GIB

extern const tw_engine tw_sim_engine;
