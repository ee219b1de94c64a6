// The ops and types that one device understands. Peers match them by name, never by number.
#pragma once

#include "core/limits.h"

#define TW_MAX_PARAMS 16
#define TW_MAX_WORD 48 // the name of an op or a type, with its terminator

typedef enum {
#define TW_OP(identifier, name, revision, params) TW_OP_##identifier,
#include "core/ops.def"
#undef TW_OP
    TW_KNOWN_OPS
} tw_op;

typedef enum {
#define TW_TYPE(identifier, name, elements, bytes) TW_TYPE_##identifier,
#include "core/types.def"
#undef TW_TYPE
    TW_KNOWN_TYPES
} tw_type;

typedef struct {
    char name[TW_MAX_WORD];
    uint32_t revision; // rises when the meaning changes; 0 if the device lacks the op
    uint32_t params;   // how many parameters the device understands; later ones must be 0
    bool dependable;   // always runs on F32 and I32 operands with contiguous rows, so nobody need ask
} tw_op_info;

typedef struct {
    char name[TW_MAX_WORD];
    uint32_t block_elements; // 0 if the device lacks the type
    uint32_t block_bytes;
} tw_type_info;

// On a worker the first entries are those of tw_op and tw_type, and any more are foreign: its ggml has them, and our
// tables do not. A client holds whatever list the worker sent, and assumes nothing about its order.
typedef struct {
    tw_op_info ops[TW_MAX_OPS];
    tw_type_info types[TW_MAX_TYPES];
    uint32_t op_count;
    uint32_t type_count;
    uint32_t forms; // of core/forms.h
} tw_vocabulary;

// All known ops at their newest revision and in all their forms, and all known types.
void tw_vocabulary_init(tw_vocabulary *vocabulary);

const tw_op_info *tw_known_op(tw_op op);
const tw_type_info *tw_known_type(tw_type type);

// TW_KNOWN_OPS if the name is foreign.
tw_op tw_find_known_op(const char *name);

// The index of the entry with that name, or -1.
int tw_vocabulary_find_op(const tw_vocabulary *vocabulary, const char *name);
int tw_vocabulary_find_type(const tw_vocabulary *vocabulary, const char *name);

// Ops that only describe another tensor's bytes, and compute nothing.
static inline bool tw_op_is_view(uint32_t op) {
    return op == TW_OP_VIEW || op == TW_OP_RESHAPE || op == TW_OP_PERMUTE || op == TW_OP_TRANSPOSE;
}

static inline bool tw_op_is_gated_unit(uint32_t op) {
    return op >= TW_OP_REGLU && op <= TW_OP_SWIGLU_CLAMP;
}

static inline bool tw_op_changes_sources(uint32_t op) {
    return op == TW_OP_OPT_STEP_ADAMW || op == TW_OP_OPT_STEP_SGD;
}
