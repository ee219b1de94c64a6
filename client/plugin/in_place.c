#include "client/plugin/in_place.h"

#include "backends/ggml/bridge/staging.h"
#include "client/plugin/buffer.h"

bool tw_works_in_place(tw_remote *remote, const struct ggml_tensor *node) {
    if (!node->view_src || tw_op_is_view(tw_identify_op(remote, node))) {
        return false;
    }
    return node->view_src->op != GGML_OP_NONE || tw_is_placed_on(remote, node->view_src);
}

bool tw_compute_on_client(tw_remote *remote, struct ggml_tensor *node, tw_error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static ggml_backend_t cpu;
    static ggml_backend_buffer_t staging;
    tw_remote_lock(remote);
    const tw_op op = tw_identify_op(remote, node);
    tw_remote_unlock(remote);

    pthread_mutex_lock(&lock);
    cpu = cpu ? cpu : tw_ggml.backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
    const bool computed =
        ((cpu && tw_ggml.backend_dev_supports_op(tw_ggml.backend_get_device(cpu), node)) ||
         tw_fail(error, TW_UNSUPPORTED, "neither it nor this machine's CPU can compute %s for tensor '%s'",
                 tw_ggml.op_name(node->op), node->name)) &&
        tw_ggml_compute_staged(cpu, &staging, op, node, error);
    pthread_mutex_unlock(&lock);
    return computed;
}
