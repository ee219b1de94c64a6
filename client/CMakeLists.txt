add_library(tw_client STATIC
    settings.c worker_list.c
    link/batch.c link/copy.c link/digest_memo.c link/greeting.c link/inbound.c link/link.c link/model_file.c
    link/progress.c link/pump.c link/reads.c link/stream.c link/trace.c link/uploads.c
    recovery/checkpoint.c recovery/effects.c recovery/image.c recovery/indices.c recovery/journal.c recovery/mirror.c
    recovery/origins.c recovery/rebuild.c recovery/recovery.c recovery/restore.c recovery/spool.c)
target_link_libraries(tw_client PUBLIC tw_sockets PkgConfig::JANSSON)

add_executable(tensorwire cli/arguments.c cli/main.c cli/run.c)
target_link_libraries(tensorwire PRIVATE tw_client)
add_subdirectory(status)

if(NOT GGML_INCLUDE_DIR)
    return()
endif()

add_library(plugin SHARED
    plugin/abilities.c plugin/backend.c plugin/buffer.c plugin/capture.c plugin/entry.c plugin/fatal.c
    plugin/programs.c plugin/registry.c plugin/remote.c plugin/words.c)
target_link_libraries(plugin PRIVATE tw_client tw_ggml_bridge)
# It has threads, so it must never be unloaded.
target_link_options(plugin PRIVATE LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plugin/exports.map)
set_target_properties(plugin PROPERTIES OUTPUT_NAME tensorwire)
add_dependencies(tensorwire plugin)
