#include "core/rules/rules.h"

#include <stdio.h>
#include <string.h>

#include "core/graph_notation.h"
#include "core/rules/validate.h"
#include "core/text.h"
#include "tests/core/bounds.h"
#include "tests/core/mutate_graph.h"
#include "tests/suite.h"

#define MUTANTS_PER_CASE 300

typedef struct {
    const char *ops;     // names, with spaces between them
    const char *node;    // as in graph_notation.h
    const char *refusal; // a part of the message, or NULL if the node is valid
} rule_case;

#define VIEWS "RESHAPE VIEW PERMUTE TRANSPOSE"
#define ARITHMETIC "ADD SUB MUL DIV"
#define UNARY                                                                                                          \
    "SQR SQRT LOG SIN COS SCALE CLAMP LEAKY_RELU FILL CUMSUM NORM RMS_NORM L2_NORM UNARY.ABS UNARY.SGN UNARY.NEG "     \
    "UNARY.STEP UNARY.TANH UNARY.ELU UNARY.RELU UNARY.SIGMOID UNARY.GELU UNARY.GELU_QUICK UNARY.SILU UNARY.HARDSWISH " \
    "UNARY.HARDSIGMOID UNARY.EXP UNARY.EXPM1 UNARY.SOFTPLUS UNARY.GELU_ERF UNARY.XIELU UNARY.FLOOR UNARY.CEIL "        \
    "UNARY.ROUND UNARY.TRUNC"
#define GATED "GLU.REGLU GLU.GEGLU GLU.SWIGLU GLU.SWIGLU_OAI GLU.GEGLU_ERF GLU.GEGLU_QUICK GLU.SWIGLU_CLAMP"
#define GRADIENTS "SILU_BACK SIGMOID_BACK RMS_NORM_BACK SOFT_MAX_BACK"
#define MASKS "DIAG_MASK_INF DIAG_MASK_ZERO"
#define ROPES "ROPE ROPE_BACK"
#define ROPE_FLOATS " 0 0 10000. 1. 0. 1. 0. 0. " // between the mode and the sections
#define HEADS "4,2,6 "
#define TWO_SEQUENCES "16,4,3,2 < 32,3,4,2 f16:32,9,2 f16:16,9,2 " // of attention, with one cache

static const rule_case CASES[] = {
    {"NONE", "4,3", NULL},
    {"NONE", "4,3 < 4,3", "takes no source 0"},
    {VIEWS, "2,6 < 4,3", NULL},
    {VIEWS, "2,6", "source 0 is missing"},

    {ARITHMETIC, "4,6,2 < 4,6,2 4,3", NULL},
    {ARITHMETIC, "4,6 < 4,6 4,6/0,4", NULL},
    {ARITHMETIC, "4,0 < 4,0 4", NULL},
    {ARITHMETIC, "4,6 < 4,6 4,4", "whole copies"},
    {ARITHMETIC, "4,6 < 4,6 4,0", "source 1: it must have elements"},
    {ARITHMETIC, "4,6/4,0 < 4,6 4,6", "must not overlap"},
    {ARITHMETIC, "4,0 < 4,0", "source 1 is missing"},
    {"ADD_ID", "4,2,3 < 4,2,3 4,8 i32:2,3", NULL},
    {"ADD_ID", "4,2,3 < 4,2,3 4,8 i32:2,2", "have an id"},
    {"ADD_ID", "4,2,3 < 4,2,3 3,8 i32:2,3", "as long as"},
    {"ADD1", "4,3 < 4,3 1", NULL},
    {"ADD1", "4,3 < 4,3 2", "scalar"},
    {UNARY, "4,3 < 4,3", NULL},
    {UNARY, "4,3 < 4,2", "same shape"},
    {UNARY, "f16:4,3 < 4,3", "type of source 0"},
    {UNARY, "4,3 < 4,3/0,4", "elements of a row apart"},
    {UNARY, "4,3 < 4,3 4,3", "takes no source 1"},
    {"SCALE", "4,3/4,32 < 4,3/4,20 | 2.", NULL},
    {GATED, "4,3 < 8,3", NULL},
    {GATED, "4,3 < 4,3 4,3", NULL},
    {GATED, "4,3 < 6,3", "must have the shape"},
    {GATED, "4,3 < 4,3 4,2", "same shape"},
    {"GROUP_NORM", "4,3,6 < 4,3,6 | 2 0.1", NULL},
    {"GROUP_NORM", "4,3,6 < 4,3,6 | 0 0.1", "number of groups"},
    {MASKS, "4,3 < 4,3 | 1", NULL},
    {MASKS, "4,3 < 4,3 | -1", "past tokens"},
    {"TRI", "3,3 < 3,3 | 3", NULL},
    {"TRI", "f16:3,3 < f16:3,3", NULL},
    {"TRI", "bf16:3,3 < bf16:3,3", NULL},
    {"TRI", "3,3 < 3,3 | 4", "kind of triangle"},
    {"TRI", "3,4 < 3,4", "square"},
    {"ARANGE", "4 | 1. 8. 2.", NULL},
    {"ARANGE", "3 | 1. 8. 2.", "must have the shape"},
    {"ARANGE", "4 | 1. 8. 0.", "step"},
    {"TIMESTEP_EMBEDDING", "7,3 < 3 | 7 10000", NULL},
    {"TIMESTEP_EMBEDDING", "7,3 < 3 | 8 10000", "must have the shape"},

    {GRADIENTS, "4,3 < 4,3 4,3", NULL},
    {GRADIENTS, "4,3 < 4,3 4,1", "same shape"},
    {"CROSS_ENTROPY_LOSS", "1 < 4,3 4,3", NULL},
    {"CROSS_ENTROPY_LOSS", "1 < 4,3 4,2", "same shape"},
    {"CROSS_ENTROPY_LOSS_BACK", "4,3 < 1 4,3 4,3", NULL},
    {"CROSS_ENTROPY_LOSS_BACK", "4,3 < 1 4,3 4,2", "same shape"},
    {"OPT_STEP_ADAMW", "4,3 < 4,3 4,3 4,3 4,3 7", NULL},
    {"OPT_STEP_ADAMW", "4,3 < 4,3 4,3 4,3 4,3 6", "7 settings"},
    {"OPT_STEP_SGD", "4,3 < 4,3 4,3 2", NULL},
    {"OPT_STEP_SGD", "4,3 < 4,3 4,3 1", "2 settings"},

    {"SUM", "1 < 4,3", NULL},
    {"SUM", "2 < 4,3", "scalar"},
    {"COUNT_EQUAL", "i64:1 < i32:4,3 i32:4,3", NULL},
    {"COUNT_EQUAL", "i32:1 < i32:4,3 i32:4,3", "be i64"},
    {"SUM_ROWS MEAN", "1,3,2 < 4,3,2", NULL},
    {"SUM_ROWS MEAN", "1,3 < 4,3,2", "each row"},
    {"ARGMAX", "i32:3 < 4,3", NULL},
    {"ARGMAX", "i32:3 < 4,3,2", "matrix"},
    {"ARGSORT", "i32:4,3 < 4,3 | 1", NULL},
    {"ARGSORT", "i32:4,3 < 4,3 | 2", "order"},
    {"TOP_K", "i32:2,3 < 4,3", NULL},
    {"TOP_K", "i32:5,3 < 4,3", "as are kept"},

    {"DUP CONT CPY", "6,2 < 3,4/16,4", NULL},
    {"DUP CONT CPY", "6,2 < 3,5", "as many elements"},
    {"CONT", "6,2/4,32 < 6,2", "be contiguous"},
    {"CPY", "q8_0:32,2 < 32,2 q8_0:32,2", NULL},
    {"CPY", "32,2 < 32,2 f16:32,2", "destination"},
    {"CPY", "64 < q8_0:64/0", "elements of a row apart"},
    {"REPEAT", "4,6 < 2,3", NULL},
    {"REPEAT", "4,6 < 3,3", "whole copies"},
    {"REPEAT_BACK", "2,3 < 4,6", NULL},
    {"REPEAT_BACK", "4,6 < 2,3", "whole copies"},
    {"CONCAT", "4,5 < 4,3 4,2 | 1", NULL},
    {"CONCAT", "4,3 < 4,3 4,0 | 1", NULL},
    {"CONCAT", "4,5 < 4,3 4,2 | 4", "0 to 3"},
    {"CONCAT", "4,5 < 4,3 3,2 | 1", "other dimensions"},
    {"ACC SET", "4,4 < 4,4 2,2 | 16 64 64 40", NULL},
    {"ACC SET", "4,4 < 4,4 2,2 | 16 64 64 44", "lie in the result"},
    {"ACC SET", "4,4 < 4,4 2,2 | 60 64 64 0", "lie in the result"},
    {"ACC SET", "4,4 < 4,4 2,2 | -16 64 64 40", "strides"},
    {"ACC SET", "4,4 < 4,4 2,2 | 16 64 64 2", "offset"},
    {"GET_ROWS", "32,5,2 < q4_0:32,9,2 i32:5,2", NULL},
    {"GET_ROWS", "32,5,2 < q4_0:32,9 i32:5,2", "one list of ids"},
    {"GET_ROWS", "32,5 < q4_0:32,9 i16:5", "be i32"},
    {"GET_ROWS", "f16:32,5 < q4_0:32,9 i32:5", "must be f32"},
    {"GET_ROWS_BACK", "4,9 < 4,5 i32:5", NULL},
    {"GET_ROWS_BACK", "4,9 < 4,5 i32:6", "have a row"},
    {"SET_ROWS", "f16:4,9,2 < 4,3,2 i64:3 f16:4,9,2", NULL},
    {"SET_ROWS", "f16:4,9 < 4,0 i64:0 f16:4,9", NULL},
    {"SET_ROWS", "f8_e4m3:4,9 < bf16:4,3 i32:3 f8_e4m3:4,9", NULL},
    {"SET_ROWS", "f16:4,9 < 5,3 i64:3 f16:4,9", "fits the table"},
    {"SET_ROWS", "f16:4,9,2 < 4,3,2 i64:3,0 f16:4,9,2", "divide among"},
    {"SET_ROWS", "f16:4,9 < 4,3 3 f16:4,9", "i32 or i64"},
    {"DIAG", "3,3,2 < 3,1,2", NULL},
    {"DIAG", "3,2,2 < 3,1,2", "must have the shape"},
    {"PAD", "7,4 < 4,3 | 1 2 0 1", NULL},
    {"PAD", "7,4 < 4,3 | 1 2 1 1", "must have the shape"},
    {"PAD", "9,3 < 4,3 | 5 0 0 0 0 0 0 0 1", "wrap around"},
    {"PAD_REFLECT_1D", "9,3 < 4,3 | 3 2", NULL},
    {"PAD_REFLECT_1D", "9,3 < 4,3 | 4 1", "shorter than a row"},
    {"ROLL", "4,3 < 4,3 | -3 2", NULL},
    {"ROLL", "4,3 < 4,3 | -4 2", "shift"},

    {"MUL_MAT", "3,5,4 < q4_0:32,3,2 32,5,4", NULL},
    {"MUL_MAT", "3,5 < 0,3 0,5", NULL},
    {"MUL_MAT", "3,5 < q4_0:32,3 64,5", "same length"},
    {"MUL_MAT", "3,5,4 < 8,3,0 8,5,4", "divide among"},
    {"MUL_MAT", "3,5 < 8,3 8,5 | 0 1", "Hadamard"},
    {"MUL_MAT_ID", "3,2,5 < 8,3,4 8,1,5 i32:2,5/4,16", NULL},
    {"MUL_MAT", "3,5 < f8_e4m3:8,3 8,5 | 15 0 0 30", NULL},
    {"MUL_MAT", "3,5 < 8,3 8,5 | 11", "precision"},
    {"MUL_MAT", "3,5 < 8,3 8,5 | 0 0 0 -10", "precision"},
    {"MUL_MAT_ID", "3,2,5 < 8,3,4 8,1,5 i32:2,5 | 20 0 0 10", NULL},
    {"MUL_MAT_ID", "3,2,5 < 8,3,4 8,1,5 i32:2,5 | 0 0 0 50", "precision"},
    {"MUL_MAT_ID", "3,2,5 < 8,3,4 8,1,5 i32:2,4", "row of ids"},
    {"MUL_MAT_ID", "3,2,5 < 8,3,4 8,0,5 i32:2,5", "divide among"},
    {"OUT_PROD", "4,5 < 4,3 5,3", NULL},
    {"OUT_PROD", "4,5 < 4,3 5,2", "number of rows"},
    {"SOLVE_TRI", "2,3,4 < 3,3,4 2,3,4", NULL},
    {"SOLVE_TRI", "2,3,4 < 2,3,4 2,3,4", "square"},
    {"DSV4_HC_COMB", "4,4,5 < 24,5 3 24 | 0.1 20", NULL},
    {"DSV4_HC_COMB", "4,4,5 < 15,5 3 15 | 0.1 20", "number of streams"},
    {"DSV4_HC_PRE", "8,5 < 8,4,5 4,5", NULL},
    {"DSV4_HC_PRE", "8,5 < 8,4,5 3,5", "have a weight"},
    {"DSV4_HC_PRE", "8,5 < 8,4,5 8,4,5/4,32,300 | 16777216 1", NULL},
    {"DSV4_HC_PRE", "8,5 < 8,4,5 4,5 | 0 1", "have a gate"},
    {"DSV4_HC_PRE", "8,5 < 8,4,5 8,4,5", "have a weight"},
    {"DSV4_HC_PRE", "8,5 < 8,4,5 8,4,5 | 0 2", "gated or not"},
    {"DSV4_HC_POST", "8,4,5 < 8,5 8,4,5 4,5 4,4,5", NULL},
    {"DSV4_HC_POST", "8,4,5 < 8,5 8,4,5 4,5", NULL},
    {"DSV4_HC_POST", "8,4,5 < 8,5 8,4,5 3,5", "number of streams"},
    {"DSV4_HC_POST", "8,4,5 < 8,5 8,4,5 4,5 4,3,5", "number of streams"},

    {"SOFT_MAX", "8,3,4 < 8,3,4 f16:8,64 4 | 1.", NULL},
    {"SOFT_MAX", "8,3,4 < 8,3,4 - 4 | 1.", NULL},
    {"SOFT_MAX", "8,3,4 < 8,3,4 f16:8,2 | 1.", "mask must cover"},
    {"SOFT_MAX", "8,3,4 < 8,3,4 i8:8,3 | 1.", "f32, f16 or bf16"},
    {"SOFT_MAX", "8,3,4 < 8,3,4 - 3 | 1.", "sink"},
    {ROPES, "8,2,3 < 8,2,3 i32:3 2 | 0 4 2" ROPE_FLOATS "0 0 0 0 4", NULL},
    {ROPES, "8,2,3 < 8,2,3 i32:12 | 0 8 40" ROPE_FLOATS "2 1 1 0", NULL},
    {ROPES, "8,2,3 < 8,2,3 i32:12 | 0 4 24" ROPE_FLOATS "2 2", NULL},
    {ROPES, "8,2,3 < 8,2,3 i32:3 | 0 8 0 1", NULL},
    {ROPES, "8,2,3 < 8,2,3 i32:3 | 0 8 0 2", "rounded or not"},
    {ROPES, "8,2,3 < 8,2,3 i32:3 | 0 10 0", "lie in a row"},
    {ROPES, "8,2,3 < 8,2,3 i32:3 | 0 4 2" ROPE_FLOATS "0 0 0 0 6", "lie in a row"},
    {ROPES, "8,2,3 < 8,2,3 i32:3 | 0 3 0", "whole pairs"},
    {ROPES, "8,2,3 < 8,2,3 i32:3 | 0 8 1", "mode"},
    {ROPES, "8,2,3 < 8,2,3 i32:12 | 0 8 8", "sections"},
    {ROPES, "8,2,3 < 8,2,3 i32:12 | 0 8 8" ROPE_FLOATS "2 -2", "sections"},
    {ROPES, "8,2,3 < 8,2,3 i32:3 | 0 8 8" ROPE_FLOATS "2 2", "position"},
    {ROPES, "8,2,3 < 8,2,3 i32:12 | 0 2 24" ROPE_FLOATS "2 2", "whole rows"},
    {ROPES, "8,2,3 < 8,2,3 i32:3 3 | 0 8 0", "frequency factor"},
    {"FLASH_ATTN_EXT", "16,4,3 < 32,3,4 q8_0:32,9,2 f16:16,9,2 f16:9,3 | 1.", NULL},
    {"FLASH_ATTN_EXT", "16,4,3 < 32,3,4 f16:32,9,2 f16:16,9,2 - 4 | 1.", NULL},
    {"FLASH_ATTN_EXT", "16,4,3 < 32,3,4 f16:32,9,2 f16:16,8,2", "have a value"},
    {"FLASH_ATTN_EXT", "16,4,3 < 32,3,4 f16:32,9,2 f16:16,9,8", "divide among"},
    {"FLASH_ATTN_EXT", "16,4,3 < 32,3,4 f16:32,9,2 f16:16,9,2 f16:8,3", "mask must cover"},
    {"FLASH_ATTN_EXT", "16,4,3 < 32,3,4 f8_e4m3:32,9,2 f8_e4m3:16,9,2 f16:9,3 | 1. 0. 0. 15 4", NULL},
    {"FLASH_ATTN_EXT", "16,4,3 < 32,3,4 f16:32,9,2 f16:16,9,2 | 1. 0. 0. 1", "precision"},
    {"FLASH_ATTN_EXT", TWO_SEQUENCES "f16:5,3,1,2 - i32:5,2", NULL},
    {"FLASH_ATTN_EXT", TWO_SEQUENCES "f16:12,3,1,2 4 i32:12,2", NULL},
    {"FLASH_ATTN_EXT", TWO_SEQUENCES "f16:9,3,1,2 - i32:12,2", "a column for each"},
    {"FLASH_ATTN_EXT", TWO_SEQUENCES "f16:9,3,1,2 - i32:5,2", "a column for each"},
    {"FLASH_ATTN_EXT", TWO_SEQUENCES "- - i32:5,2", "a column for each"},
    {"FLASH_ATTN_EXT", TWO_SEQUENCES "f16:5,3,1,2 - i32:5", "list of rows"},
    {"FLASH_ATTN_EXT", TWO_SEQUENCES "f16:5,3,1,2 - i64:5,2", "be i32"},
    {"FLASH_ATTN_EXT", TWO_SEQUENCES "f16:5,3,1,2 - i32:5,2/4,32", "be contiguous"},
    {"FLASH_ATTN_EXT", "16,4,3,2 < 32,3,4,2 f16:32,9,2,2 f16:16,9,2,2 f16:5,3,1,2 - i32:5,2", "one cache"},
    {"TOP_K_MASK", "f16:9,3,4,2 < f16:9,3,1,2 i32:5,3,4,2", NULL},
    {"TOP_K_MASK", "9,3 < 9 i32:2,3 5,3", NULL},
    {"TOP_K_MASK", "9,3 < 9 i32:2,3 4,3 i32:2,4 i32:7,3", NULL},
    {"TOP_K_MASK", "9,3 < 9 i32:2,3 - - i32:7,3", NULL},
    {"TOP_K_MASK", "9,4 < 9 i32:2,3", "must have the shape"},
    {"TOP_K_MASK", "9,3 < 9,2 i32:2,3", "whole copies"},
    {"TOP_K_MASK", "9,3 < 9 i32:2,3 9,2", "list of scores"},
    {"TOP_K_MASK", "9,3 < 9 i32:2,3 9,3 i32:2,4", "have a score"},
    {"TOP_K_MASK", "9,3 < 9 i32:2,3 - i32:2,4,2", "matrix"},
    {"TOP_K_MASK", "9,3 < 9 i32:2,3 - - i32:7,2", "extra cells"},
    {"LIGHTNING_INDEXER", "9,3,1,2 < 8,4,3,2 f16:8,1,9,2 4,3,1,2 f16:9,3", NULL},
    {"LIGHTNING_INDEXER", "9,3,1,2 < 8,4,3,2 f16:8,1,9,2 4,3,1,2 f16:8,3", "mask must cover"},
    {"GET_REL_POS", "f16:4,3,3 < f16:4,5", NULL},
    {"GET_REL_POS", "f16:4,3,3 < f16:4,4", "distance"},
    {"ADD_REL_POS", "9,8,5 < 9,8,5 3,2,4,5 3,2,4,5", NULL},
    {"ADD_REL_POS", "8,8,5 < 8,8,5 3,2,4,5 3,2,4,5", "square of keys"},

    {"IM2COL", "f16:18,4,6,2 < 3,3,2,5 8,6,2,2 | 2 1 1 1 1 1 1", NULL},
    {"IM2COL", "6,4,2 < 3,2,5 8,2,2 | 1 0 0 0 2 0 0", NULL},
    {"IM2COL", "6,4,2 < 3,2,5 8,2,2 | 0 0 0 0 2 0 0", "must agree"},
    {"IM2COL", "6,4,2 < 3,2,5 8,3,2 | 1 0 0 0 2 0 0", "channels"},
    {"IM2COL", "6,4,2 < 3,2,5 8,2,2 | 1 0 0 0 2 0 2", "one or two"},
    {"IM2COL_BACK", "8,6,2,2 < 18,4,6,2 3,3,2,5 | 2 1 1 1 1 1 1", NULL},
    {"IM2COL_BACK", "8,6,2,2 < 18,4,6,2 3,3,2,5 | 2 0 1 1 1 1 1", "must agree"},
    {"IM2COL_3D", "24,3,3,6 < 2,2,2,3 4,4,4,6 | 1 1 1 0 0 0 1 1 1 3", NULL},
    {"IM2COL_3D", "24,3,3,6 < 2,2,2,3 4,4,4,6 | 1 1 1 0 0 0 1 1 1 0", "channels"},
    {"COL2IM_1D", "10,3 < 12,5 | 2 3 1", NULL},
    {"COL2IM_1D", "10,3 < 12,5 | 2 0 1", "whole windows"},
    {"CONV_2D", "4,6,5,2 < 3,3,2,5 8,6,2,2 | 2 1 1 1 1 1", NULL},
    {"CONV_2D", "5,6,5,2 < 3,3,2,5 8,6,2,2 | 2 1 1 1 1 1", "must agree"},
    {"CONV_2D", "3,6,5,2 < 3,3,2,5 8,6,2,2 | 2147483647 1 2147483647 1 1 1", "must agree"},
    {"CONV_3D", "3,3,3,10 < 2,2,2,15 4,4,4,6 | 1 1 1 0 0 0 1 1 1 3 2 5", NULL},
    {"CONV_3D", "3,3,3,10 < 2,2,2,15 4,4,4,6 | 1 1 1 0 0 0 1 1 1 -3 -2 -5", "channels"},
    {"CONV_2D_DW", "6,4,2 < 3,3,1,2 8,6,2 | 1 1 0 0 1 1", NULL},
    {"CONV_2D_DW", "6,4,2 < 3,3,1,1 8,6,2 | 1 1 0 0 1 1", "channels"},
    {"CONV_TRANSPOSE_1D", "11,4 < 3,4,2 5,2 | 2 0 1", NULL},
    {"CONV_TRANSPOSE_1D", "11,4 < 3,4,2 5,2 | 3 0 1", "must agree"},
    {"CONV_TRANSPOSE_2D", "11,8,4 < 3,2,4,6 5,4,6 | 2", NULL},
    {"CONV_TRANSPOSE_2D", "11,8,4 < 3,2,4,6 5,4,6 | -2", "must agree"},
    {"POOL_1D", "4,3 < 8,3 | 1 2 2 0", NULL},
    {"POOL_1D", "4,3 < 8,3 | 1 2 0 0", "must agree"},
    {"POOL_1D", "4,3 < 8,3 | 2 2 2 0", "kind of pooling"},
    {"POOL_2D", "4,3,5 < 8,6,5 | 0 2 2 2 2 0 0", NULL},
    {"POOL_2D", "8,6,5 < 8,6,5 | 0 2 2 1 1 0 0", NULL}, // built with a padding of 0.5
    {"POOL_2D", "4,3,5 < 8,6,5 | 0 0 2 2 2 0 0", "must agree"},
    {"POOL_2D", "4,3,4 < 8,6,5 | 0 2 2 2 2 0 0", "keep the channels"},
    {"POOL_2D_BACK", "8,6,5 < 4,3,5 8,6,5 | 0 2 2 2 2 0 0", NULL},
    {"POOL_2D_BACK", "8,6,5 < 4,3,5 8,5,5 | 0 2 2 2 2 0 0", "shape of the image"},
    {"UPSCALE", "9,5 < 4,3 | 257", NULL},
    {"UPSCALE", "9,5 < 4,3 | 3", "mode"},
    {"WIN_PART", "2,3,3,6 < 2,7,5 | 3 2 3", NULL},
    {"WIN_PART", "2,3,3,6 < 2,7,5 | 3 3 3", "numbers of windows"},
    {"WIN_UNPART", "2,7,5 < 2,3,3,6 | 3", NULL},
    {"WIN_UNPART", "2,7,5 < 2,3,3,4 | 3", "cover the image"},
    {"WIN_UNPART", "2,7,5 < 2,3,3,6 | 0", "have a size"},

    {"SSM_CONV", "6,5,2 < 8,6,2 4,6", NULL},
    {"SSM_CONV", "6,6,2 < 8,6,2 4,6", "must have the shape"},
    {"SSM_SCAN", "208 < 8,2,4,3 2,4,5,2 4,5,2 1,4 8,2,5,2 8,2,5,2 i32:2", NULL},
    {"SSM_SCAN", "336 < 8,2,4,3 2,4,5,2 4,5,2 1,4 8,2,5,2 8,2,5,2 i32:2 | 2", NULL},
    {"SSM_SCAN", "208 < 8,2,4,3 2,4,5,2 4,5,2 1,4 8,2,5,2 8,2,5,2 i32:2 | 2", "must have the shape"},
    {"SSM_SCAN", "208 < 8,2,4,3 2,4,5,2 4,5,2 1,4 8,8,5,2 8,8,5,2 i32:2", "among the groups"},
    {"SSM_SCAN", "208 < 8,2,4,3 2,4,5,2/4,16 4,5,2 1,4 8,2,5,2 8,2,5,2 i32:2", "dimensions 0 and 1"},
    {"SSM_SCAN", "208 < 8,2,4/4,32,64,4096 2,4,5,2 4,5,2 1,4 8,2,5,2 8,2,5,2 i32:2", "adjacent"},
    {"RWKV_WKV6", "8,18 < " HEADS HEADS HEADS "4,2 " HEADS "32,3", NULL},
    {"RWKV_WKV6", "8,18 < " HEADS HEADS HEADS "4,1 " HEADS "32,3", "bonus"},
    {"RWKV_WKV7", "8,18 < " HEADS HEADS HEADS HEADS HEADS HEADS "32,3", NULL},
    {"RWKV_WKV7", "8,34 < " HEADS HEADS HEADS HEADS HEADS HEADS "32,7", "among the sequences"},
    {"GATED_LINEAR_ATTN", "8,18 < " HEADS HEADS HEADS HEADS "32,3 | 1.", NULL},
    {"GATED_LINEAR_ATTN", "8,18 < " HEADS HEADS HEADS HEADS "16,3 | 1.", "square state"},
    {"GATED_DELTA_NET", "8,14 < 4,1,6 4,1,6 " HEADS "1,2,6 1,2,6 4,4,2 | 2", NULL},
    {"GATED_DELTA_NET", "8,6 < 4,1,6 4,1,6 " HEADS "1,2,6 1,2,6 4,4,2 | 0", "snapshot"},
    {"GATED_DELTA_NET", "8,10 < 4,1,5 4,1,6 " HEADS "1,2,6 1,2,6 4,4,2 | 1", "fit the values"},
    {"GATED_DELTA_NET", "8,10 < 4,1,6 4,1,6 " HEADS "2,2,6 1,2,6 4,4,2 | 1", "gate"},
};

static tw_vocabulary vocabulary;

static bool is_valid(tw_parsed_graph *parsed, bool as_query, tw_error *error) {
    const tw_graph graph = tw_parsed_as_graph(parsed);
    const tw_buffer_sizes buffers = tw_parsed_buffers(parsed);
    return tw_validate_graph(&graph, &vocabulary, as_query ? NULL : &buffers, error);
}

static bool accepts(const char *op, const char *node, bool as_query) {
    tw_parsed_graph parsed = tw_notation_parse(&vocabulary, op, node);
    tw_error error;
    return is_valid(&parsed, as_query, &error);
}

static void for_each_case(void (*check)(const rule_case *example, tw_parsed_graph *parsed)) {
    tw_vocabulary_init(&vocabulary);
    for (size_t i = 0; i < TW_COUNT(CASES); i++) {
        char ops[sizeof UNARY], *rest = ops;
        TW_REQUIRE(tw_format(ops, sizeof ops, "%s", CASES[i].ops));
        while (rest) {
            tw_parsed_graph parsed = tw_notation_parse(&vocabulary, strsep(&rest, " "), CASES[i].node);
            check(&CASES[i], &parsed);
        }
    }
}

static void every_op_has_a_signature(void) {
    for (uint32_t op = 0; op < TW_KNOWN_OPS; op++) {
        const bool computes = op != TW_OP_NONE && !tw_op_is_view(op);
        CU_ASSERT(tw_signatures[op].result != 0);
        CU_ASSERT_EQUAL(tw_signatures[op].rule != NULL, computes);
    }
}

static bool has_accepted_case[TW_KNOWN_OPS], has_refused_case[TW_KNOWN_OPS];

static void check_result(const rule_case *example, tw_parsed_graph *parsed) {
    const uint32_t op = tw_parsed_result(parsed)->op;
    tw_error error = {.message = "accepted"};
    const bool valid = is_valid(parsed, false, &error);
    const bool as_expected = example->refusal ? !valid && strstr(error.message, example->refusal) &&
                                                    strstr(error.message, vocabulary.ops[op].name)
                                              : valid && is_valid(parsed, true, &error);
    if (!as_expected) {
        printf("\n%s %s: %s\n", vocabulary.ops[op].name, example->node, error.message);
    }
    CU_ASSERT(as_expected);
    (valid ? has_accepted_case : has_refused_case)[op] = true;
}

static void every_op_accepts_and_refuses(void) {
    for_each_case(check_result);
    for (uint32_t op = 0; op < TW_KNOWN_OPS; op++) {
        CU_ASSERT(has_accepted_case[op] && has_refused_case[op]);
    }
}

static void check_mutants(const rule_case *example, tw_parsed_graph *parsed) {
    static uint64_t seed;
    size_t escaped = 0;
    for (int i = 0; !example->refusal && i < MUTANTS_PER_CASE; i++) {
        tw_parsed_graph mutant = *parsed;
        tw_graph graph = tw_parsed_as_graph(&mutant);
        const tw_buffer_sizes buffers = tw_parsed_buffers(&mutant);
        tw_error error;
        tw_mutate_graph(&graph, seed++);
        // Without buffers to outgrow, huge sizes get as far as the rules, and whatever may run may be asked about.
        const bool may_be_asked = is_valid(&mutant, true, &error);
        escaped +=
            is_valid(&mutant, false, &error) && !(may_be_asked && tw_graph_is_in_bounds(&graph, &vocabulary, &buffers));
    }
    CU_ASSERT_EQUAL(escaped, 0);
}

static void mutants_of_every_op_are_refused_or_in_bounds(void) {
    for_each_case(check_mutants);
}

static void delta_net_follows_its_revision(void) {
    static const char *const NODES[] = {
        "8,10 < " HEADS HEADS HEADS "1,2,6 1,2,6 16,2",
        "8,14 < " HEADS HEADS HEADS "1,2,6 1,2,6 32,2",
        "8,18 < " HEADS HEADS HEADS "1,2,6 1,2,6 4,4,2 | 3",
    };
    tw_vocabulary_init(&vocabulary);
    for (uint32_t revision = 1; revision <= TW_COUNT(NODES); revision++) {
        vocabulary.ops[TW_OP_GATED_DELTA_NET].revision = revision;
        vocabulary.ops[TW_OP_GATED_DELTA_NET].params = revision >= 3;
        for (uint32_t built_for = 1; built_for <= TW_COUNT(NODES); built_for++) {
            CU_ASSERT_EQUAL(accepts("GATED_DELTA_NET", NODES[built_for - 1], false), built_for == revision);
        }
    }
    // The native engines have revision 2 with the parameter of revision 3.
    vocabulary.ops[TW_OP_GATED_DELTA_NET].revision = 2;
    for (uint32_t built_for = 1; built_for <= TW_COUNT(NODES); built_for++) {
        CU_ASSERT_EQUAL(accepts("GATED_DELTA_NET", NODES[built_for - 1], false), built_for >= 2);
    }
}

// llama.cpp decides where a weight goes by asking about it among operands of made-up sizes.
static void placement_probes_are_answered(void) {
    const char *wkv6 = "15129,15252 < 123,123,123 123,123,123 123,123,123 64,32 123,123,123 123,123,123,123";
    tw_vocabulary_init(&vocabulary);
    CU_ASSERT_TRUE(accepts("RWKV_WKV6", wkv6, true));
    CU_ASSERT_FALSE(accepts("RWKV_WKV6", wkv6, false));
    CU_ASSERT_TRUE(accepts("ROPE", "128,32,512 < 128,32,512 i32:512 64", true));
    CU_ASSERT_TRUE(accepts("MUL", "4096,2 < 4096,2 q4_K:4096,2", true));
}

static void a_refusal_names_the_op_the_rule_and_the_shapes(void) {
    tw_vocabulary_init(&vocabulary);
    tw_parsed_graph parsed = tw_notation_parse(&vocabulary, "MUL_MAT", "3,5 < q4_0:32,3 64,5 | 10");
    tw_error error;
    tw_format(tw_parsed_result(&parsed)->name, TW_MAX_NAME, "logits");
    TW_REQUIRE(!is_valid(&parsed, false, &error));
    CU_ASSERT_STRING_EQUAL(error.message,
                           "tensor 2 'logits': MUL_MAT: the rows of both sources must have the same length "
                           "(result f32[3,5,1,1]; sources q4_0[32,3,1,1], f32[64,5,1,1]; parameters 10 0 0 0)");
}

TW_SUITE(TW_TEST(every_op_has_a_signature), TW_TEST(every_op_accepts_and_refuses),
         TW_TEST(mutants_of_every_op_are_refused_or_in_bounds), TW_TEST(delta_net_follows_its_revision),
         TW_TEST(placement_probes_are_answered), TW_TEST(a_refusal_names_the_op_the_rule_and_the_shapes))
