file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(tw_core STATIC ${sources})
target_link_libraries(tw_core PUBLIC m Threads::Threads)

if(TW_SANITIZE AND TW_BUILD_TESTS)
    target_sources(tw_core PRIVATE ${PROJECT_SOURCE_DIR}/tests/tools/allocation_faults.c)
    target_compile_definitions(tw_core PRIVATE TW_FAULT_INJECTION)
endif()
