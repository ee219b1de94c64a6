add_library(tw_coverage STATIC coverage.c)
target_link_libraries(tw_coverage PUBLIC tw_core)

add_subdirectory(cpu)
add_subdirectory(conformance)
if(GGML_INCLUDE_DIR)
    add_subdirectory(ggml)
endif()
