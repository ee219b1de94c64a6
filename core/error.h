// A fallible function returns false and describes the cause in the caller's tw_error. Errors own nothing.
#pragma once

#include "core/base.h"

typedef enum {
    TW_INVALID = 1,  // input that breaks a rule
    TW_UNSUPPORTED,  // well formed, but not something this side can do
    TW_EXHAUSTED,    // out of memory, or past a stated limit
    TW_NOT_FOUND,    // a file, a device or a listener is not there
    TW_UNAVAILABLE,  // a peer or a device is gone or silent
    TW_DENIED,       // no key, or the wrong one
    TW_SYSTEM_ERROR, // anything else that the operating system refused
} tw_code;

typedef struct {
    tw_code code;
    char message[512];
} tw_error;

void tw_error_set(tw_error *error, tw_code code, const char *format, ...) TW_PRINTF(3);

// Appends errno's text to the message, and the remedy for a shortage of file descriptors.
void tw_error_set_errno(tw_error *error, const char *format, ...) TW_PRINTF(2);

// Puts "context: " before the message.
void tw_error_prefix(tw_error *error, const char *format, ...) TW_PRINTF(2);

// Each of these is false, so that failing is one statement: `return tw_fail(error, ...)`.
#define tw_fail(...) (tw_error_set(__VA_ARGS__), false)
#define tw_fail_errno(...) (tw_error_set_errno(__VA_ARGS__), false)
#define tw_fail_within(...) (tw_error_prefix(__VA_ARGS__), false)
#define tw_fail_memory(error) tw_fail(error, TW_EXHAUSTED, "out of memory")
