# The CUDA engine's own host code and kernels, compiled for the CPU against the headers in this folder. It stays out of
# the folder where rpc-worker looks for engines. Tests copy it into installations of their own.
enable_language(CXX)
set_source_files_properties(${TW_GPU_KERNEL_SOURCES} PROPERTIES LANGUAGE CXX)
add_library(emulated-gpu MODULE blocks.c runtime.c streams.c ${TW_GPU_HOST_SOURCES} ${TW_GPU_KERNEL_SOURCES})
target_include_directories(emulated-gpu PRIVATE .)
target_compile_definitions(emulated-gpu PRIVATE TW_GPU_TARGETS="emulation")
target_compile_features(emulated-gpu PRIVATE cxx_std_17)
target_compile_options(emulated-gpu PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Og -g1 -Werror -Wno-unknown-pragmas -Wno-shadow -Wno-unused-parameter -fno-exceptions -fno-strict-aliasing>)
target_link_libraries(emulated-gpu PRIVATE tw_lowering Threads::Threads)
set_target_properties(emulated-gpu PROPERTIES
    CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
