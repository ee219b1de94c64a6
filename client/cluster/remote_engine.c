#include "client/cluster/remote_engine.h"

#include "client/cluster/commands.h"
#include "client/cluster/copy.h"
#include "proto/convert.h"
#include "proto/definition.h"

#define HANDLES 1024

struct tw_buffer {
    uint32_t handle; // 0 while it is free
};

struct tw_program {
    uint32_t number; // likewise
};

struct tw_device {
    tw_cluster_device *row;
    tw_coder coder;
    tw_buffer buffers[HANDLES];
    tw_program programs[HANDLES];
};

static const tw_vocabulary *known_vocabulary(void) {
    static _Thread_local tw_vocabulary known;
    if (!known.op_count) {
        tw_vocabulary_init(&known);
        // This takes the operands of every revision (core/ops.def), and the worker declines those that it does not.
        known.ops[TW_OP_GATED_DELTA_NET].revision = 2;
    }
    return &known;
}

static bool translate(const tw_device *device, tw_tensor *tensor, tw_error *error) {
    const tw_vocabulary *theirs = &tw_cluster_info(device->row)->vocabulary;
    const char *op_name = tw_known_op((tw_op)tensor->op)->name;
    const char *type_name = tw_known_type((tw_type)tensor->type)->name;
    const int op = tw_vocabulary_find_op(theirs, op_name), type = tw_vocabulary_find_type(theirs, type_name);
    tensor->op = (uint32_t)op;
    tensor->type = (uint32_t)type;
    return (op >= 0 && type >= 0) || tw_fail(error, TW_UNSUPPORTED, "it lacks %s", op < 0 ? op_name : type_name);
}

static bool locate(const tw_device *device, const tw_buffer *buffer, const tw_region *region, tw_region *located,
                   tw_error *error) {
    *located = *region;
    located->tensor.buffer = buffer->handle;
    return translate(device, &located->tensor, error);
}

// `buffers` may be NULL. Free `copy` in any case.
static bool translate_graph(const tw_device *device, const tw_graph *graph, tw_buffer *const *buffers, tw_graph *copy,
                            tw_error *error) {
    bool going = tw_graph_copy(copy, graph) || tw_fail_memory(error);
    for (size_t i = 0; going && i < copy->count; i++) {
        tw_tensor *tensor = &copy->tensors[i];
        tensor->buffer = buffers && tensor->buffer ? buffers[tensor->buffer]->handle : TW_NO_BUFFER;
        going = translate(device, tensor, error);
    }
    return going;
}

// ---- Buffers

static bool allocate(tw_device *device, uint64_t size, tw_buffer **buffer, tw_error *error) {
    Tw__Allocate command = TW__ALLOCATE__INIT;
    command.size = size;
    for (command.buffer = 1; device->buffers[command.buffer].handle;) {
        if (++command.buffer == HANDLES) {
            return tw_fail(error, TW_EXHAUSTED, "too many buffers");
        }
    }
    tw_answer answer;
    if (!tw_cluster_ask(device->row, &TW_COMMAND(ALLOCATE, allocate, &command), &answer, error)) {
        return false;
    }
    if (*answer.refusal) {
        return tw_fail(error, TW_EXHAUSTED, "%s", answer.refusal);
    }
    *buffer = &device->buffers[command.buffer];
    (*buffer)->handle = command.buffer;
    return true;
}

static void release(tw_device *device, tw_buffer *buffer) {
    Tw__Release command = TW__RELEASE__INIT;
    command.buffer = buffer->handle;
    tw_cluster_command(device->row, &TW_COMMAND(RELEASE, release, &command));
    buffer->handle = 0;
}

static void clear(tw_device *device, tw_buffer *buffer, uint8_t value) {
    Tw__Clear command = TW__CLEAR__INIT;
    command.buffer = buffer->handle;
    command.value = value;
    tw_cluster_command(device->row, &TW_COMMAND(CLEAR, clear, &command));
}

static bool write_region(tw_device *device, tw_buffer *buffer, const tw_region *region, const void *data,
                         tw_error *error) {
    tw_region located;
    if (!locate(device, buffer, region, &located, error)) {
        return false;
    }
    tw_cluster_write(device->row, &located, data, 1, 0);
    return true;
}

static bool read_region(tw_device *device, tw_buffer *buffer, const tw_region *region, void *data, tw_error *error) {
    tw_region located;
    return locate(device, buffer, region, &located, error) &&
           tw_cluster_await_read(device->row, NULL, tw_cluster_read(device->row, NULL, &located, data), error);
}

bool tw_remote_copy(tw_device *from, tw_buffer *from_buffer, const tw_region *source, tw_device *to,
                    tw_buffer *to_buffer, const tw_region *target, tw_error *error) {
    tw_region there, here;
    if (!locate(from, from_buffer, source, &there, error) || !locate(to, to_buffer, target, &here, error)) {
        return false;
    }
    tw_cluster_copy(from->row, &there, to->row, &here);
    return true;
}

// ---- Graphs

static bool query(tw_device *device, const tw_graph *graph, tw_support *support, uint64_t *slack, tw_error *error) {
    tw_graph theirs = {0};
    tw_answer answer = {0};
    bool answered = translate_graph(device, graph, NULL, &theirs, error);
    if (answered) {
        tw_graph_message message;
        answered = tw_graph_to_message(&message, &theirs, error) &&
                   tw_cluster_ask(device->row, &TW_COMMAND(QUERY, query, &message.message), &answer, error);
        tw_graph_message_free(&message);
    } else {
        answered = error->code == TW_UNSUPPORTED;
    }
    tw_graph_free(&theirs);
    *support = answer.support == TW__SUPPORT__SUPPORT_DEVICE     ? TW_SUPPORT_DEVICE
               : answer.support == TW__SUPPORT__SUPPORT_FALLBACK ? TW_SUPPORT_FALLBACK
                                                                 : TW_SUPPORT_NONE;
    *slack = answer.slack;
    // Callers set aside as much of their own memory.
    return answered && (*slack <= 256 * TW_MIB || tw_fail(error, TW_INVALID, "it wants absurd room for a tensor"));
}

static bool compile(tw_device *device, const tw_graph *graph, tw_buffer *const *buffers, tw_program **program,
                    tw_error *error) {
    uint32_t number = 1;
    while (device->programs[number].number) {
        if (++number == HANDLES) {
            return tw_fail(error, TW_EXHAUSTED, "too many programs");
        }
    }
    tw_graph theirs = {0};
    tw_bytes definition = {0};
    const bool encoded = translate_graph(device, graph, buffers, &theirs, error) &&
                         tw_definition_encode(&device->coder, &definition, &theirs, NULL, error);
    if (encoded) {
        tw_cluster_define(device->row, number, 0, &definition);
        *program = &device->programs[number];
        (*program)->number = number;
    }
    tw_bytes_free(&definition);
    tw_graph_free(&theirs);
    return encoded;
}

static bool run(tw_device *device, tw_program *program, tw_error *error) {
    tw_cluster_run(device->row, program->number);
    return tw_session_check(tw_cluster_session(device->row), error);
}

static void discard(tw_device *device, tw_program *program) {
    Tw__Program command = TW__PROGRAM__INIT;
    command.program = program->number;
    tw_cluster_command(device->row, &TW_COMMAND(FORGET, forget, &command));
    program->number = 0;
}

static bool wait(tw_device *device, tw_error *error) {
    tw_answer answer;
    return tw_cluster_ask(device->row, &TW_COMMAND(MEMORY, memory, &(Tw__Nothing)TW__NOTHING__INIT), &answer, error);
}

// Waits, so that the next client finds the memory free.
static void close_device(tw_device *device) {
    tw_error kept_by_the_session;
    wait(device, &kept_by_the_session);
    tw_coder_free(&device->coder);
    free(device);
}

static const tw_engine REMOTE = {
    .vocabulary = known_vocabulary,
    .close = close_device,
    .allocate = allocate,
    .release = release,
    .clear = clear,
    .write = write_region,
    .read = read_region,
    .query = query,
    .compile = compile,
    .run = run,
    .discard = discard,
    .wait = wait,
};

bool tw_remote_engine_open(tw_engine_device *remote, tw_cluster_device *row, tw_error *error) {
    *remote = (tw_engine_device){&REMOTE, tw_new(tw_device), ~tw_cluster_info(row)->vocabulary.forms};
    if (!remote->device) {
        return tw_fail_memory(error);
    }
    remote->device->row = row;
    return true;
}
