// The client's disk, in memory.
#pragma once

#include "client/disk.h"

extern const tw_disk tw_sim_disk;

// Empties the disk, and gives it room again. All its files must have been closed.
void tw_sim_disk_reset(void);

// While it is full, every write fails.
void tw_sim_disk_set_full(bool is_full);
