// Chooses between a split by layer and one by tensor, and says why.
#pragma once

#include "client/plan/plan.h"

// The plan must fit, split by layer. This replaces that split if one by tensor is better, and gives the reason.
void tw_choose_split_mode(tw_plan *plan);
