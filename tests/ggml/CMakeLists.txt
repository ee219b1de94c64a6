add_library(future-ggml MODULE ../tools/future_ggml.c)
target_link_libraries(future-ggml PRIVATE real_ggml)
# It calls nothing of libggml's, but must lead to it.
target_link_options(future-ggml PRIVATE LINKER:--no-as-needed,-Bsymbolic)
set_target_properties(future-ggml PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(ggml-bridge-test bridge_test.c)
target_compile_definitions(ggml-bridge-test PRIVATE TW_FUTURE_GGML="$<TARGET_FILE:future-ggml>")
target_link_libraries(ggml-bridge-test PRIVATE tw_ggml_bridge PkgConfig::CUNIT)
set_target_properties(ggml-bridge-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(ggml-bridge-test future-ggml)
add_test(NAME ggml/bridge COMMAND ggml-bridge-test)
set_tests_properties(ggml/bridge PROPERTIES LABELS unit TIMEOUT 60)

set(llama_1 ${PROJECT_SOURCE_DIR}/.deps/llama-1)
add_executable(tw-recent-ops recent_ops.c)
target_include_directories(tw-recent-ops SYSTEM PRIVATE ${llama_1}/include)
target_link_libraries(tw-recent-ops PRIVATE ${llama_1}/lib/libggml.so ${llama_1}/lib/libggml-base.so m)
target_link_options(tw-recent-ops PRIVATE LINKER:--allow-shlib-undefined,--disable-new-dtags)
