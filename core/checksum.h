// A checksum of many bytes, at about the speed of copying them. It shows accidents, and is no defence against forgery.
#pragma once

#include "core/base.h"

uint64_t tw_checksum(const void *data, size_t size);
