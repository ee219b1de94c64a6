# Loops may be vectorised, but no two roundings merged into one: a fused kernel must give the bits of its parts.
# Tensors of different types share bytes.
add_compile_options(-ffp-contract=off -fno-trapping-math -fno-strict-aliasing $<$<CONFIG:Release>:-O3>)

# The conformance suite makes and reads its tensors with this too.
add_library(tw_rows STATIC formats.c row.c)
target_link_libraries(tw_rows PUBLIC tw_core)

add_library(engine-native-cpu MODULE
    assign.c engine.c pool.c program.c kernels/attention.c kernels/elementwise.c kernels/image.c kernels/matrix.c
    kernels/movement.c kernels/recurrent.c kernels/reduction.c kernels/rope.c)
target_link_libraries(engine-native-cpu PRIVATE tw_coverage tw_rows Threads::Threads)
set_target_properties(engine-native-cpu PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${TW_PRIVATE_DIRECTORY})
