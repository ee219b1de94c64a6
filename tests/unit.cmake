# The CUnit suites, which need neither ggml nor a network, and the fuzzers.
file(GLOB helpers CONFIGURE_DEPENDS core/*.c)
list(FILTER helpers EXCLUDE REGEX "_test\\.c$")
add_library(tw_test_helpers STATIC ${helpers})
target_link_libraries(tw_test_helpers PUBLIC tw_core)

# The rig plays the front whenever its device queue would sleep.
add_library(tw_queue_rig STATIC worker/fake_engine.c worker/queue_rig.c)
target_link_libraries(tw_queue_rig PUBLIC tw_executor tw_front tw_test_helpers)
target_link_options(tw_queue_rig INTERFACE LINKER:--wrap=tw_channel_sleep)

set(core_libraries tw_core)
set(proto_libraries tw_sockets)
set(worker_libraries tw_executor tw_front)
set(client_libraries tw_client tw_planning)

file(GLOB unit_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
    core/*_test.c proto/*_test.c worker/*_test.c client/*_test.c)
list(REMOVE_ITEM unit_sources client/plugin_test.c)
add_custom_target(unit-tests)
foreach(source IN LISTS unit_sources)
    string(REGEX MATCH "^(.+)/(.+)_test\\.c$" matched ${source})
    set(folder ${CMAKE_MATCH_1})
    set(name ${CMAKE_MATCH_2})
    set(target ${folder}-${name}-test)
    add_executable(${target} ${source})
    target_link_libraries(${target} PRIVATE tw_test_helpers ${${folder}_libraries} PkgConfig::CUNIT)
    set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_dependencies(unit-tests ${target})
    add_test(NAME ${folder}/${name} COMMAND ${target})
    set_tests_properties(${folder}/${name} PROPERTIES LABELS unit TIMEOUT 60)
endforeach()
target_link_libraries(worker-device_queue-test PRIVATE tw_queue_rig)
target_sources(client-solver-test PRIVATE client/random_cluster.c)

add_executable(tw-solver-bench client/random_cluster.c client/solver_bench.c)
target_link_libraries(tw-solver-bench PRIVATE tw_planning)

add_subdirectory(fuzz)
