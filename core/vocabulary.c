#include "core/vocabulary.h"

#include <string.h>

#include "core/forms.h"

static const tw_op_info KNOWN_OPS[] = {
#define TW_OP(identifier, name, revision, params) {name, revision, params, false},
#include "core/ops.def"
#undef TW_OP
};

static const tw_type_info KNOWN_TYPES[] = {
#define TW_TYPE(identifier, name, elements, bytes) {name, elements, bytes},
#include "core/types.def"
#undef TW_TYPE
};

void tw_vocabulary_init(tw_vocabulary *vocabulary) {
    memset(vocabulary, 0, sizeof *vocabulary);
    memcpy(vocabulary->ops, KNOWN_OPS, sizeof KNOWN_OPS);
    memcpy(vocabulary->types, KNOWN_TYPES, sizeof KNOWN_TYPES);
    vocabulary->op_count = TW_KNOWN_OPS;
    vocabulary->type_count = TW_KNOWN_TYPES;
    vocabulary->forms = TW_ALL_FORMS;
}

const tw_op_info *tw_known_op(tw_op op) {
    return &KNOWN_OPS[op];
}

const tw_type_info *tw_known_type(tw_type type) {
    return &KNOWN_TYPES[type];
}

tw_op tw_find_known_op(const char *name) {
    tw_op op = 0;
    while (op < TW_KNOWN_OPS && strcmp(KNOWN_OPS[op].name, name) != 0) {
        op++;
    }
    return op;
}

int tw_vocabulary_find_op(const tw_vocabulary *vocabulary, const char *name) {
    for (uint32_t i = 0; i < vocabulary->op_count; i++) {
        if (strcmp(vocabulary->ops[i].name, name) == 0) {
            return (int)i;
        }
    }
    return -1;
}

int tw_vocabulary_find_type(const tw_vocabulary *vocabulary, const char *name) {
    for (uint32_t i = 0; i < vocabulary->type_count; i++) {
        if (strcmp(vocabulary->types[i].name, name) == 0) {
            return (int)i;
        }
    }
    return -1;
}
