// Memory that the front shares with executors. Its size is sealed, so that no executor can pull it from under the
// front.
#pragma once

#include "core/error.h"

TW_MUST_CHECK bool tw_shared_create(int *fd, const char *name, size_t size, tw_error *error);

// At `address` if that is not NULL. Returns NULL on failure.
TW_MUST_CHECK void *tw_shared_map(int fd, size_t offset, size_t size, void *address, tw_error *error);
