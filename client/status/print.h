// The two forms of `tensorwire status`, on standard output.
#pragma once

#include "client/status/row.h"

void tw_print_status_table(const tw_worker_row *rows, size_t count);

// One line, so that --watch gives a stream of them.
TW_MUST_CHECK bool tw_print_status_json(const tw_worker_row *rows, size_t count, tw_error *error);
