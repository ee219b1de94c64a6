#include "backends/vulkan/code.h"

// clang-format off
#define EMBED(file) \
    extern const uint32_t tw_code_##file[], tw_size_##file; \
    __asm__(".pushsection .rodata\n.balign 4\n" \
            "tw_size_" #file ": .long 1f - tw_code_" #file "\n" \
            "tw_code_" #file ": .incbin \"" TW_CODE_FOLDER "/" #file ".spv\"\n" \
            "1: .popsection");
#define TW_KERNEL(identifier, file, threads) EMBED(file##_0) EMBED(file##_1) EMBED(file##_2)
// clang-format on
#pragma GCC visibility push(hidden)
#include "shaders/kernels.def"
#pragma GCC visibility pop
#undef TW_KERNEL

tw_vk_code tw_vk_code_of(tw_gpu_kernel kernel, int types) {
    const tw_vk_code all[][TW_ALL_TYPES + 1] = {
#define CODE(file)                                                                                                     \
    { tw_code_##file, tw_size_##file }
#define TW_KERNEL(identifier, file, threads) {CODE(file##_0), CODE(file##_1), CODE(file##_2)},
#include "shaders/kernels.def"
    };
    return all[kernel][types];
}
