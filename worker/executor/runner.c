#include "worker/executor/runner.h"

#include "core/clock.h"
#include "core/forms.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/passes/excerpt.h"
#include "core/rules/validate.h"
#include "core/shape.h"
#include "core/text.h"

#define STAGING_HANDLE 1
#define STAGING_ALIGNMENT 64
#define CHUNK_BYTES TW_MIB

// A node for the fallback: where its operands lie on the device, and where in the staging buffer.
typedef struct {
    tw_lone_node on_device, staged;
    tw_buffer *buffers[TW_MAX_SOURCES + 1];
    uint64_t spans[TW_MAX_SOURCES + 1];
    uint64_t size;
    bool keeps_old_bytes; // a result that is a view, or has gaps, is only partly written
} fallback_node;

// One of the two.
typedef struct {
    tw_program *program;
    fallback_node *fallback;
} segment;

struct tw_routine {
    segment *segments;
    size_t count;
    size_t capacity;
};

// ---- Vocabulary

void tw_offer_vocabulary(const tw_offer *offer, tw_vocabulary *vocabulary) {
    const tw_vocabulary *own = offer->engine->vocabulary();
    *vocabulary = *tw_offer_ggml(offer)->vocabulary();
    vocabulary->forms |= own->forms;
    for (size_t op = 0; op < TW_KNOWN_OPS; op++) {
        tw_op_info *theirs = &vocabulary->ops[op];
        if (own->ops[op].revision) {
            const bool covered = theirs->revision == own->ops[op].revision && theirs->params >= own->ops[op].params;
            *theirs = covered ? *theirs : own->ops[op];
        }
    }
    for (size_t type = 0; type < TW_KNOWN_TYPES; type++) {
        vocabulary->types[type] = own->types[type].block_elements ? own->types[type] : vocabulary->types[type];
    }
}

// ---- Asking

// The node was validated with the vocabularies of both engines, and this one may lack its op or its types.
static bool ask(const tw_engine *engine, tw_device *device, const tw_graph *question, tw_support *support,
                uint64_t *slack, tw_error *error) {
    tw_error foreign;
    *support = TW_SUPPORT_NONE;
    *slack = 0;
    return !tw_validate_graph(question, engine->vocabulary(), NULL, &foreign) ||
           engine->query(device, question, support, slack, error);
}

// The client has stated the node for the forms of both engines, and the fallback may have fewer.
static tw_graph restate_for_fallback(const tw_runner *runner, tw_lone_node *lone, const tw_graph *graph, size_t index) {
    const tw_vocabulary *vocabulary = runner->offer->fallback->vocabulary();
    const tw_graph restated = tw_isolate_node(lone, graph, index);
    tw_tensor *node = &lone->tensors[lone->count - 1];
    tw_simplify_params(node->op, node->params, vocabulary->types[lone->tensors[0].type].name,
                       vocabulary->ops[node->op].params, vocabulary->forms);
    return restated;
}

static bool ask_both(tw_runner *runner, const tw_graph *question, tw_support *support, uint64_t *slack,
                     tw_error *error) {
    const tw_offer *offer = runner->offer;
    if (!ask(offer->engine, runner->device, question, support, slack, error)) {
        return false;
    }
    if (*support != TW_SUPPORT_NONE) {
        return true;
    }
    uint64_t none;
    tw_lone_node lone;
    const tw_graph restated = restate_for_fallback(runner, &lone, question, question->count - 1);
    const bool asked = (runner->helper || offer->fallback->open(offer->fallback_index, &runner->helper, error)) &&
                       ask(offer->fallback, runner->helper, &restated, support, &none, error);
    *support = *support == TW_SUPPORT_NONE ? TW_SUPPORT_NONE : TW_SUPPORT_FALLBACK;
    return asked;
}

bool tw_runner_query(tw_runner *runner, const tw_graph *graph, tw_support *support, uint64_t *slack, tw_error *error) {
    return runner->offer->fallback ? ask_both(runner, graph, support, slack, error)
                                   : runner->offer->engine->query(runner->device, graph, support, slack, error);
}

// ---- Compiling

static segment *add_segment(tw_routine *routine, tw_error *error) {
    segment *grown = tw_grow(routine->segments, &routine->capacity, routine->count + 1, sizeof *grown);
    if (!grown) {
        (void)tw_fail_memory(error);
        return NULL;
    }
    routine->segments = grown;
    return &grown[routine->count++];
}

static bool add_program(tw_runner *runner, tw_routine *routine, const tw_graph *graph, tw_buffer *const *buffers,
                        tw_error *error) {
    segment *added = add_segment(routine, error);
    return added && runner->offer->engine->compile(runner->device, graph, buffers, &added->program, error);
}

static bool add_excerpt(tw_runner *runner, tw_routine *routine, const tw_graph *graph, size_t first, size_t end,
                        tw_buffer *const *buffers, tw_error *error) {
    tw_graph part = {0};
    const bool added = tw_graph_excerpt(&part, graph, first, end, error) &&
                       (part.count == 0 || add_program(runner, routine, &part, buffers, error));
    tw_graph_free(&part);
    return added;
}

static bool add_fallback(tw_runner *runner, tw_routine *routine, const tw_graph *graph, size_t index,
                         tw_buffer *const *buffers, tw_error *error) {
    const tw_tensor *node = &graph->tensors[index];
    const tw_vocabulary *vocabulary = runner->offer->fallback->vocabulary();
    segment *added = add_segment(routine, error);
    fallback_node *step = added ? (added->fallback = tw_new(fallback_node)) : NULL;
    if (!step) {
        return tw_fail_memory(error);
    }
    restate_for_fallback(runner, &step->on_device, graph, index);
    step->staged = step->on_device;
    step->keeps_old_bytes = node->view != TW_NO_TENSOR || node->op == TW_OP_SET_ROWS ||
                            !tw_is_packed(node, &vocabulary->types[node->type], TW_MAX_DIMS);
    for (size_t i = 0; i < step->staged.count; i++) {
        tw_tensor *operand = &step->staged.tensors[i];
        if (!tw_tensor_span(operand, &vocabulary->types[operand->type], &step->spans[i])) {
            return tw_fail(error, TW_INVALID, "tensor '%s' is too large", operand->name);
        }
        step->buffers[i] = step->spans[i] ? buffers[operand->buffer] : NULL;
        operand->buffer = STAGING_HANDLE;
        operand->offset = step->size;
        operand->slack = 0;
        step->size += (step->spans[i] / STAGING_ALIGNMENT + 1) * STAGING_ALIGNMENT;
    }
    if (!runner->warned_about[node->op]) {
        runner->warned_about[node->op] = true;
        tw_log(TW_LOG_WARN, "%s:%s declines %s ('%s'), which runs on the CPU instead, through ggml",
               runner->offer->engine_name, runner->offer->info.name, vocabulary->ops[node->op].name, node->name);
    }
    return true;
}

static bool split(tw_runner *runner, tw_routine *routine, const tw_graph *graph, tw_buffer *const *buffers,
                  tw_error *error) {
    size_t first = 0;
    for (size_t i = 0; i < graph->count; i++) {
        if (!tw_tensor_computes(&graph->tensors[i])) {
            continue;
        }
        tw_lone_node lone;
        const tw_graph question = tw_isolate_node(&lone, graph, i);
        tw_support support;
        uint64_t slack;
        if (!ask_both(runner, &question, &support, &slack, error)) {
            return false;
        }
        if (support == TW_SUPPORT_NONE) {
            return tw_fail(error, TW_UNSUPPORTED, "neither %s:%s nor ggml's CPU can compute %s for '%s'",
                           runner->offer->engine_name, runner->offer->info.name,
                           runner->offer->fallback->vocabulary()->ops[graph->tensors[i].op].name,
                           graph->tensors[i].name);
        }
        if (support == TW_SUPPORT_FALLBACK) {
            if (!add_excerpt(runner, routine, graph, first, i, buffers, error) ||
                !add_fallback(runner, routine, graph, i, buffers, error)) {
                return false;
            }
            first = i + 1;
        }
    }
    return add_excerpt(runner, routine, graph, first, graph->count, buffers, error);
}

bool tw_runner_compile(tw_runner *runner, const tw_graph *graph, tw_buffer *const *buffers, tw_routine **routine,
                       tw_error *error) {
    tw_routine *self = tw_new(tw_routine);
    if (!self) {
        return tw_fail_memory(error);
    }
    if (!(runner->offer->fallback ? split : add_program)(runner, self, graph, buffers, error)) {
        tw_runner_discard(runner, self);
        return false;
    }
    *routine = self;
    return true;
}

void tw_runner_discard(tw_runner *runner, tw_routine *routine) {
    for (size_t i = 0; i < routine->count; i++) {
        if (routine->segments[i].program) {
            runner->offer->engine->discard(runner->device, routine->segments[i].program);
        }
        free(routine->segments[i].fallback);
    }
    free(routine->segments);
    free(routine);
}

// ---- Running

static void release_staging(tw_runner *runner) {
    if (runner->staging) {
        runner->offer->fallback->release(runner->helper, runner->staging);
    }
    runner->staging = NULL;
    runner->staging_size = 0;
}

static bool reserve_staging(tw_runner *runner, uint64_t size, tw_error *error) {
    if (!runner->chunk && !(runner->chunk = tw_alloc(CHUNK_BYTES))) {
        return tw_fail_memory(error);
    }
    if (size > runner->staging_size) {
        release_staging(runner);
        if (!runner->offer->fallback->allocate(runner->helper, size, &runner->staging, error)) {
            return tw_fail_within(error, "there is no memory to run a node on ggml's CPU");
        }
        runner->staging_size = size;
    }
    return true;
}

static bool copy_operand(tw_runner *runner, const fallback_node *step, size_t operand, bool to_staging,
                         tw_error *error) {
    const tw_engine *own = runner->offer->engine, *other = runner->offer->fallback;
    tw_region on_device = {.tensor = step->on_device.tensors[operand]},
              staged = {.tensor = step->staged.tensors[operand]};
    tw_buffer *buffer = step->buffers[operand];
    bool going = true;
    for (uint64_t start = 0; going && start < step->spans[operand]; start += CHUNK_BYTES) {
        on_device.start = staged.start = start;
        on_device.size = staged.size = TW_MIN(CHUNK_BYTES, step->spans[operand] - start);
        going = to_staging ? own->read(runner->device, buffer, &on_device, runner->chunk, error) &&
                                 other->write(runner->helper, runner->staging, &staged, runner->chunk, error)
                           : other->read(runner->helper, runner->staging, &staged, runner->chunk, error) &&
                                 own->write(runner->device, buffer, &on_device, runner->chunk, error);
    }
    return going;
}

// The node is compiled for each run, which costs little and lets all fallback nodes share one staging buffer that
// grows.
static bool compute_on_cpu(tw_runner *runner, tw_lone_node *node, tw_buffer *const *buffers, tw_error *error) {
    const tw_engine *engine = runner->offer->fallback;
    const tw_graph graph = {node->tensors, node->count, node->count};
    tw_program *program;
    if (!engine->compile(runner->helper, &graph, buffers, &program, error)) {
        return false;
    }
    const bool computed = engine->run(runner->helper, program, error);
    engine->discard(runner->helper, program);
    return computed;
}

// Between two engines for the CPU nothing is copied. Each operand becomes a buffer of the fallback's.
static bool compute_in_place(tw_runner *runner, const fallback_node *step, tw_error *error) {
    const tw_engine *own = runner->offer->engine, *other = runner->offer->fallback;
    tw_lone_node node = step->on_device;
    tw_buffer *borrowed[TW_COUNT(step->buffers) + 1] = {0};
    bool going = true;
    for (size_t i = 0; going && i < node.count; i++) {
        tw_tensor *operand = &node.tensors[i];
        const tw_region region = {.tensor = *operand, .size = step->spans[i]};
        operand->buffer = region.size ? i + 1 : TW_NO_BUFFER;
        if (region.size) {
            uint8_t *bytes = own->expose(runner->device, step->buffers[i], &region);
            operand->offset = (uintptr_t)bytes % TW_BORROWED_ALIGNMENT;
            going = other->borrow(runner->helper, bytes - operand->offset, operand->offset + region.size,
                                  &borrowed[i + 1], error);
        }
    }
    going = going && compute_on_cpu(runner, &node, borrowed, error);
    for (size_t i = 0; i < TW_COUNT(borrowed); i++) {
        if (borrowed[i]) {
            other->release(runner->helper, borrowed[i]);
        }
    }
    return going;
}

static bool run_fallback(tw_runner *runner, fallback_node *step, tw_error *error) {
    if (runner->offer->engine->expose) {
        return compute_in_place(runner, step, error);
    }
    const size_t result = step->on_device.count - 1;
    bool going = reserve_staging(runner, step->size, error);
    for (size_t i = 0; i < result + step->keeps_old_bytes; i++) {
        going = going && copy_operand(runner, step, i, true, error);
    }
    tw_buffer *const buffers[] = {[STAGING_HANDLE] = runner->staging};
    going = going && compute_on_cpu(runner, &step->staged, buffers, error) &&
            copy_operand(runner, step, result, false, error);
    // After the result, because an optimiser's result is a view of the weights, which it updates as its first source.
    for (size_t i = 0; i < result && tw_op_changes_sources(step->on_device.tensors[result].op); i++) {
        going = going && copy_operand(runner, step, i, false, error);
    }
    return going;
}

bool tw_runner_run(tw_runner *runner, tw_routine *routine, tw_error *error) {
    for (const segment *next = routine->segments; next < routine->segments + routine->count; next++) {
        if (next->fallback ? !run_fallback(runner, next->fallback, error)
                           : !runner->offer->engine->run(runner->device, next->program, error)) {
            return false;
        }
    }
    return true;
}

static bool profile_fallback(tw_runner *runner, fallback_node *step, tw_kernel_visitor *visit, void *context,
                             tw_error *error) {
    const int64_t start = tw_now();
    if (!run_fallback(runner, step, error)) {
        return false;
    }
    const tw_tensor *node = &step->on_device.tensors[step->on_device.count - 1];
    char op[TW_MAX_NAME];
    tw_format(op, sizeof op, "%s on the CPU", runner->offer->fallback->vocabulary()->ops[node->op].name);
    visit(context, op, node->name, start, tw_now());
    return true;
}

bool tw_runner_profile(tw_runner *runner, tw_routine *routine, tw_kernel_visitor *visit, void *context,
                       tw_error *error) {
    for (const segment *next = routine->segments; next < routine->segments + routine->count; next++) {
        if (next->fallback ? !profile_fallback(runner, next->fallback, visit, context, error)
                           : !runner->offer->engine->profile(runner->device, next->program, visit, context, error)) {
            return false;
        }
    }
    return true;
}

void tw_runner_free(tw_runner *runner) {
    release_staging(runner);
    if (runner->helper) {
        runner->offer->fallback->close(runner->helper);
    }
    free(runner->chunk);
}
