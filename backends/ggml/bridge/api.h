// ggml's functions, looked up at run time: the library is whichever one the user's program or worker has.
#pragma once

#include <gguf.h>

#include "backends/ggml/bridge/abi.h"
#include "core/error.h"
#include "core/model_listing.h"

// clang-format off
#define TW_GGML_FUNCTIONS(X)                                                                                           \
    X(version) X(commit) X(log_set) X(set_abort_callback) X(init) X(free) X(threadpool_params_default)                 \
    X(op_name) X(unary_op_name) X(glu_op_name) X(type_name) X(blck_size) X(type_size) X(get_type_traits)               \
    X(tensor_overhead) X(new_tensor_1d) X(add) X(get_name) X(nbytes) X(is_empty) X(is_contiguous)                      \
    X(graph_overhead_custom) X(new_graph_custom) X(build_forward_expand) X(graph_nodes)                                \
    X(backend_register) X(backend_unload) X(backend_load_all) X(backend_load_all_from_path)                            \
    X(backend_reg_count) X(backend_reg_by_name) X(backend_reg_name) X(backend_reg_get_proc_address)                    \
    X(backend_dev_count) X(backend_dev_get) X(backend_dev_name) X(backend_dev_description) X(backend_dev_type)         \
    X(backend_dev_memory) X(backend_dev_get_props) X(backend_dev_backend_reg) X(backend_dev_init)                      \
    X(backend_dev_buffer_type) X(backend_dev_supports_op) X(backend_dev_supports_buft)                                 \
    X(backend_cpu_buffer_type) X(backend_buft_alloc_buffer) X(backend_buft_get_alignment)                              \
    X(backend_buft_get_max_size) X(backend_buft_get_alloc_size) X(backend_buft_is_host) X(backend_buft_get_device)     \
    X(backend_buffer_init) X(backend_buffer_free) X(backend_buffer_get_base) X(backend_buffer_clear)                   \
    X(backend_buffer_init_tensor) X(backend_tensor_set) X(backend_tensor_get) X(backend_tensor_memset)                 \
    X(backend_tensor_copy) X(backend_free) X(backend_get_device) X(backend_synchronize)                                \
    X(backend_graph_compute_async) X(backend_cpu_buffer_from_ptr) X(get_first_tensor) X(get_next_tensor)

#define TW_GGUF_FUNCTIONS(X)                                                                                           \
    X(init_from_file) X(free) X(get_data_offset) X(get_n_tensors) X(get_tensor_name) X(get_tensor_offset)              \
    X(get_tensor_size) X(find_key) X(get_kv_type) X(get_val_data) X(get_val_str) X(get_arr_type) X(get_arr_n)          \
    X(get_arr_data)
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a member's name
#define TW_GGML_MEMBER(name) __typeof__(ggml_##name) *name;
#define TW_GGUF_MEMBER(name) __typeof__(gguf_##name) *name;
// NOLINTEND(bugprone-macro-parentheses)

// `tw_ggml.nbytes(t)` calls ggml_nbytes(t).
extern struct tw_ggml_functions { TW_GGML_FUNCTIONS(TW_GGML_MEMBER) } tw_ggml;

extern struct tw_gguf_functions { TW_GGUF_FUNCTIONS(TW_GGUF_MEMBER) } tw_gguf;

// Fills both tables from a dlopen() handle of libggml, then probes the layouts.
TW_MUST_CHECK bool tw_ggml_bind(void *library, tw_error *error);

tw_model_lister tw_gguf_list_tensors;

// Checks abi.h against the loaded ggml, whose own API version does not change with its layouts.
TW_MUST_CHECK bool tw_ggml_probe(tw_error *error);
