#include "backends/cpu/assign.h"

#include "backends/cpu/kernels/kernels.h"

static const struct {
    tw_kernel *kernel;
    tw_task_count *count;
} DEFINITIONS[TW_KNOWN_OPS] = {
#define TW_NATIVE_OP(op, kernel, tasks, ...) [TW_OP_##op] = {tw_cpu_##kernel, tw_cpu_count_##tasks},
#include "backends/native_ops.def"
#undef TW_NATIVE_OP
};

int64_t tw_cpu_count_one(const tw_operand *node) {
    (void)node;
    return 1;
}

int64_t tw_cpu_count_rows(const tw_operand *node) {
    return tw_row_count(node);
}

int64_t tw_cpu_count_matrices(const tw_operand *node) {
    return node->ne[2] * node->ne[3];
}

// The other two fusions need no kernel of their own: see tw_epilogue.
void tw_cpu_assign(tw_job *job, tw_fusion fusion) {
    const tw_operand *node = job->nodes[0];
    job->kernel = fusion == TW_FUSED_GATE ? tw_cpu_gated_matmul : DEFINITIONS[node->op].kernel;
    job->tasks = DEFINITIONS[node->op].count(node);
    if (fusion == TW_FUSED_ROPE) {
        job->tasks = tw_cpu_count_row_classes(node);
    }
}
