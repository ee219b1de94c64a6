# What the engine and the client's plugin both need to talk to a ggml.
add_library(tw_ggml_bridge STATIC bridge/api.c bridge/dialect.c bridge/probe.c)
target_include_directories(tw_ggml_bridge SYSTEM PUBLIC ${GGML_INCLUDE_DIR})
target_link_libraries(tw_ggml_bridge PUBLIC tw_core ${CMAKE_DL_LIBS})

add_library(engine-ggml MODULE buffer.c device.c engine.c fallback.c library.c program.c words.c)
target_link_libraries(engine-ggml PRIVATE tw_ggml_bridge)
set_target_properties(engine-ggml PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${TW_PRIVATE_DIRECTORY})
