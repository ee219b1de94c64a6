// An answer is filed under a key that leaves out batch size and context length. That is safe because the worker checks
// each node again when it compiles, and computes on its CPU whatever the device refuses or lacks room for. A native
// engine may have no such CPU behind it, so its answers depend on nothing that the key leaves out.
#include "client/plugin/abilities.h"

#include <string.h>

#include "client/plugin/buffer.h"
#include "client/plugin/fatal.h"
#include "client/plugin/in_place.h"
#include "client/plugin/process.h"
#include "client/plugin/remote.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/rules/rules.h"
#include "proto/convert.h"

#define OPERANDS (TW_MAX_SOURCES + 1)
#define MAX_SLACK (UINT64_C(1) << 48)

typedef struct {
    Tw__Support support;
    uint64_t slack;
    int64_t extents[OPERANDS][TW_MAX_DIMS];
    size_t next; // the next answer with this key, or 0
} ability;

struct tw_abilities {
    ability *answers;
    size_t count;
    size_t capacity;
    tw_map first_by_key;
};

tw_abilities *tw_abilities_new(void) {
    return tw_new(tw_abilities);
}

// A node with its sources as leaves, the node last.
typedef struct {
    tw_tensor tensors[OPERANDS];
    size_t count;
    tw_op known;
    bool plain; // nothing but F32 and I32, in contiguous rows, and no operand is empty
    bool quantized;
    uint32_t forms;
    uint64_t key;
} question;

static const tw_tensor *node_of(const question *asked) {
    return &asked->tensors[asked->count - 1];
}

static uint64_t key_of(const question *asked, const tw_type_info *types) {
    const tw_tensor *node = node_of(asked);
    uint64_t key = tw_hash(node->op, node->src, sizeof node->src);
    for (size_t i = 0; i < asked->count; i++) {
        key = tw_hash(key, &asked->tensors[i].type, sizeof asked->tensors[i].type);
        key += tw_tensor_is_empty(&asked->tensors[i]);
    }
    uint32_t params_in_use = 0;
    for (size_t at = 0; at < TW_MAX_PARAMS; at++) {
        params_in_use |= (uint32_t)(node->params[at] != 0) << at;
    }
    key = tw_hash(key + asked->plain, &params_in_use, sizeof params_in_use);
    key = tw_hash(key, &asked->forms, sizeof asked->forms);

    const tw_tensor *sources = asked->tensors;
    if (asked->known == TW_OP_FLASH_ATTN_EXT && asked->count > 3) {
        const int64_t heads[] = {sources[1].ne[0], sources[2].ne[0], sources[0].ne[2], sources[1].ne[2]};
        key = tw_hash(key, heads, sizeof heads);
    } else if (asked->known == TW_OP_OUT_PROD && asked->count > 2) {
        const bool broadcasts = sources[0].ne[2] != sources[1].ne[2] || sources[0].ne[3] != sources[1].ne[3];
        key = tw_hash(key, &broadcasts, sizeof broadcasts);
    } else if (asked->known == TW_OP_CONV_2D && asked->count > 2) {
        const bool has_packed_kernel = tw_is_packed(&sources[0], &types[sources[0].type], TW_MAX_DIMS);
        key = tw_hash(key, &has_packed_kernel, sizeof has_packed_kernel);
    } else if (asked->quantized) {
        // Padding depends on the row length. Nothing would catch a wrong guess for weights, so their whole shape
        // counts.
        key = tw_hash(key, node->ne, asked->known == TW_OP_NONE ? sizeof node->ne : sizeof node->ne[0]);
    }
    return key;
}

static bool add_operand(tw_remote *remote, question *asked, const struct ggml_tensor *from, tw_error *error) {
    tw_tensor *tensor = &asked->tensors[asked->count++];
    tw_tensor_init(tensor);
    asked->plain &= (from->type == GGML_TYPE_F32 || from->type == GGML_TYPE_I32) && from->nb[0] == sizeof(float);
    const bool is_described = tw_describe_shape(remote, tensor, from, error);
    asked->plain &= !tw_tensor_is_empty(tensor);
    return is_described;
}

// False if the worker's vocabulary cannot express the node.
static bool pose(tw_remote *remote, question *asked, const struct ggml_tensor *node) {
    tw_error declined;
    int32_t sources[TW_MAX_SOURCES];
    asked->count = 0;
    asked->plain = true;
    asked->quantized = tw_ggml.blck_size(node->type) > 1;
    asked->known = tw_identify_op(remote, node);
    for (size_t slot = 0; slot < TW_MAX_SOURCES; slot++) {
        const bool present = node->src[slot] && asked->known != TW_OP_NONE;
        sources[slot] = present ? (int32_t)asked->count : TW_NO_TENSOR;
        if (present && !add_operand(remote, asked, node->src[slot], &declined)) {
            return false;
        }
    }
    tw_tensor *last = &asked->tensors[asked->count];
    if (!add_operand(remote, asked, node, &declined)) {
        return false;
    }
    memcpy(last->src, sources, sizeof sources);
    if (asked->known != TW_OP_NONE && !tw_describe_op(remote, last, asked->tensors, node, &declined)) {
        return false;
    }
    const tw_vocabulary *theirs = &tw_remote_info_of(remote)->vocabulary;
    asked->forms = tw_node_forms(asked->known, last, asked->tensors, theirs);
    asked->key = key_of(asked, theirs->types);
    return true;
}

// Ops for which some backend wants scratch space at some sizes, and none at others.
static bool may_want_scratch(tw_op op) {
    return op == TW_OP_FLASH_ATTN_EXT || op == TW_OP_MUL_MAT_ID || op == TW_OP_ARGSORT || op == TW_OP_TOP_K ||
           op == TW_OP_CUMSUM;
}

// What is enough for a larger node is taken to be enough for this one. llama.cpp builds its largest graph first.
static bool covers(const ability *answer, const question *asked) {
    bool larger = true;
    for (size_t i = 0; i < asked->count; i++) {
        for (size_t dim = 0; dim < TW_MAX_DIMS; dim++) {
            larger &= answer->extents[i][dim] >= asked->tensors[i].ne[dim];
        }
    }
    return larger || (answer->slack == 0 && !may_want_scratch(asked->known));
}

// The oldest answer that applies, so that a node gets the same slack whenever it is asked about.
static const ability *recall(const tw_abilities *abilities, const question *asked, bool about_size) {
    uint64_t index;
    if (!tw_map_get(&abilities->first_by_key, asked->key, &index)) {
        return NULL;
    }
    const ability *answer = &abilities->answers[index];
    while (answer && about_size && !covers(answer, asked)) {
        answer = answer->next ? &abilities->answers[answer->next] : NULL;
    }
    return answer;
}

static const ability *file_answer(tw_abilities *abilities, const question *asked, const tw_answer *given) {
    ability *answers = tw_grow(abilities->answers, &abilities->capacity, abilities->count + 1, sizeof *answers);
    if (!answers) {
        return NULL;
    }
    abilities->answers = answers;
    uint64_t index;
    if (tw_map_get(&abilities->first_by_key, asked->key, &index)) {
        while (answers[index].next) {
            index = answers[index].next;
        }
        answers[index].next = abilities->count;
    } else if (!tw_map_put(&abilities->first_by_key, asked->key, abilities->count)) {
        return NULL;
    }
    ability *answer = &answers[abilities->count++];
    *answer = (ability){.support = given->support, .slack = TW_MIN(given->slack, MAX_SLACK)};
    for (size_t i = 0; i < asked->count; i++) {
        memcpy(answer->extents[i], asked->tensors[i].ne, sizeof answer->extents[i]);
    }
    return answer;
}

static const ability *ask(tw_remote *remote, question *asked) {
    // Once the session has failed, claiming everything keeps nodes here, where computing them reports the failure.
    static const ability after_failure = {.support = TW__SUPPORT__SUPPORT_DEVICE};
    static const ability malformed = {.support = TW__SUPPORT__SUPPORT_NONE};

    tw_session *session = tw_cluster_session(tw_remote_row(remote));
    tw_graph_message query;
    tw_answer given;
    tw_error error;
    tw_session_counts(session)->queries++;
    const bool answered =
        tw_graph_to_message(&query, &(tw_graph){asked->tensors, asked->count, OPERANDS}, &error) &&
        tw_cluster_ask(tw_remote_row(remote), &TW_COMMAND(QUERY, query, &query.message), &given, &error);
    tw_graph_message_free(&query);
    if (answered && given.refusal[0]) {
        tw_log(TW_LOG_DEBUG, "worker %s declines %s", tw_cluster_address(tw_remote_row(remote)), given.refusal);
        return &malformed;
    }
    const ability *answer = answered ? file_answer(tw_remote_abilities(remote), asked, &given) : NULL;
    if (!answer) {
        tw_session_fail_for_memory(session); // unless it has failed already
    }
    return answer ? answer : &after_failure;
}

static const ability *recall_or_ask(tw_remote *remote, question *asked, bool about_size) {
    const ability *answer = recall(tw_remote_abilities(remote), asked, about_size);
    return answer ? answer : ask(remote, asked);
}

// A newer ggml may give an op one more source, or make one optional. Only the worker can say what it makes of that.
static bool has_usual_sources(const question *asked) {
    bool usual = asked->known != TW_KNOWN_OPS;
    for (size_t slot = 0; usual && slot < TW_MAX_SOURCES; slot++) {
        const unsigned operand = tw_signatures[asked->known].sources[slot];
        usual = node_of(asked)->src[slot] == TW_NO_TENSOR ? !operand || operand & TW_OPTIONAL : operand;
    }
    return usual;
}

static bool is_op(const struct ggml_tensor *tensor, const char *name) {
    return strcmp(tw_ggml.op_name(tensor->op), name) == 0;
}

// Ids that a sort has produced are never -1. Nor are those of the made-up node with which llama.cpp asks where to put
// weights, which lie in an empty buffer meanwhile.
static bool may_skip_ids(const question *asked, const struct ggml_tensor *node) {
    if ((asked->known != TW_OP_MUL_MAT_ID && asked->known != TW_OP_ADD_ID) || !tw_ggml_may_skip_ids()) {
        return false;
    }
    const struct ggml_tensor *weights = node->src[asked->known == TW_OP_ADD_ID], *ids = node->src[2];
    while (ids->src[0] && (is_op(ids, "VIEW") || is_op(ids, "RESHAPE") || is_op(ids, "CONT"))) {
        ids = ids->src[0];
    }
    return !is_op(ids, "ARGSORT") && !is_op(ids, "TOP_K") &&
           !(weights->buffer && tw_ggml.backend_buffer_get_size(weights->buffer) == 0);
}

// A device that has taken over may lack what the first one had.
static bool has_been_withdrawn(tw_remote *remote, const question *asked) {
    const tw_remote_info *info = tw_remote_info_of(remote);
    if (!tw_demands_allow_op(info->demands, node_of(asked)->op)) {
        tw_warn_about_lack(remote, "%s since another device took over", info->vocabulary.ops[node_of(asked)->op].name);
        return true;
    }
    for (size_t i = 0; i < asked->count; i++) {
        const uint32_t type = asked->tensors[i].type;
        if (!tw_demands_allow_type(info->demands, type)) {
            tw_warn_about_lack(remote, "the type %s since another device took over", info->vocabulary.types[type].name);
            return true;
        }
    }
    return false;
}

// The scheduler asks every device about every node. A worker that holds nothing and may be away is worth waking only
// for a node that is about its own buffers, as when llama.cpp asks where to put weights.
static bool would_wake_in_vain(tw_remote *remote, const question *asked, const struct ggml_tensor *node) {
    bool is_concerned = tw_is_placed_on(remote, node);
    for (size_t slot = 0; slot < TW_MAX_SOURCES; slot++) {
        is_concerned |= node->src[slot] && tw_is_placed_on(remote, node->src[slot]);
    }
    return !is_concerned && !recall(tw_remote_abilities(remote), asked, false);
}

static bool supports(tw_remote *remote, question *asked, const struct ggml_tensor *from) {
    const tw_tensor *node = node_of(asked);
    if (asked->known == TW_OP_NONE || tw_op_is_view(asked->known) || tw_tensor_is_empty(node)) {
        return true;
    }
    if (has_been_withdrawn(remote, asked)) {
        return false;
    }
    const tw_vocabulary *theirs = &tw_remote_info_of(remote)->vocabulary;
    const tw_op_info *op = &theirs->ops[node->op];
    if (!(theirs->forms & TW_FORM_SKIPPED_IDS) && may_skip_ids(asked, from)) {
        tw_warn_about_lack(remote, "%s %s", op->name, tw_form_text(TW_FORM_SKIPPED_IDS));
        return false;
    }
    // llama.cpp has another way to compute attention, which on the device beats flash attention on the worker's CPU.
    const bool is_attention = asked->known == TW_OP_FLASH_ATTN_EXT;
    if (!is_attention && asked->plain && !asked->forms && op->dependable && has_usual_sources(asked)) {
        return true;
    }
    if (tw_session_is_dormant(tw_cluster_session(tw_remote_row(remote))) && would_wake_in_vain(remote, asked, from)) {
        return false;
    }
    const Tw__Support support = recall_or_ask(remote, asked, false)->support;
    if (support == TW__SUPPORT__SUPPORT_NONE) {
        tw_warn_about_lack(remote, "%s for some types or shapes", op->name);
    }
    return is_attention ? support == TW__SUPPORT__SUPPORT_DEVICE : support != TW__SUPPORT__SUPPORT_NONE;
}

// placement.c reports all the types of weights in one warning, but only a preloaded plugin gets to see them.
static void warn_about_types(tw_remote *remote, const question *asked, const struct ggml_tensor *node) {
    const bool reads_weights =
        asked->known == TW_OP_MUL_MAT || asked->known == TW_OP_MUL_MAT_ID || asked->known == TW_OP_GET_ROWS;
    const size_t first = reads_weights && tw_variable_names_us("LD_PRELOAD");
    for (size_t slot = first; asked->known != TW_OP_NONE && slot <= TW_MAX_SOURCES; slot++) {
        const struct ggml_tensor *operand = slot < TW_MAX_SOURCES ? node->src[slot] : node;
        if (operand && tw_lacks_type(remote, operand->type)) {
            tw_warn_about_lack(remote, "the type %s", tw_ggml.type_name(operand->type));
        }
    }
}

// llama.cpp puts a KV cache on a device without asking about its type, and its scheduler aborts when it finds out.
static void stop_if_misplaced(tw_remote *remote, const struct ggml_tensor *leaf) {
    if (leaf->op == GGML_OP_NONE && tw_is_placed_on(remote, leaf) && tw_lacks_type(remote, leaf->type)) {
        tw_error error;
        tw_error_set(&error, TW_UNSUPPORTED,
                     "worker %s lacks the type %s of tensor '%s', which llama.cpp has put there. Give the worker a "
                     "llama.cpp that has it (rpc-worker --ggml DIR), or choose another type with -ctk and -ctv",
                     tw_cluster_address(tw_remote_row(remote)), tw_ggml.type_name(leaf->type), leaf->name);
        tw_stop(TW_EXIT_BAD_SETUP, &error);
    }
}

bool tw_worker_supports(tw_remote *remote, const struct ggml_tensor *node) {
    question asked;
    const bool is_posed = pose(remote, &asked, node), supported = is_posed && supports(remote, &asked, node);
    if (!is_posed) {
        stop_if_misplaced(remote, node);
        warn_about_types(remote, &asked, node);
    }
    return supported;
}

static bool has_types(tw_remote *remote, const struct ggml_tensor *node) {
    tw_tensor described = {0};
    tw_error lack;
    bool has_all = tw_describe_shape(remote, &described, node, &lack);
    for (size_t slot = 0; slot < TW_MAX_SOURCES; slot++) {
        has_all &= !node->src[slot] || tw_describe_shape(remote, &described, node->src[slot], &lack);
    }
    return has_all;
}

bool tw_remote_supports(tw_remote *remote, const struct ggml_tensor *node) {
    tw_stop_if_forked();
    tw_remote_lock(remote);
    const bool supported = tw_works_in_place(remote, node)
                               ? tw_worker_supports(remote, node->view_src) && has_types(remote, node)
                               : tw_worker_supports(remote, node);
    tw_remote_unlock(remote);
    return supported;
}

bool tw_remote_has_declined_type(tw_remote *remote, enum ggml_type type) {
    tw_remote_lock(remote);
    const bool declined = tw_lacks_type(remote, type);
    tw_remote_unlock(remote);
    return declined;
}

// A node that gets less room than its device wants runs on the worker's CPU.
static bool may_need_slack(tw_remote *remote, const struct ggml_tensor *tensor) {
    return !tw_remote_info_of(remote)->exact_sizes && !tensor->view_src && !tw_ggml.is_empty(tensor) &&
           tw_ggml_allows_slack(tensor);
}

uint64_t tw_remote_slack(tw_remote *remote, const struct ggml_tensor *tensor) {
    if (!may_need_slack(remote, tensor)) {
        return 0;
    }
    question asked;
    tw_stop_if_forked();
    tw_remote_lock(remote);
    const uint64_t slack = pose(remote, &asked, tensor) ? recall_or_ask(remote, &asked, true)->slack : 0;
    tw_remote_unlock(remote);
    return slack;
}

uint64_t tw_remote_known_slack(tw_remote *remote, const struct ggml_tensor *node) {
    question asked;
    const ability *answer = may_need_slack(remote, node) && pose(remote, &asked, node)
                                ? recall(tw_remote_abilities(remote), &asked, true)
                                : NULL;
    return answer ? answer->slack : 0;
}
