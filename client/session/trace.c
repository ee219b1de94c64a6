#include "client/session/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/file.h"
#include "core/graph.h"
#include "core/log.h"
#include "core/text.h"

// In the viewer the client is process 0 and each worker a process of its number, with a thread per device.
#define CLIENT 0

static const char *const SPAN_NAMES[] = {
    [TW__SPAN__KIND__WIRE] = "wire",       [TW__SPAN__KIND__COMPUTE] = "compute",   [TW__SPAN__KIND__WAIT] = "wait",
    [TW__SPAN__KIND__COMPILE] = "compile", [TW__SPAN__KIND__TRANSFER] = "transfer",
};

#define ENDING "\n]\n"

// A program may end by _exit() or a signal. So each write to a regular file holds whole events and the ending, and the
// next write goes over that ending. A pipe or a terminal gets the ending only from tw_trace_finish().
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_on;
static int file;
static bool is_regular;
static off_t length; // of the file without its ending
static char pending[64 * TW_KIB];
static size_t pending_size;
static bool has_events;
static int64_t origin;

// Call with the lock held. A file that is full keeps the events that it has.
static void write_pending(bool is_last) {
    const size_t ending_size = is_regular || is_last ? strlen(ENDING) : 0;
    memcpy(pending + pending_size, ENDING, sizeof ENDING);
    const bool written = (!is_regular || lseek(file, length, SEEK_SET) == length) &&
                         tw_write_all(file, pending, pending_size + ending_size);
    if (written) {
        length += (off_t)pending_size;
    } else {
        tw_log(TW_LOG_WARN, "the trace is incomplete: its file could not be written: %s", strerror(errno));
        if (is_regular && length && ftruncate(file, length) == 0 && lseek(file, length, SEEK_SET) == length) {
            tw_write_all(file, ENDING, strlen(ENDING));
        }
    }
    pending_size = 0;
    if (is_last || !written) {
        is_on = false;
        close(file);
    }
}

static void flush(bool is_last) {
    pthread_mutex_lock(&lock);
    if (is_on) {
        write_pending(is_last);
    }
    pthread_mutex_unlock(&lock);
}

static void emit(json_t *event) {
    char text[4 * TW_KIB];
    const size_t size = json_dumpb(event, text, sizeof text, JSON_COMPACT | JSON_REAL_PRECISION(14));
    json_decref(event);
    pthread_mutex_lock(&lock);
    if (is_on && pending_size > sizeof pending - 2 * sizeof text) {
        write_pending(false);
    }
    if (is_on && size && size <= sizeof text) {
        char *start = stpcpy(pending + pending_size, has_events ? ",\n" : "\n");
        memcpy(start, text, size);
        pending_size = (size_t)(start - pending) + size;
        has_events = true;
    }
    pthread_mutex_unlock(&lock);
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

// The lock lasts as long as the trace. False, with EWOULDBLOCK, if another process has it.
static bool open_file(const char *path) {
    file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0) {
        return false;
    }
    struct stat status;
    is_regular = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
    if (is_regular && ((flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) || ftruncate(file, 0) != 0)) {
        const int cause = errno;
        close(file);
        errno = cause;
        return false;
    }
    return true;
}

// Turns "trace.json" into "trace.1234.json", for process 1234.
static bool open_own_file(char path[PATH_MAX]) {
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    char *dot = strrchr(name, '.'), extension[NAME_MAX + 1] = "";
    if (dot && dot != name) {
        tw_format(extension, sizeof extension, "%s", dot);
        *dot = '\0';
    }
    tw_append(path, PATH_MAX, ".%d%s", getpid(), extension);
    tw_log(TW_LOG_INFO, "this process writes its trace to %s", path);
    return open_file(path);
}

bool tw_trace_start(const char *given, tw_error *error) {
    char path[PATH_MAX];
    if (!tw_expand_path(path, given, error)) {
        return tw_fail_within(error, "TENSORWIRE_TRACE");
    }
    // The models of llama-server's router may run one after another, where a lock would not keep their traces apart.
    struct stat status;
    const bool is_routed = getenv("LLAMA_SERVER_ROUTER_PORT") && (stat(path, &status) != 0 || S_ISREG(status.st_mode));
    if (!(is_routed ? open_own_file(path) : open_file(path) || (errno == EWOULDBLOCK && open_own_file(path)))) {
        return tw_fail_errno(error, "TENSORWIRE_TRACE: cannot write %s", path);
    }
    origin = tw_now();
    length = 0;
    pending_size = (size_t)(stpcpy(pending, "[") - pending);
    has_events = false;
    is_on = true;
    emit_name("process_name", CLIENT, 0, "client");
    flush(false);
    return true;
}

void tw_trace_finish(void) {
    flush(true);
}

bool tw_trace_is_on(void) {
    return is_on;
}

void tw_trace_name_device(uint32_t worker, const char *address, uint32_t device, const char *name) {
    if (is_on) {
        emit_name("process_name", worker, thread_of(worker, device), address);
        emit_name("thread_name", worker, thread_of(worker, device), name);
        flush(false);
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
    if (!is_on || !worker) {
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
    flush(false);
}

void tw_trace_client_wait(const char *address, int64_t start, int64_t end) {
    json_t *event = is_on ? span_event(CLIENT, gettid(), "wait", start, end) : NULL;
    if (event) {
        json_object_set_new(event, "args", json_pack("{s:s}", "worker", address));
        emit(event);
        flush(false);
    }
}
