# One engine, compiled for each toolkit that is found. The compilers are called directly, since CMake's own support for
# HIP does not know Debian's layout.
set(TW_CUDA_TARGETS "75;80;90;100;120" CACHE STRING "Compute capabilities to compile for; empty for no CUDA engine")
set(TW_HIP_TARGETS "gfx906;gfx90a;gfx1030" CACHE STRING "AMD GPUs to compile for; empty for no HIP engine")

set(host_sources device.c engine.c gpus.c instances.c memory.c peer_copies.c program.c)
set(kernel_sources kernels/attention.cu kernels/general.cu kernels/matmul.cu kernels/matvec.cu)
list(TRANSFORM host_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(TRANSFORM kernel_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(TW_GPU_HOST_SOURCES ${host_sources} CACHE INTERNAL "")
set(TW_GPU_KERNEL_SOURCES ${kernel_sources} CACHE INTERNAL "")

# What the compiler says about each kernel is kept beside its object, as NAME.log, and shown if it fails.
function(add_gpu_engine api targets)
    foreach(source IN LISTS kernel_sources)
        cmake_path(GET source STEM name)
        set(stem ${CMAKE_CURRENT_BINARY_DIR}/${api}-${name})
        add_custom_command(OUTPUT ${stem}.o
            COMMAND sh -c "\"$@\" 2>\"$0\" || { cat \"$0\"; exit 1; }" ${stem}.log
                ${ARGN} -std=c++17 -O3 -I${PROJECT_SOURCE_DIR} -MD -MF ${stem}.d -c ${source} -o ${stem}.o
            DEPENDS ${source} DEPFILE ${stem}.d VERBATIM)
        list(APPEND objects ${stem}.o)
    endforeach()
    list(JOIN targets " " targets)
    add_library(engine-native-${api} MODULE ${host_sources} ${objects})
    target_compile_definitions(engine-native-${api} PRIVATE "TW_GPU_TARGETS=\"${targets}\"")
    target_link_libraries(engine-native-${api} PRIVATE tw_lowering Threads::Threads)
    target_link_options(engine-native-${api} PRIVATE LINKER:--no-undefined,--exclude-libs,ALL)
    set_target_properties(engine-native-${api} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${TW_PRIVATE_DIRECTORY})
endfunction()

if(NOT CUDAToolkit_ROOT AND EXISTS ${PROJECT_SOURCE_DIR}/.deps/cuda)
    set(CUDAToolkit_ROOT ${PROJECT_SOURCE_DIR}/.deps/cuda)
endif()
find_package(CUDAToolkit 11.7 QUIET)
if(CUDAToolkit_FOUND AND TW_CUDA_TARGETS)
    execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known)
    foreach(target IN LISTS TW_CUDA_TARGETS)
        if(known MATCHES "sm_${target}\n")
            list(APPEND cuda_targets sm_${target})
        else()
            message(STATUS "CUDA ${CUDAToolkit_VERSION} does not know sm_${target}; such a GPU will compile the PTX.")
        endif()
    endforeach()
    # Nothing newer than sm_75 is used, so all targets are made from one PTX, which takes most of the time.
    # The two warnings are of code and constants that an instance leaves unused.
    list(APPEND cuda_targets compute_75)
    list(JOIN cuda_targets "," codes)
    add_gpu_engine(cuda "${cuda_targets}" ${CUDAToolkit_NVCC_EXECUTABLE} -arch=compute_75 -code=${codes}
        -prec-div=false -prec-sqrt=false -diag-suppress=128,177 -Werror=all-warnings --resource-usage
        -Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics)
    # The runtime is linked in, so the engine needs nothing but the driver.
    target_link_libraries(engine-native-cuda PRIVATE CUDA::cudart_static)
elseif(TW_CUDA_TARGETS)
    message(STATUS "No CUDA toolkit of 11.7 or later was found, so the native CUDA engine is left out.")
endif()

set(rocm_places ENV ROCM_PATH /opt/rocm)
find_program(HIPCC hipcc HINTS ${rocm_places} PATH_SUFFIXES bin)
find_path(HIP_INCLUDE_DIR hip/hip_runtime_api.h HINTS ${rocm_places} PATH_SUFFIXES include)
find_library(HIP_LIBRARY amdhip64 HINTS ${rocm_places} PATH_SUFFIXES lib)
if(HIPCC AND HIP_INCLUDE_DIR AND HIP_LIBRARY AND TW_HIP_TARGETS)
    list(TRANSFORM TW_HIP_TARGETS PREPEND --offload-arch= OUTPUT_VARIABLE architectures)
    add_gpu_engine(hip "${TW_HIP_TARGETS}" ${CMAKE_COMMAND} -E env HIP_PLATFORM=amd ${HIPCC} ${architectures} -DTW_HIP
        -fno-hip-fp32-correctly-rounded-divide-sqrt -fPIC -fvisibility=hidden -fno-exceptions)
    target_compile_definitions(engine-native-hip PRIVATE TW_HIP __HIP_PLATFORM_AMD__)
    target_include_directories(engine-native-hip SYSTEM PRIVATE ${HIP_INCLUDE_DIR})
    target_link_libraries(engine-native-hip PRIVATE ${HIP_LIBRARY})
elseif(TW_HIP_TARGETS)
    message(STATUS "hipcc and its runtime were not found, so the native HIP engine is left out.")
endif()
