// The bridge against tools/future_ggml.c, whose layouts it has never seen.
#include <dlfcn.h>
#include <string.h>

#include "backends/ggml/bridge/objects.h"
#include "core/text.h"
#include "tests/suite.h"

static char calls_made[256];

static void note(const char *call) {
    tw_append(calls_made, sizeof calls_made, "%s ", call);
}

static void free_buffer(ggml_backend_buffer_t buffer) {
    (void)buffer;
    note("free");
}

static void *get_base(ggml_backend_buffer_t buffer) {
    note("base");
    return buffer;
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    (void)buffer;
    note(value == 7 ? "clear" : "clear with another value");
}

static void reset(ggml_backend_buffer_t buffer) {
    (void)buffer;
    note("reset");
}

static void set_one(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data, size_t offset,
                    size_t size) {
    (void)buffer, (void)tensor, (void)data, (void)offset, (void)size;
    note("set_tensor");
}

static void set_batch(ggml_backend_buffer_t buffer, struct ggml_tensor *const *tensors, const void *const *data,
                      const size_t *offsets, const size_t *sizes, size_t count) {
    (void)buffer, (void)tensors, (void)data;
    note(count == 1 && offsets[0] == 2 && sizes[0] == 3 ? "set_tensor_n" : "set_tensor_n with other arguments");
}

static bool bind_future(const char *broken, tw_error *error) {
    setenv("FUTURE_BREAKS", broken, true);
    void *library = dlopen(TW_FUTURE_GGML, RTLD_NOW);
    TW_REQUIRE(library);
    return tw_ggml_bind(library, error);
}

static void calls_that_were_inserted_moved_or_dropped_are_found(void) {
    static const tw_ggml_buffer_calls calls = {
        free_buffer, get_base, .clear = clear, .reset = reset, .set_tensor = set_one, .set_tensor_n = set_batch};
    tw_error error;
    TW_REQUIRE(bind_future("nothing", &error));
    struct ggml_tensor tensor = {.buffer = tw_ggml_make_buffer(NULL, &calls, &error, 16)};
    size_t (*unknown_calls)(ggml_backend_buffer_t) = tw_ggml_find("future_unknown_calls");
    CU_ASSERT_EQUAL(unknown_calls(tensor.buffer), 0);
    CU_ASSERT_PTR_EQUAL(tw_ggml_buffer_context(tensor.buffer, &calls), &error);
    CU_ASSERT_PTR_NULL(tw_ggml_buffer_context(tensor.buffer, &(tw_ggml_buffer_calls){.free_buffer = reset}));
    CU_ASSERT_FALSE(tw_ggml_has_init_tensor(tensor.buffer));
    tw_ggml.backend_buffer_clear(tensor.buffer, 7);
    tw_ggml.backend_buffer_reset(tensor.buffer);
    tw_ggml.backend_tensor_set(&tensor, "abc", 2, 3);
    tw_ggml.backend_buffer_free(tensor.buffer);
    CU_ASSERT_STRING_EQUAL(calls_made, "clear base reset set_tensor_n free ");
}

static void a_ggml_that_cannot_be_trusted_is_refused_with_the_difference_and_the_remedy(void) {
    tw_error error;
    CU_ASSERT_FALSE(bind_future("clear", &error));
    CU_ASSERT(strstr(error.message,
                     "the clear of its buffers cannot be found; use a llama.cpp with ggml 0.12 to 1.0") != NULL);
    CU_ASSERT_FALSE(bind_future("rms_norm", &error));
    CU_ASSERT(strstr(error.message, "it has changed parameter 0 of RMS_NORM; use a llama.cpp with") != NULL);
    CU_ASSERT_FALSE(tw_ggml_bind(dlopen("libm.so.6", RTLD_NOW), &error));
    CU_ASSERT(strstr(error.message, "it has no ggml_version") != NULL);
}

TW_SUITE(TW_TEST(calls_that_were_inserted_moved_or_dropped_are_found),
         TW_TEST(a_ggml_that_cannot_be_trusted_is_refused_with_the_difference_and_the_remedy))
