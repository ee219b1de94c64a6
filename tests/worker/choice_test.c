// The default rule, on invented machines.
#include "worker/executor/choice.h"

#include "core/text.h"
#include "tests/core/checks.h"
#include "tests/suite.h"

#define DEVICE(engine, name, its_kind, address, its_standing)                                                          \
    {                                                                                                                  \
        .engine_name = (engine), .info = {name, .identity = {address}, .kind = TW_KIND_##its_kind},                    \
        .self_test.standing = (its_standing)                                                                           \
    }
#define GGML(name, kind, address) DEVICE("ggml", name, kind, address, TW_UNTESTED)
#define NATIVE(name, kind, address) DEVICE("native", name, kind, address, TW_TEST_PASSED)
#define FASTER(name, address) DEVICE("native", name, DISCRETE_GPU, address, TW_FASTER_THAN_GGML)
#define FAILED(name, address) DEVICE("native", name, DISCRETE_GPU, address, TW_TEST_FAILED)
#define CPUS GGML("CPU", CPU, ""), NATIVE("CPU", CPU, "")

static tw_offers found, chosen;
static tw_error error;

#define FIND(...) find((const tw_offer[]){__VA_ARGS__, {0}})
#define DEFAULTS_ARE(expected, ...) (FIND(__VA_ARGS__), defaults_are(expected))

static void find(const tw_offer *devices) {
    for (found.count = 0; devices[found.count].engine_name; found.count++) {
        found.devices[found.count] = devices[found.count];
    }
}

static bool defaults_are(const char *expected) {
    char names[256] = "";
    TW_INSIST(tw_choose_devices(&chosen, &found, &(tw_options){0}, &error));
    for (size_t i = 0; i < chosen.count; i++) {
        tw_append(names, sizeof names, "%s%s", i ? " " : "", tw_full_name(&chosen.devices[i]).text);
    }
    if (strcmp(names, expected) != 0) {
        printf("\nthe defaults are '%s'\n", names);
    }
    return strcmp(names, expected) == 0;
}

static void only_the_highest_kind_is_offered(void) {
    CU_ASSERT(DEFAULTS_ARE("native:Vulkan0", GGML("Vulkan0", INTEGRATED_GPU, "a"), CPUS,
                           NATIVE("Vulkan0", DISCRETE_GPU, "b")));
    CU_ASSERT(DEFAULTS_ARE("native:Vulkan0", CPUS, NATIVE("Vulkan0", INTEGRATED_GPU, "")));
    CU_ASSERT(DEFAULTS_ARE("native:CPU", NATIVE("CPU", CPU, ""), NATIVE("Vulkan0", NAMED_ONLY, "")));
    CU_ASSERT(DEFAULTS_ARE("", GGML("BLAS", NAMED_ONLY, "")));
}

#define UNTUNED(engine)                                                                                                \
    {                                                                                                                  \
        .engine_name = (engine), .info = { "CPU", .kind = TW_KIND_CPU, .is_untuned = true }                            \
    }

static void the_cpu_is_native_if_that_has_vector_kernels(void) {
    CU_ASSERT(DEFAULTS_ARE("native:CPU", CPUS, UNTUNED("reference")));
    CU_ASSERT_STRING_EQUAL(tw_offer_named(&found, "cpu")->engine_name, "native");
    CU_ASSERT(DEFAULTS_ARE("ggml:CPU", UNTUNED("native"), GGML("CPU", CPU, "")));
    CU_ASSERT_STRING_EQUAL(tw_offer_named(&found, "cpu")->engine_name, "ggml");
    CU_ASSERT(DEFAULTS_ARE("native:CPU", UNTUNED("reference"), UNTUNED("native")));
}

static void ggml_keeps_a_gpu_until_it_is_beaten_there(void) {
    CU_ASSERT(DEFAULTS_ARE("ggml:Vulkan0", GGML("Vulkan0", DISCRETE_GPU, "a"), NATIVE("CUDA0", DISCRETE_GPU, "a")));
    CU_ASSERT(DEFAULTS_ARE("ggml:CUDA0 native:CUDA1", GGML("CUDA0", DISCRETE_GPU, "a"),
                           GGML("CUDA1", DISCRETE_GPU, "b"), NATIVE("CUDA0", DISCRETE_GPU, "a"), FASTER("CUDA1", "b")));
    CU_ASSERT(DEFAULTS_ARE("native:Vulkan0", GGML("CUDA0", DISCRETE_GPU, "a"), NATIVE("CUDA0", DISCRETE_GPU, "a"),
                           FASTER("Vulkan0", "a")));
    CU_ASSERT(DEFAULTS_ARE("ggml:ROCm0", GGML("ROCm0", INTEGRATED_GPU, "a"), NATIVE("ROCm0", DISCRETE_GPU, "a")));
}

static void cuda_and_hip_come_before_vulkan(void) {
    CU_ASSERT(DEFAULTS_ARE("native:Vulkan2 native:CUDA0 native:ROCm0", NATIVE("Vulkan0", DISCRETE_GPU, "a"),
                           NATIVE("Vulkan1", DISCRETE_GPU, "b"), NATIVE("Vulkan2", DISCRETE_GPU, "c"),
                           NATIVE("CUDA0", DISCRETE_GPU, "b"), NATIVE("ROCm0", DISCRETE_GPU, "a")));
    CU_ASSERT(
        DEFAULTS_ARE("native:ROCm0", GGML("ROCm0", DISCRETE_GPU, "a"), FASTER("Vulkan0", "a"), FASTER("ROCm0", "a")));
}

static void a_failure_makes_way_for_the_next(void) {
    CU_ASSERT(DEFAULTS_ARE("native:Vulkan0", CPUS, FAILED("CUDA0", "a"), NATIVE("Vulkan0", DISCRETE_GPU, "a")));
    CU_ASSERT(DEFAULTS_ARE("native:Vulkan1", CPUS, FAILED("Vulkan0", "a"), NATIVE("Vulkan1", INTEGRATED_GPU, "b")));
    CU_ASSERT(DEFAULTS_ARE("native:CPU", CPUS, FAILED("CUDA0", "a"), FAILED("Vulkan0", "a")));
}

static void one_gpu_is_one_entry(void) {
    CU_ASSERT(DEFAULTS_ARE("ggml:CUDA0", GGML("CUDA0", DISCRETE_GPU, "a"), GGML("Vulkan0", DISCRETE_GPU, "a")));
    CU_ASSERT(
        DEFAULTS_ARE("native:Vulkan0", NATIVE("Vulkan0", DISCRETE_GPU, "a"), NATIVE("Vulkan1", DISCRETE_GPU, "a")));
    // Partitions.
    CU_ASSERT(DEFAULTS_ARE("ggml:ROCm0 ggml:ROCm1", GGML("ROCm0", DISCRETE_GPU, "a"), GGML("ROCm1", DISCRETE_GPU, "a"),
                           NATIVE("ROCm0", DISCRETE_GPU, "a")));
}

static void without_an_address_a_native_gpu_may_be_a_duplicate(void) {
    CU_ASSERT(DEFAULTS_ARE("ggml:SYCL0 ggml:Vulkan0", GGML("SYCL0", DISCRETE_GPU, ""),
                           GGML("Vulkan0", DISCRETE_GPU, ""), NATIVE("Vulkan0", DISCRETE_GPU, "a")));
    CU_ASSERT(
        DEFAULTS_ARE("native:CUDA0", NATIVE("CUDA0", INTEGRATED_GPU, "a"), NATIVE("Vulkan0", INTEGRATED_GPU, "")));
    CU_ASSERT(DEFAULTS_ARE("native:Vulkan0 native:Vulkan1", NATIVE("Vulkan0", DISCRETE_GPU, ""),
                           NATIVE("Vulkan1", DISCRETE_GPU, "")));
}

static void no_more_are_offered_than_a_worker_can_serve(void) {
    for (found.count = 0; found.count < TW_COUNT(found.devices); found.count++) {
        found.devices[found.count] = (tw_offer)GGML("CUDA0", DISCRETE_GPU, "");
    }
    CU_ASSERT(tw_choose_devices(&chosen, &found, &(tw_options){0}, &error) && chosen.count == TW_MAX_DEVICES);
}

static void one_gpu_may_be_tested_twice_but_not_served_twice(void) {
    FIND(GGML("CUDA0", DISCRETE_GPU, "a"), GGML("Vulkan0", DISCRETE_GPU, "a"), FASTER("Vulkan0", "a"),
         FASTER("Vulkan1", "b"));
    CU_ASSERT_PTR_EQUAL(tw_rival_of(&found.devices[2], &found), &found.devices[0]);
    CU_ASSERT_PTR_NULL(tw_rival_of(&found.devices[3], &found));
    tw_options options = {.devices = {"CUDA0", "native:Vulkan0"}, .device_count = 2};
    CU_ASSERT(tw_failed_with(tw_choose_devices(&chosen, &found, &options, &error), &error, TW_INVALID, "the same GPU"));
    options.action = TW_SELF_TEST;
    CU_ASSERT(tw_choose_devices(&chosen, &found, &options, &error) && chosen.count == 2);
}

TW_SUITE(TW_TEST(only_the_highest_kind_is_offered), TW_TEST(the_cpu_is_native_if_that_has_vector_kernels),
         TW_TEST(ggml_keeps_a_gpu_until_it_is_beaten_there), TW_TEST(cuda_and_hip_come_before_vulkan),
         TW_TEST(a_failure_makes_way_for_the_next), TW_TEST(one_gpu_is_one_entry),
         TW_TEST(without_an_address_a_native_gpu_may_be_a_duplicate),
         TW_TEST(no_more_are_offered_than_a_worker_can_serve),
         TW_TEST(one_gpu_may_be_tested_twice_but_not_served_twice))
