// Writes TENSORWIRE_TRACE in the JSON trace event format, which Perfetto opens. Until it is started, all does nothing.
#pragma once

#include "proto/protocol.h"

// Call this before any session is open. If the path is another process's, this one's id is added to the file's name. A
// regular file is valid JSON after each of these calls, so it needs no tw_trace_finish().
TW_MUST_CHECK bool tw_trace_start(const char *given, tw_error *error);
void tw_trace_finish(void);
bool tw_trace_is_on(void);

void tw_trace_name_device(uint32_t worker, const char *address, uint32_t device, const char *name);

// The worker's spans, and the reply's own time on the wire.
void tw_trace_reply(uint32_t worker, const Tw__Reply *reply, size_t payload_size);

void tw_trace_client_wait(const char *address, int64_t start, int64_t end);
