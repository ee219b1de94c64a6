#include "backends/vulkan/code.h"

// clang-format off
#define TW_KERNEL(identifier, file, threads) \
    extern const uint32_t tw_code_##file[], tw_size_##file; \
    __asm__(".pushsection .rodata\n.balign 4\n" \
            "tw_size_" #file ": .long 1f - tw_code_" #file "\n" \
            "tw_code_" #file ": .incbin \"" TW_CODE_FOLDER "/" #file ".spv\"\n" \
            "1: .popsection");
// clang-format on
#pragma GCC visibility push(hidden)
#include "shaders/kernels.def"
#pragma GCC visibility pop
#undef TW_KERNEL

tw_vk_code tw_vk_code_of(tw_gpu_kernel kernel) {
    const tw_vk_code all[] = {
#define TW_KERNEL(identifier, file, threads) {tw_code_##file, tw_size_##file},
#include "shaders/kernels.def"
    };
    return all[kernel];
}
