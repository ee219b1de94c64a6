#include "client/session/successor.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "core/forms.h"

#define LACKING (-1)

// ---- Ops and types

// Returns the successor's number for an op of the earlier device. Only one and the same ggml says what a foreign op
// means.
static int find_op(const tw_remote_info *earlier, const tw_remote_info *successor, uint32_t op) {
    const tw_op_info *old = &earlier->vocabulary.ops[op];
    const int found = tw_vocabulary_find_op(&successor->vocabulary, old->name);
    const bool is_alike = found >= 0 && old->revision && successor->vocabulary.ops[found].revision == old->revision &&
                          (tw_find_known_op(old->name) != TW_KNOWN_OPS || strcmp(earlier->ggml, successor->ggml) == 0);
    return is_alike ? found : LACKING;
}

static bool are_same_type(const tw_type_info *a, const tw_type_info *b) {
    return strcmp(a->name, b->name) == 0 && a->block_elements == b->block_elements && a->block_bytes == b->block_bytes;
}

static int find_type(const tw_remote_info *earlier, const tw_remote_info *successor, uint32_t type) {
    const tw_type_info *old = &earlier->vocabulary.types[type];
    const int found = tw_vocabulary_find_type(&successor->vocabulary, old->name);
    return found >= 0 && old->block_elements && are_same_type(old, &successor->vocabulary.types[found]) ? found
                                                                                                        : LACKING;
}

static bool lacks_op(const tw_op_info *op, tw_error *error) {
    return tw_fail(error, TW_UNSUPPORTED, "its engine lacks %s, or has another revision of it than before", op->name);
}

static bool lacks_type(const tw_type_info *type, tw_error *error) {
    return tw_fail(error, TW_UNSUPPORTED, "it lacks the type %s", type->name);
}

// Whether every command for the earlier device means the same to this one, just as it is.
static bool understands_all(const tw_vocabulary *had, const tw_vocabulary *has, tw_error *error) {
    for (uint32_t i = 0; i < had->op_count; i++) {
        const tw_op_info *old = &had->ops[i], *new = &has->ops[i];
        if (old->revision && (i >= has->op_count || strcmp(old->name, new->name) != 0 ||
                              old->revision != new->revision || old->params > new->params)) {
            return lacks_op(old, error);
        }
    }
    for (uint32_t i = 0; i < had->type_count; i++) {
        if (had->types[i].block_elements && (i >= has->type_count || !are_same_type(&had->types[i], &has->types[i]))) {
            return lacks_type(&had->types[i], error);
        }
    }
    const uint32_t lacking = had->forms & ~has->forms & TW_ALL_FORMS;
    return !lacking || tw_fail(error, TW_UNSUPPORTED, "it lacks ops %s", tw_form_text(lacking));
}

static bool meets_demand_for_op(const tw_remote_info *earlier, const tw_remote_info *successor, uint32_t op,
                                tw_error *error) {
    uint32_t params, forms;
    if (!tw_demands_have_op(earlier->demands, op, &params, &forms)) {
        return true;
    }
    const tw_op_info *old = &earlier->vocabulary.ops[op];
    const int found = find_op(earlier, successor, op);
    if (found == LACKING) {
        return lacks_op(old, error);
    }
    const uint32_t lacking = forms & ~successor->vocabulary.forms;
    if (lacking) {
        return tw_fail(error, TW_UNSUPPORTED, "it lacks %s %s", old->name, tw_form_text(lacking));
    }
    return params <= successor->vocabulary.ops[found].params ||
           tw_fail(error, TW_UNSUPPORTED, "it lacks parameter %" PRIu32 " of %s", params - 1, old->name);
}

static bool meets_demands(const tw_remote_info *earlier, const tw_remote_info *successor, tw_error *error) {
    const tw_vocabulary *had = &earlier->vocabulary;
    const uint32_t type_of_checkpoints = tw_whole_buffer(earlier, TW_NO_BUFFER, 0, TW_USAGE_ANY).type;
    for (uint32_t type = 0; type < had->type_count; type++) {
        const bool is_used = type == type_of_checkpoints || tw_demands_have_type(earlier->demands, type);
        if (is_used && find_type(earlier, successor, type) == LACKING) {
            return lacks_type(&had->types[type], error);
        }
    }
    for (uint32_t op = 0; op < had->op_count; op++) {
        if (!meets_demand_for_op(earlier, successor, op, error)) {
            return false;
        }
    }
    // This form shows only in the data, so nobody knows whether it has been used.
    return !(had->forms & ~successor->vocabulary.forms & TW_FORM_SKIPPED_IDS) ||
           tw_fail(error, TW_UNSUPPORTED, "it lacks ops %s", tw_form_text(TW_FORM_SKIPPED_IDS));
}

// ---- Layout

// A device is named after its backend, and a number: "CUDA1".
static size_t backend_length(const char *name) {
    size_t length = strlen(name);
    while (length && isdigit((unsigned char)name[length - 1])) {
        length--;
    }
    return length;
}

static bool have_same_backend(const tw_remote_info *a, const tw_remote_info *b) {
    const size_t length = backend_length(a->name);
    return length == backend_length(b->name) && strncmp(a->name, b->name, length) == 0 && strcmp(a->ggml, b->ggml) == 0;
}

// Returns why the successor would get other bytes than the earlier device had, or NULL.
static const char *clash_of_layouts(const tw_remote_info *earlier, const tw_remote_info *successor) {
    if (successor->alignment > earlier->alignment) {
        return "it needs a stricter alignment";
    }
    // One backend pads weights alike on all of its devices. The worker itself checks each node's scratch space.
    const bool is_same_backend = have_same_backend(earlier, successor);
    if (!successor->exact_sizes && (earlier->exact_sizes || !is_same_backend)) {
        return "it may pad them, and they have no room for that";
    }
    if (successor->opaque_weights && !earlier->opaque_weights) {
        return "it rearranges weights, so it cannot take them from a checkpoint";
    }
    const bool keeps_order = is_same_backend && successor->opaque_weights;
    if (earlier->opaque_weights && !keeps_order && tw_demands_have_quantized_state(earlier->demands)) {
        return "the earlier device may have rearranged the quantized tensors of a checkpoint";
    }
    return NULL;
}

// ---- Taking over

bool tw_check_successor(const tw_remote_info *earlier, const tw_remote_info *successor, tw_error *error) {
    const char *clash = clash_of_layouts(earlier, successor);
    if (clash) {
        return tw_fail(error, TW_UNSUPPORTED, "its %s lays tensors out in another way: %s", successor->name, clash);
    }
    if (tw_demands_have_all_reduce(earlier->demands) && !successor->all_reduces) {
        return tw_fail(error, TW_UNSUPPORTED,
                       "its release of Tensorwire lacks the all-reduce that a tensor split uses");
    }
    return successor->renumbers ? meets_demands(earlier, successor, error)
                                : understands_all(&earlier->vocabulary, &successor->vocabulary, error);
}

bool tw_must_renumber(const tw_remote_info *earlier, const tw_remote_info *successor) {
    tw_error difference;
    return !understands_all(&earlier->vocabulary, &successor->vocabulary, &difference);
}

void tw_renumber_to_message(tw_renumber_message *storage, const tw_remote_info *earlier,
                            const tw_remote_info *successor) {
    const tw_vocabulary *had = &earlier->vocabulary;
    Tw__Renumber *message = &storage->message;
    tw__renumber__init(message);
    message->ops = storage->ops;
    message->types = storage->types;
    message->lacking_ops = storage->lacking_ops;
    message->lacking_types = storage->lacking_types;
    for (uint32_t op = 0; op < had->op_count; op++) {
        const int found = find_op(earlier, successor, op);
        message->ops[message->n_ops++] = (uint32_t)(found + 1);
        if (found == LACKING) {
            message->lacking_ops[message->n_lacking_ops++] = (char *)had->ops[op].name;
        }
    }
    for (uint32_t type = 0; type < had->type_count; type++) {
        const int found = find_type(earlier, successor, type);
        message->types[message->n_types++] = (uint32_t)(found + 1);
        if (found == LACKING) {
            message->lacking_types[message->n_lacking_types++] = (char *)had->types[type].name;
        }
    }
}

void tw_withdraw_lacks(const tw_remote_info *earlier, const tw_remote_info *successor) {
    tw_demands_withdraw_all_reduce(earlier->demands, !successor->all_reduces);
    for (uint32_t op = 0; op < earlier->vocabulary.op_count; op++) {
        tw_demands_withdraw_op(earlier->demands, op, find_op(earlier, successor, op) == LACKING);
    }
    for (uint32_t type = 0; type < earlier->vocabulary.type_count; type++) {
        tw_demands_withdraw_type(earlier->demands, type, find_type(earlier, successor, type) == LACKING);
    }
}
