#include "client/plugin/op_map.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "client/plugin/remote.h"
#include "core/log.h"
#include "core/text.h"

#define DECLINED UINT16_MAX

// The remote's `op_map` maps ggml's numbers to these, found by name on first use.
typedef union {
    struct {
        uint16_t index; // in the worker's vocabulary, or DECLINED
        uint16_t known;
    };
    uint64_t packed;
} mapping;

static uint64_t type_key(enum ggml_type type) {
    return UINT64_C(1) << 62 | type;
}

static uint64_t op_key(enum ggml_op op, int32_t member) {
    return UINT64_C(1) << 63 | (uint64_t)op << 32 | (uint32_t)member;
}

static uint64_t warning_key(const char *text) {
    return tw_hash(0, text, strlen(text)) >> 2 | 1;
}

// If memory runs out, the name is merely looked up again.
static mapping remember(tw_remote *remote, uint64_t key, mapping found) {
    if (!tw_map_put(tw_remote_op_map(remote), key, found.packed)) {
        tw_log(TW_LOG_DEBUG, "out of memory for a lookup table");
    }
    return found;
}

static bool is_first_time(tw_remote *remote, const char *text) {
    const bool is_first = !tw_map_get(tw_remote_op_map(remote), warning_key(text), &(uint64_t){0});
    remember(remote, warning_key(text), (mapping){0});
    return is_first;
}

void tw_warn_about_lack(tw_remote *remote, const char *format, ...) {
    char what[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    if (!is_first_time(remote, what)) {
        return;
    }
    const char *theirs = tw_remote_info_of(remote)->ggml;
    char advice[256] = "";
    if (is_first_time(remote, "advice")) {
        tw_format(advice, sizeof advice,
                  ". What a worker lacks is computed another way or elsewhere, which can be slow; give it a llama.cpp "
                  "like this one (ggml %s) with --ggml DIR%s",
                  tw_ggml.version(), tw_remote_info_of(remote)->vocabulary.forms ? "" : ", and upgrade its Tensorwire");
    }
    tw_log(TW_LOG_WARN, "worker %s (%s%s) lacks %s%s", tw_cluster_address(tw_remote_row(remote)),
           *theirs ? "ggml " : "no ggml", theirs, what, advice);
}

bool tw_lacks_type(tw_remote *remote, enum ggml_type type) {
    mapping found = {0};
    return tw_map_get(tw_remote_op_map(remote), type_key(type), &found.packed) && found.index == DECLINED;
}

static mapping find_type(tw_remote *remote, enum ggml_type type) {
    mapping found = {0};
    if (tw_map_get(tw_remote_op_map(remote), type_key(type), &found.packed)) {
        return found;
    }
    const tw_vocabulary *theirs = &tw_remote_info_of(remote)->vocabulary;
    const int index = tw_vocabulary_find_type(theirs, tw_ggml.type_name(type));
    const bool agreed = index >= 0 && theirs->types[index].block_elements == tw_ggml.blck_size(type) &&
                        theirs->types[index].block_bytes == tw_ggml.type_size(type);
    found.index = agreed ? (uint16_t)index : DECLINED;
    return remember(remote, type_key(type), found);
}

static uint32_t our_revision(tw_op known) {
    tw_op_info ours = *tw_known_op(known);
    tw_ggml_adapt_op(&ours);
    return ours.revision;
}

// Revisions 3 and 4 of GATED_DELTA_NET differ only in what they promise about snapshots. A device takes their operands
// if it has their parameter (core/ops.def).
static bool has_same_operands(tw_op known, uint32_t ours, const tw_op_info *theirs) {
    return ours == theirs->revision || (known == TW_OP_GATED_DELTA_NET && ours >= 3 && theirs->params > 0 &&
                                        theirs->revision <= tw_known_op(known)->revision);
}

static bool may_lose_snapshots(tw_op known, const tw_op_info *theirs, const tw_tensor *node) {
    return known == TW_OP_GATED_DELTA_NET && theirs->revision == 4 && node->params[0] > 1 && our_revision(known) == 3;
}

static bool means_the_same(const tw_remote_info *info, const tw_op_info *theirs, tw_op known) {
    if (theirs->revision == 0 || !tw_ggml_op_may_cross(theirs->name)) {
        return false;
    }
    if (strcmp(info->ggml, tw_ggml_identify().text) == 0) {
        return true;
    }
    return known != TW_KNOWN_OPS && has_same_operands(known, our_revision(known), theirs);
}

static mapping find_op(tw_remote *remote, const struct ggml_tensor *node) {
    const int32_t member = node->op_params[0] && tw_ggml_is_family(node->op) ? node->op_params[0] : 0;
    mapping found = {0};
    if (tw_map_get(tw_remote_op_map(remote), op_key(node->op, member), &found.packed)) {
        return found;
    }
    char name[TW_MAX_WORD];
    tw_ggml_op_name(name, node->op, member);
    const tw_remote_info *info = tw_remote_info_of(remote);
    const int index = tw_vocabulary_find_op(&info->vocabulary, name);
    found.known = (uint16_t)tw_find_known_op(name);
    found.index =
        index >= 0 && means_the_same(info, &info->vocabulary.ops[index], found.known) ? (uint16_t)index : DECLINED;
    if (found.index == DECLINED && tw_ggml_op_may_cross(name)) {
        tw_warn_about_lack(remote, "%s", name);
    }
    return remember(remote, op_key(node->op, member), found);
}

tw_op tw_identify_op(tw_remote *remote, const struct ggml_tensor *node) {
    return find_op(remote, node).known;
}

bool tw_describe_shape(tw_remote *remote, tw_tensor *tensor, const struct ggml_tensor *from, tw_error *error) {
    tensor->type = find_type(remote, from->type).index;
    for (size_t dim = 0; dim < TW_MAX_DIMS; dim++) {
        tensor->ne[dim] = from->ne[dim];
        tensor->nb[dim] = from->nb[dim];
    }
    memcpy(tensor->name, from->name, strnlen(from->name, TW_MAX_NAME - 1));
    if (tensor->type != DECLINED && tensor->buffer != TW_NO_BUFFER) {
        tw_demands_add_type(tw_remote_info_of(remote)->demands, tensor->type);
    }
    return tensor->type != DECLINED || tw_fail(error, TW_UNSUPPORTED, "it lacks the type %s of tensor '%s'",
                                               tw_ggml.type_name(from->type), tensor->name);
}

bool tw_describe_op(tw_remote *remote, tw_tensor *node, const tw_tensor *tensors, const struct ggml_tensor *from,
                    tw_error *error) {
    const mapping op = find_op(remote, from);
    if (op.index == DECLINED) {
        return tw_fail(error, TW_UNSUPPORTED, "it cannot compute %s for tensor '%s'", tw_ggml.op_name(from->op),
                       from->name);
    }
    const tw_vocabulary *vocabulary = &tw_remote_info_of(remote)->vocabulary;
    const tw_op_info *theirs = &vocabulary->ops[op.index];
    node->op = op.index;
    tw_ggml_params_to_wire(node->params, from, op.known);
    if (from->src[0]) {
        tw_simplify_params(op.known, node->params, tw_ggml.type_name(from->src[0]->type), theirs->params,
                           vocabulary->forms);
    }
    const uint32_t lacking = tw_node_forms(op.known, node, tensors, vocabulary) & ~vocabulary->forms;
    if (lacking) {
        tw_warn_about_lack(remote, "%s %s", theirs->name, tw_form_text(lacking));
        return tw_fail(error, TW_UNSUPPORTED, "it has no %s %s, which tensor '%s' needs", theirs->name,
                       tw_form_text(lacking), from->name);
    }
    if (may_lose_snapshots(op.known, theirs, node)) {
        tw_warn_about_lack(remote, "%s with every snapshot", theirs->name);
        return tw_fail(error, TW_UNSUPPORTED, "its %s may leave out snapshots that tensor '%s' needs", theirs->name,
                       from->name);
    }
    const int unknown = tw_find_unknown_param(op.known, theirs, node->params);
    if (unknown >= 0) {
        tw_warn_about_lack(remote, "parameter %d of %s", unknown, theirs->name);
        return tw_fail(error, TW_UNSUPPORTED, "its %s has no parameter %d, which tensor '%s' uses", theirs->name,
                       unknown, from->name);
    }
    return true;
}
