# These programs find the engines as the executor does, so they lie beside it.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${TW_PRIVATE_DIRECTORY})

function(add_engine_program name)
    add_executable(${name} ${ARGN})
    target_link_libraries(${name} PRIVATE tw_executor tw_test_helpers PkgConfig::CUNIT)
    add_dependencies(${name} engine-native-cpu engine-ggml)
endfunction()

add_engine_program(tw-conformance-test conformance_test.c)
add_engine_program(tw-cpu-test cpu_test.c)
add_engine_program(tw-passes-test passes_test.c fusable_graph.c)
add_engine_program(tw-ops-page ops_page.c)

foreach(suite conformance cpu passes)
    add_test(NAME backends/${suite} COMMAND tw-${suite}-test)
endforeach()
add_test(NAME backends/ops_page
    COMMAND sh -c "\"$0\" | diff \"$1\" - || { echo \"docs/ops.md is stale; run: $0 > $1\"; exit 1; }"
        $<TARGET_FILE:tw-ops-page> ${PROJECT_SOURCE_DIR}/docs/ops.md)
set_tests_properties(backends/conformance backends/cpu backends/passes backends/ops_page PROPERTIES
    ENVIRONMENT "LLAMA_PREFIX=${llama};GGML_DISABLE_VULKAN=1")
