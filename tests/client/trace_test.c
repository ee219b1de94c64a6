#include "client/session/trace.h"

#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/graph.h"
#include "core/text.h"
#include "tests/core/scratch.h"
#include "tests/suite.h"

// The last event in the trace of a reply with this one span.
static json_t *last_event(Tw__Span *span) {
    tw_error error;
    Tw__Reply reply = TW__REPLY__INIT;
    reply.n_spans = 1;
    reply.spans = &span;
    TW_REQUIRE(tw_trace_start(tw_scratch("trace").text, &error));
    tw_trace_reply(1, &reply, 0);
    tw_trace_finish();
    json_t *events = json_load_file(tw_scratch("trace").text, 0, NULL);
    json_t *last = json_incref(json_array_get(events, json_array_size(events) - 1));
    json_decref(events);
    return last;
}

static bool is_written_as(const char *name, size_t size, const char *expected) {
    Tw__Span span = TW__SPAN__INIT;
    span.kind = TW__SPAN__KIND__KERNEL;
    span.op = span.tensor = (ProtobufCBinaryData){size, (uint8_t *)name};
    json_t *event = last_event(&span);
    const char *op, *tensor;
    const bool matches = json_unpack(event, "{s:s, s:{s:s}}", "name", &op, "args", "tensor", &tensor) == 0 &&
                         strcmp(op, expected) == 0 && strcmp(tensor, expected) == 0;
    json_decref(event);
    return matches;
}

static void a_workers_names_stay_text(void) {
    CU_ASSERT(is_written_as("RMS_NORM+MUL and more", 12, "RMS_NORM+MUL"));
    CU_ASSERT(is_written_as("\"},{\"%s\\", 8, "\"},{\"%s\\"));
    CU_ASSERT(is_written_as("\xff\n\0z", 4, "\\xff\\x0a"));
    CU_ASSERT(is_written_as(NULL, 0, ""));
    char long_name[1000], cut[TW_MAX_NAME + 1] = "";
    CU_ASSERT(is_written_as(memset(long_name, 'x', sizeof long_name), sizeof long_name, memset(cut, 'x', TW_MAX_NAME)));
}

// How many events a file holds, or 0 if it is not valid JSON.
static size_t count_events(const char *name) {
    json_t *events = json_load_file(tw_scratch(name).text, 0, NULL);
    const size_t count = json_array_size(events);
    json_decref(events);
    return count;
}

static void a_trace_is_valid_before_it_is_finished(void) {
    tw_error error;
    tw_scratch_write("trace", (char[4096]){0}, 4096);
    TW_REQUIRE(tw_trace_start(tw_scratch("trace").text, &error));
    CU_ASSERT(count_events("trace") == 1);
    tw_trace_name_device(1, "box:1", 0, "CPU");
    CU_ASSERT(count_events("trace") == 3);
    tw_trace_client_wait("box:1", 0, 1);
    CU_ASSERT(count_events("trace") == 4);

    Tw__Span span = TW__SPAN__INIT, *spans[3000];
    span.kind = TW__SPAN__KIND__KERNEL;
    for (size_t i = 0; i < TW_COUNT(spans); i++) {
        spans[i] = &span;
    }
    Tw__Reply reply = TW__REPLY__INIT;
    reply.n_spans = TW_COUNT(spans);
    reply.spans = spans;
    tw_trace_reply(1, &reply, 0);
    CU_ASSERT(count_events("trace") == 6 + TW_COUNT(spans));
    tw_trace_finish();
    CU_ASSERT(count_events("trace") == 6 + TW_COUNT(spans));
}

static void a_file_that_cannot_grow_stays_valid(void) {
    tw_error error;
    struct rlimit before;
    TW_REQUIRE(getrlimit(RLIMIT_FSIZE, &before) == 0 && tw_trace_start(tw_scratch("trace").text, &error));
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, before.rlim_max});
    for (int i = 0; i < 100; i++) {
        tw_trace_client_wait("box:1", 0, 1);
    }
    setrlimit(RLIMIT_FSIZE, &before);
    CU_ASSERT(!tw_trace_is_on() && count_events("trace") > 1);
}

static void a_pipe_gets_one_ending(void) {
    tw_error error;
    int ends[2];
    char path[32];
    TW_REQUIRE(pipe(ends) == 0 && tw_format(path, sizeof path, "/dev/fd/%d", ends[1]) && tw_trace_start(path, &error));
    tw_trace_client_wait("box:1", 0, 1);
    tw_trace_finish();
    close(ends[1]);
    json_t *events = json_loadfd(ends[0], 0, NULL);
    CU_ASSERT(json_array_size(events) == 2);
    json_decref(events);
    close(ends[0]);
}

static void a_file_that_is_in_use_is_left_alone(void) {
    static const char *const NAMES[][2] = {
        {"a.b/trace.json", "a.b/trace.%d.json"}, {"a.b/trace", "a.b/trace.%d"}, {".trace", ".trace.%d"}};
    for (size_t i = 0; i < TW_COUNT(NAMES); i++) {
        tw_error error;
        char own[64];
        tw_format(own, sizeof own, NAMES[i][1], getpid());
        tw_scratch_write_text(NAMES[i][0], "[1, 2, 3]");
        const int other = open(tw_scratch(NAMES[i][0]).text, O_RDONLY);
        TW_REQUIRE(flock(other, LOCK_EX) == 0 && tw_trace_start(tw_scratch(NAMES[i][0]).text, &error));
        tw_trace_finish();
        CU_ASSERT(count_events(NAMES[i][0]) == 3 && count_events(own) == 1);
        close(other);
    }
}

TW_SUITE(TW_TEST(a_workers_names_stay_text), TW_TEST(a_trace_is_valid_before_it_is_finished),
         TW_TEST(a_file_that_cannot_grow_stays_valid), TW_TEST(a_pipe_gets_one_ending),
         TW_TEST(a_file_that_is_in_use_is_left_alone))
