// Shows a client's health to other processes on its machine. The record is in a memfd, which they open through /proc.
// It goes with the process, so a client that has been killed leaves nothing stale behind.
#pragma once

#include <sys/types.h>

#include "client/health.h"

// Replaces this process's record. The caller serialises the calls. A failure is logged once, and the next call tries
// again.
void tw_health_publish(const tw_health *health);

// False if the process is no client, or belongs to another user. The detail comes back escaped.
TW_MUST_CHECK bool tw_health_read(pid_t process, tw_health *health);
