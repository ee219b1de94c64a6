// Copies between remote devices, without the bytes passing through the client unless they must.
#pragma once

#include "client/cluster/cluster.h"

// The copy takes effect at its place in the order of both devices, and waits for neither. The regions have one size.
void tw_cluster_copy(tw_cluster_device *from, const tw_region *source, tw_cluster_device *to, const tw_region *target);
