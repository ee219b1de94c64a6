#pragma once

#include <stdbool.h>
#include <sys/types.h>

// Prints how the client with that process id is doing or, for 0, each of this user's clients on this machine. Returns
// the status to exit with.
int tw_show_health(pid_t process, bool json);
