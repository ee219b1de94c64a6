// A file that only its owner can open, and that has no name, so that it is gone however the process ends.
#pragma once

#include "core/error.h"

// Starts zeroed, and makes its file at the first write.
typedef struct {
    bool is_open;
    int fd;
} tw_spool;

TW_MUST_CHECK bool tw_spool_write(tw_spool *spool, uint64_t offset, const void *data, size_t size, tw_error *error);
TW_MUST_CHECK bool tw_spool_read(const tw_spool *spool, uint64_t offset, void *data, size_t size, tw_error *error);
void tw_spool_close(tw_spool *spool);
