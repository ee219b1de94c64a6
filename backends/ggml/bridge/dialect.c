#include "backends/ggml/bridge/dialect.h"

#include <assert.h>
#include <inttypes.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "core/map.h"
#include "core/parameters.h"
#include "core/text.h"

static_assert(GGML_MAX_OP_PARAMS == TW_MAX_PARAMS * sizeof(int32_t), "parameters are copied whole");
static_assert(GGML_MAX_SRC == TW_MAX_SOURCES && GGML_MAX_DIMS == TW_MAX_DIMS, "tensors are copied field by field");

// How to tell that a ggml has some change: by a function that came with it, or else by the first release that is known
// to have it. A function is better, since llama.cpp changes ggml daily and raises its version only now and then.
typedef struct {
    const char *function;
    int release;
} change;

// clang-format off
#define SINCE(major, minor) {NULL, TW_GGML_RELEASE(major, minor)}
#define WITH(function) {"ggml_" #function, 0}
// clang-format on

// What an op was before a change, newest change first.
static const struct {
    const char *op;
    change until;
    uint32_t revision;
    uint32_t params;
} HISTORY[] = {
    {"DSV4_HC_PRE", WITH(dsv4_hc_pre_gated), 1, 0},
    {"FLASH_ATTN_EXT", WITH(flash_attn_ext_set_n_kv_max), 1, 4},
    {"MUL_MAT", WITH(prec_set_src), 1, 2},
    {"MUL_MAT_ID", WITH(prec_set_src), 1, 2},
    {"ROPE", SINCE(0, 21), 1, 15},
    {"ROPE_BACK", SINCE(0, 21), 1, 15},
    {"SSM_SCAN", SINCE(0, 20), 1, 0},
    {"GATED_DELTA_NET", SINCE(1, 0), 3, 1},
    {"GATED_DELTA_NET", SINCE(0, 15), 2, 0},
    {"GATED_DELTA_NET", SINCE(0, 12), 1, 0},
    {"MUL_MAT", SINCE(0, 11), 1, 1},
};

static const struct {
    tw_form form;
    change since;
} FORMS[] = {
    {TW_FORM_KV_ROWS, WITH(flash_attn_ext_rows)},  {TW_FORM_SKIPPED_IDS, SINCE(1, 0)},
    {TW_FORM_EXACT_YARN, WITH(rope_set_truncate)}, {TW_FORM_PRECISIONS, WITH(prec_set_src)},
    {TW_FORM_STRIDED_SCALE, SINCE(1, 0)},          {TW_FORM_NO_COMB, SINCE(0, 26)},
    {TW_FORM_SET_BF16_ROWS, SINCE(1, 0)},          {TW_FORM_HALF_TRI, SINCE(1, 0)},
};

static int release_of(const char *version) {
    char *rest;
    const long major = strtol(version, &rest, 10);
    const long minor = *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;
    return TW_GGML_RELEASE((int)TW_MIN(TW_MAX(major, 0), 999), (int)TW_MIN(TW_MAX(minor, 0), 999));
}

bool tw_ggml_is_at_least(int release) {
    return release_of(tw_ggml.version()) >= release;
}

bool tw_ggml_is_unchecked(const char *version) {
    return release_of(version) > release_of(TW_GGML_NEWEST_KNOWN);
}

static bool has(change which) {
    return which.function ? tw_ggml_find(which.function) != NULL : tw_ggml_is_at_least(which.release);
}

// Hashes the code of the library that holds ggml's op constructors.
static int hash_library(struct dl_phdr_info *library, size_t size, void *hash) {
    (void)size;
    for (const ElfW(Phdr) *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum;
         segment++) {
        const uintptr_t start = library->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && (uintptr_t)tw_ggml.add - start < segment->p_memsz) {
            *(uint64_t *)hash = tw_hash(0, (const void *)start, segment->p_memsz); // NOLINT(performance-no-int-to-ptr)
            return true;
        }
    }
    return false;
}

tw_ggml_identity tw_ggml_identify(void) {
    static _Atomic uint64_t build;
    tw_ggml_identity identity;
    if (strcmp(tw_ggml.commit(), "unknown") != 0 && !strstr(tw_ggml.commit(), "dirty")) {
        tw_format(identity.text, sizeof identity.text, "%s (%s)", tw_ggml.version(), tw_ggml.commit());
        return identity;
    }
    uint64_t hash = build;
    if (!hash) {
        dl_iterate_phdr(hash_library, &hash);
        build = hash;
    }
    tw_format(identity.text, sizeof identity.text, "%s (%s, build %08" PRIx32 ")", tw_ggml.version(), tw_ggml.commit(),
              (uint32_t)hash);
    return identity;
}

// Ops are recognised by name, since the header that we compiled with may number them differently.
static bool is_op(enum ggml_op op, const char *name) {
    return strcmp(tw_ggml.op_name(op), name) == 0;
}

bool tw_ggml_is_family(enum ggml_op op) {
    return is_op(op, "UNARY") || is_op(op, "GLU");
}

void tw_ggml_op_name(char word[TW_MAX_WORD], enum ggml_op op, int32_t member) {
    if (is_op(op, "UNARY")) {
        tw_format(word, TW_MAX_WORD, "UNARY.%s", tw_ggml.unary_op_name((enum ggml_unary_op)member));
    } else if (is_op(op, "GLU")) {
        tw_format(word, TW_MAX_WORD, "GLU.%s", tw_ggml.glu_op_name((enum ggml_glu_op)member));
    } else {
        tw_format(word, TW_MAX_WORD, "%s", tw_ggml.op_name(op));
    }
}

// Custom ops carry function pointers, SLEEP would let a client spin a device for as long as it likes, and no backend
// has a working kernel for FLASH_ATTN_BACK.
bool tw_ggml_op_may_cross(const char *word) {
    return !strstr(word, "CUSTOM") && strcmp(word, "SLEEP") != 0 && strcmp(word, "FLASH_ATTN_BACK") != 0;
}

void tw_ggml_adapt_op(tw_op_info *op) {
    for (size_t i = 0; i < TW_COUNT(HISTORY); i++) {
        if (strcmp(op->name, HISTORY[i].op) == 0 && !has(HISTORY[i].until)) {
            op->revision = HISTORY[i].revision;
            op->params = HISTORY[i].params;
        }
    }
}

uint32_t tw_ggml_forms(void) {
    uint32_t forms = 0;
    for (size_t i = 0; i < TW_COUNT(FORMS); i++) {
        forms |= has(FORMS[i].since) ? FORMS[i].form : 0;
    }
    return forms;
}

// It came at some point after 0.26, and no function came with it.
bool tw_ggml_may_skip_ids(void) {
    return tw_ggml_is_at_least(TW_GGML_RELEASE(0, 26));
}

bool tw_ggml_allows_slack(const struct ggml_tensor *tensor) {
    return !tw_ggml_newer.op_alloc_size_may_expand || tensor->op == GGML_OP_NONE ||
           tw_ggml.blck_size(tensor->type) > 1 || tw_ggml_newer.op_alloc_size_may_expand(tensor->op);
}

static int32_t unit_scale(tw_op op) {
    return op == TW_OP_DSV4_HC_PRE && has((change)WITH(dsv4_hc_pre_gated)) ? TW_BITS_OF_ONE : 0;
}

void tw_ggml_params_to_wire(int32_t params[TW_MAX_PARAMS], const struct ggml_tensor *tensor, tw_op op) {
    memcpy(params, tensor->op_params, sizeof tensor->op_params);
    if (params[0] && (tw_ggml_is_family(tensor->op) || (params[0] == 1 && op == TW_OP_SSM_SCAN))) {
        params[0] = 0;
    }
    params[0] ^= unit_scale(op);
}

void tw_ggml_params_from_wire(struct ggml_tensor *tensor, tw_op op, const int32_t params[TW_MAX_PARAMS],
                              int32_t member) {
    memcpy(tensor->op_params, params, sizeof tensor->op_params);
    tensor->op_params[0] ^= unit_scale(op);
    if (tw_ggml_is_family(tensor->op)) {
        tensor->op_params[0] = member;
    } else if (params[0] == 0 && op == TW_OP_SSM_SCAN) {
        tensor->op_params[0] = 1;
    }
}
