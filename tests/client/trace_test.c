#include "client/link/trace.h"

#include <jansson.h>
#include <string.h>

#include "core/graph.h"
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

TW_SUITE(TW_TEST(a_workers_names_stay_text))
