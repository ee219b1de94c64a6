#include "client/link/trace.h"

#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/graph.h"
#include "core/log.h"
#include "core/text.h"

// In the viewer the client is process 0 and each worker a process of its number, with a thread per device.
#define CLIENT 0

static const char *const SPAN_NAMES[] = {
    [TW__SPAN__KIND__WIRE] = "wire",       [TW__SPAN__KIND__COMPUTE] = "compute",   [TW__SPAN__KIND__WAIT] = "wait",
    [TW__SPAN__KIND__COMPILE] = "compile", [TW__SPAN__KIND__TRANSFER] = "transfer",
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static FILE *_Atomic file;
static int64_t origin;
static bool has_events;

static void emit(json_t *event) {
    pthread_mutex_lock(&lock);
    if (file && event) {
        fputs(has_events ? ",\n" : "\n", file);
        json_dumpf(event, file, JSON_COMPACT | JSON_REAL_PRECISION(14));
        has_events = true;
    }
    pthread_mutex_unlock(&lock);
    json_decref(event);
}

static double microseconds(int64_t time) {
    return ((double)time - (double)origin) / 1000;
}

// Perfetto takes a thread numbered like its process for the main thread, and wants numbers unique across processes.
static int thread_of(uint32_t worker, uint32_t device) {
    return (int)(1000 * worker + device);
}

static void emit_name(const char *what, uint32_t process, int thread, const char *name) {
    emit(json_pack("{s:s, s:s, s:i, s:i, s:{s:s}}", "ph", "M", "name", what, "pid", (int)process, "tid", thread, "args",
                   "name", name));
}

bool tw_trace_start(const char *path, tw_error *error) {
    FILE *opened = fopen(path, "we");
    if (!opened) {
        return tw_fail_errno(error, "TENSORWIRE_TRACE: cannot write %s", path);
    }
    origin = tw_now();
    has_events = false;
    fputs("[", opened);
    file = opened;
    emit_name("process_name", CLIENT, 0, "client");
    return true;
}

void tw_trace_finish(void) {
    pthread_mutex_lock(&lock);
    FILE *finished = atomic_exchange(&file, NULL);
    pthread_mutex_unlock(&lock);
    if (finished) {
        const bool written = fputs("\n]\n", finished) >= 0 && !ferror(finished);
        if (fclose(finished) != 0 || !written) {
            tw_log(TW_LOG_WARN, "the trace is incomplete: its file could not be written");
        }
    }
}

bool tw_trace_is_on(void) {
    return file != NULL;
}

void tw_trace_name_device(uint32_t worker, const char *address, uint32_t device, const char *name) {
    if (file) {
        emit_name("process_name", worker, thread_of(worker, device), address);
        emit_name("thread_name", worker, thread_of(worker, device), name);
    }
}

// Messages overlap each other and the work, so they are asynchronous events, which get tracks of their own.
static void emit_wire(uint32_t worker, int thread, const char *direction, int64_t start, int64_t end, uint64_t bytes) {
    static atomic_llong messages;
    const json_int_t id = ++messages;
    const double times[] = {microseconds(start), microseconds(TW_MAX(start, end))};
    for (size_t edge = 0; edge < TW_COUNT(times); edge++) {
        emit(json_pack("{s:s, s:s, s:s, s:{s:I}, s:i, s:i, s:f, s:{s:s, s:I}}", "ph", edge ? "e" : "b", "name", "wire",
                       "cat", "wire", "id2", "local", id, "pid", (int)worker, "tid", thread, "ts", times[edge], "args",
                       "direction", direction, "bytes", (json_int_t)bytes));
    }
}

static json_t *span_event(uint32_t process, int thread, const char *name, int64_t start, int64_t end) {
    return json_pack("{s:s, s:s, s:i, s:i, s:f, s:f}", "ph", "X", "name", name, "pid", (int)process, "tid", thread,
                     "ts", microseconds(start), "dur", microseconds(end) - microseconds(start));
}

typedef struct {
    char text[4 * TW_MAX_NAME + 1];
} kernel_name;

// A worker may send any bytes, and JSON takes only UTF-8.
static kernel_name printable(ProtobufCBinaryData bytes) {
    char raw[TW_MAX_NAME + 1];
    kernel_name name;
    tw_format(raw, sizeof raw, "%.*s", (int)TW_MIN(bytes.len, TW_MAX_NAME), bytes.len ? (const char *)bytes.data : "");
    tw_escape(name.text, sizeof name.text, raw);
    return name;
}

// Viewers nest it under the "compute" event of the same thread that surrounds it.
static void emit_kernel(uint32_t worker, int thread, const Tw__Span *span) {
    json_t *event = span_event(worker, thread, printable(span->op).text, span->start, span->end);
    json_object_set_new(event, "cat", json_string("kernel"));
    json_object_set_new(event, "args", json_pack("{s:s}", "tensor", printable(span->tensor).text));
    emit(event);
}

void tw_trace_reply(uint32_t worker, const Tw__Reply *reply, size_t payload_size) {
    if (!file) {
        return;
    }
    const int thread = thread_of(worker, reply->device);
    emit_wire(worker, thread, "out", reply->sent, tw_now(), payload_size);
    for (size_t i = 0; i < reply->n_spans; i++) {
        const Tw__Span *span = reply->spans[i];
        if (span->kind == TW__SPAN__KIND__WIRE) {
            emit_wire(worker, thread, "in", span->start, span->end, span->bytes);
        } else if (span->kind == TW__SPAN__KIND__KERNEL) {
            emit_kernel(worker, thread, span);
        } else if ((size_t)span->kind < TW_COUNT(SPAN_NAMES)) {
            emit(span_event(worker, thread, SPAN_NAMES[span->kind], span->start, span->end));
        }
    }
}

void tw_trace_client_wait(const char *address, int64_t start, int64_t end) {
    json_t *event = file ? span_event(CLIENT, gettid(), "wait", start, end) : NULL;
    if (event) {
        json_object_set_new(event, "args", json_pack("{s:s}", "worker", address));
        emit(event);
    }
}
