#pragma once

#include "client/settings.h"
#include "client/worker_list.h"

// Tests every device of the workers, and reports on standard output. Returns the status to exit with.
int tw_check_cluster(const tw_worker_list *workers, const tw_settings *settings, bool quick, bool json);
