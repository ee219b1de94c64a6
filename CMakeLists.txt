cmake_minimum_required(VERSION 3.21)
project(tensorwire VERSION 0.1.0 LANGUAGES C)

option(TW_BUILD_TESTS "Build the tests and their tools" OFF)
option(TW_SANITIZE "Build with ASan, UBSan and allocation faults" OFF)
option(TW_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
option(TW_FUZZ "Build the libFuzzer targets (needs clang)" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# What users never name themselves: the executor and the engines.
set(TW_PRIVATE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tensorwire)

add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wvla -fstack-protector-strong
    $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes>)
add_compile_definitions(_GNU_SOURCE TW_VERSION="${PROJECT_VERSION}")
add_link_options(LINKER:-z,relro,-z,now,--as-needed)
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/generated)

if(TW_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
endif()
if(TW_SANITIZE_THREADS)
    add_compile_options(-fsanitize=thread)
    add_link_options(-fsanitize=thread)
endif()
if(TW_FUZZ)
    add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq>=4.3)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto>=3)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)

# Only ggml's headers are needed: its library is whichever one the user's program or worker has.
find_path(GGML_INCLUDE_DIR ggml-backend.h HINTS ${PROJECT_SOURCE_DIR}/.deps/include $ENV{LLAMA_PREFIX}/include)
if(NOT GGML_INCLUDE_DIR)
    message(STATUS "ggml's headers were not found, so the plugin and the ggml engine are left out. "
        "To have them, run deploy/setup or set GGML_INCLUDE_DIR.")
endif()

add_subdirectory(core)
add_subdirectory(proto)
add_subdirectory(backends)
add_subdirectory(worker)
add_subdirectory(client)

if(TW_BUILD_TESTS)
    if(NOT GGML_INCLUDE_DIR)
        message(FATAL_ERROR "The tests need ggml: run deploy/setup")
    endif()
    enable_testing()
    add_subdirectory(tests)
endif()

include(deploy/packaging.cmake)
