#include "tests/simulation/workload.h"

#include "client/cluster/commands.h"
#include "client/cluster/copy.h"
#include "client/cluster/group.h"
#include "core/random.h"
#include "proto/convert.h"
#include "proto/definition.h"
#include "tests/core/checks.h"
#include "tests/simulation/scheduler.h"

#define MAX_DEVICES 8
#define WIDTH 48 // Rows of this many elements straddle the blocks of a checkpoint.
#define ROW_BYTES (WIDTH * sizeof(float))
#define ROWS 24
#define MASK_BYTES (1400 * ROW_BYTES) // This makes a token count as a micro-batch of a prompt.
#define LARGE_BYTES (9 * TW_CHUNK_BYTES / 4)

enum {
    WEIGHTS = 1,
    STATE, // a KV cache of ROWS rows, a recurrent state of one row, and then bytes that no graph uses
    SCRATCH,
};

enum {
    INPUT,
    POSITION,
    MATRIX,
    CACHE,
    RECURRENT,
    MATRIX_SUM,
    HIDDEN,
    NEW_CACHE,
    CACHE_SUM,
    NEW_RECURRENT,
    OUTPUT,
    TENSORS,
};

typedef struct {
    tw_cluster_device *device;
    tw_reader *reader;
    uint64_t sizes[SCRATCH + 1];
    tw_tensor tensors[TENSORS]; // of the program that it runs now
    uint32_t program;           // 0 if it has none
} device_record;

typedef struct {
    tw_item item;
    device_record *from;
    uint64_t number;
    size_t size;
    uint8_t bytes[];
} pending_read;

struct tw_workload {
    tw_workload_setup setup;
    uint64_t random;
    bool is_large;    // Some transfers take several chunks.
    bool sums;        // It has all-reduces too.
    int sleepy_steps; // how many more it will sleep for
    device_record devices[MAX_DEVICES];
    size_t device_count;
    tw_group *group; // of all devices, once it has been needed
    tw_list pending;
    tw_coder coder;
};

static uint64_t below(tw_workload *self, uint64_t limit) {
    return tw_random(&self->random) % limit;
}

static device_record *any_device(tw_workload *self) {
    return &self->devices[below(self, self->device_count)];
}

tw_workload *tw_workload_new(const tw_workload_setup *setup) {
    tw_workload *self = tw_new(tw_workload);
    self->setup = *setup;
    self->random = ~setup->seed;
    self->is_large = below(self, 24) == 0;
    self->sums = below(self, 3) == 0;
    for (tw_cluster_device *device; (device = tw_cluster_device_at(setup->cluster, self->device_count));) {
        TW_INSIST(self->device_count < MAX_DEVICES);
        self->devices[self->device_count++] =
            (device_record){.device = device, .reader = tw_queue_open_reader(tw_cluster_queue(device))};
    }
    return self;
}

void tw_workload_free(tw_workload *self) {
    for (size_t i = 0; i < self->device_count; i++) {
        tw_queue_close_reader(tw_cluster_queue(self->devices[i].device), self->devices[i].reader);
    }
    while (self->pending.count) {
        free(tw_list_pop(&self->pending));
    }
    tw_coder_free(&self->coder);
    free(self->group);
    free(self);
}

// ---- Bytes

static uint32_t usage_of(uint64_t buffer) {
    return buffer == WEIGHTS ? TW_USAGE_WEIGHTS : buffer == SCRATCH ? TW_USAGE_COMPUTE : TW_USAGE_ANY;
}

static tw_region part_of(const device_record *on, uint32_t buffer, uint64_t start, uint64_t size) {
    return (tw_region){tw_whole_buffer(tw_cluster_info(on->device), buffer, on->sizes[buffer], usage_of(buffer)), start,
                       size};
}

// Short regions are the most likely.
static uint64_t any_size(tw_workload *self, uint64_t most) {
    return 1 + below(self, below(self, 3) ? TW_MIN(most, 512) : most);
}

static tw_region any_part(tw_workload *self, const device_record *on, uint32_t buffer, uint64_t size) {
    return part_of(on, buffer, below(self, on->sizes[buffer] - size + 1), size);
}

static tw_region region_of(const device_record *on, size_t index) {
    tw_region region = {.tensor = on->tensors[index]};
    region.tensor.op = TW_OP_NONE;
    region.tensor.src[0] = region.tensor.src[1] = TW_NO_TENSOR;
    region.size = region.tensor.nb[2];
    return region;
}

static const uint8_t *any_model_bytes(tw_workload *self, size_t size) {
    return self->setup.model + below(self, TW_SIM_MODEL_BYTES - size + 1);
}

// The bytes are the program's own, so they have to be kept in the journal.
static void write_from_memory(tw_workload *self, const device_record *on, const tw_region *region) {
    uint8_t *bytes = tw_alloc(region->size);
    memcpy(bytes, any_model_bytes(self, region->size), region->size);
    tw_cluster_write(on->device, region, bytes, 1, 0);
    free(bytes);
}

static void start_read(tw_workload *self, device_record *from, const tw_region *region) {
    pending_read *read = tw_alloc_zeroed(1, sizeof *read + region->size);
    read->from = from;
    read->size = region->size;
    read->number = tw_cluster_read(from->device, from->reader, region, read->bytes);
    tw_list_push(&self->pending, &read->item);
}

static bool await_reads(tw_workload *self, tw_error *error) {
    for (pending_read *read; (read = tw_list_first(&self->pending)); free(tw_list_pop(&self->pending))) {
        if (!tw_cluster_await_read(read->from->device, read->from->reader, read->number, error)) {
            return false;
        }
        self->setup.on_read(read->bytes, read->size);
    }
    return true;
}

// ---- Buffers and programs

static void clear(tw_workload *self, const device_record *on, uint32_t buffer) {
    Tw__Clear command = TW__CLEAR__INIT;
    command.buffer = buffer;
    command.value = (uint32_t)below(self, 256);
    tw_cluster_command(on->device, &TW_COMMAND(CLEAR, clear, &command));
}

static void release(device_record *on, uint32_t buffer) {
    if (on->sizes[buffer]) {
        Tw__Release command = TW__RELEASE__INIT;
        command.buffer = buffer;
        tw_cluster_command(on->device, &TW_COMMAND(RELEASE, release, &command));
    }
    on->sizes[buffer] = on->program = 0;
}

static bool replace_buffer(tw_workload *self, device_record *on, uint32_t buffer, tw_error *error) {
    release(on, buffer);
    on->sizes[buffer] = (ROWS + 1) * ROW_BYTES + (self->is_large ? LARGE_BYTES : below(self, 4096));
    Tw__Allocate allocate = TW__ALLOCATE__INIT;
    allocate.buffer = buffer;
    allocate.size = on->sizes[buffer];
    tw_answer answer;
    if (!tw_cluster_ask(on->device, &TW_COMMAND(ALLOCATE, allocate, &allocate), &answer, error)) {
        return false;
    }
    if (answer.refusal[0]) {
        return tw_fail(error, TW_EXHAUSTED, "worker %s: %s", tw_cluster_address(on->device), answer.refusal);
    }
    if (buffer == WEIGHTS) {
        const tw_region all = part_of(on, WEIGHTS, 0, on->sizes[WEIGHTS]);
        tw_cluster_write(on->device, &all, any_model_bytes(self, all.size), 1, 0);
    } else if (buffer == STATE) {
        clear(self, on, STATE);
    }
    return true;
}

static void describe_graph(tw_tensor *tensors, int64_t matrix_rows) {
    const struct {
        tw_op op;
        uint32_t buffer;
        uint64_t row; // where it starts
        int64_t width, rows;
        int32_t sources[3];
        int32_t view;
        uint32_t uses;
    } table[TENSORS] = {
        [INPUT] = {TW_OP_NONE, SCRATCH, 0, WIDTH, 1, {-1, -1, -1}, -1, 0},
        [POSITION] = {TW_OP_NONE, SCRATCH, 2, 1, 1, {-1, -1, -1}, -1, 0},
        [MATRIX] = {TW_OP_NONE, WEIGHTS, 0, WIDTH, matrix_rows, {-1, -1, -1}, -1, 0},
        [CACHE] = {TW_OP_NONE, STATE, 0, WIDTH, ROWS, {-1, -1, -1}, -1, 0},
        [RECURRENT] = {TW_OP_NONE, STATE, ROWS, WIDTH, 1, {-1, -1, -1}, -1, 0},
        [MATRIX_SUM] = {TW_OP_SUM, SCRATCH, 4, 1, 1, {MATRIX, -1, -1}, -1, 1},
        [HIDDEN] = {TW_OP_ADD, SCRATCH, 6, WIDTH, 1, {INPUT, MATRIX_SUM, -1}, -1, 2},
        [NEW_CACHE] = {TW_OP_SET_ROWS, STATE, 0, WIDTH, ROWS, {HIDDEN, POSITION, CACHE}, CACHE, 1},
        [CACHE_SUM] = {TW_OP_SUM, SCRATCH, 8, 1, 1, {NEW_CACHE, -1, -1}, -1, 1},
        [NEW_RECURRENT] = {TW_OP_ADD, STATE, ROWS, WIDTH, 1, {RECURRENT, HIDDEN, -1}, RECURRENT, 1},
        [OUTPUT] = {TW_OP_ADD, SCRATCH, 10, WIDTH, 1, {NEW_RECURRENT, CACHE_SUM, -1}, -1, 0},
    };
    for (size_t i = 0; i < TENSORS; i++) {
        tw_tensor *tensor = &tensors[i];
        const uint64_t row_bytes = (uint64_t)table[i].width * sizeof(float);
        tw_tensor_init_flat(tensor, table[i].buffer, i == POSITION ? TW_TYPE_I32 : TW_TYPE_F32, sizeof(float),
                            row_bytes);
        tensor->op = table[i].op;
        tensor->usage = usage_of(table[i].buffer);
        tensor->offset = table[i].row * ROW_BYTES;
        tensor->ne[1] = table[i].rows;
        tensor->nb[2] = tensor->nb[3] = (uint64_t)table[i].rows * row_bytes;
        memcpy(tensor->src, table[i].sources, sizeof table[i].sources);
        tensor->view = table[i].view;
        tensor->uses = table[i].uses;
    }
}

// If the device has a program, the new one is a patch of that, which is then forgotten.
static void define_program(tw_workload *self, device_record *on) {
    tw_tensor tensors[TENSORS];
    describe_graph(tensors, 1 + (int64_t)below(self, ROWS));
    const tw_graph graph = {tensors, TENSORS, TENSORS}, base = {on->tensors, TENSORS, TENSORS};
    tw_bytes definition = {0};
    tw_error error;
    TW_INSIST(tw_definition_encode(&self->coder, &definition, &graph, on->program ? &base : NULL, &error));
    Tw__Program old = TW__PROGRAM__INIT;
    old.program = on->program;
    on->program = on->program % 3 + 1;
    tw_cluster_define(on->device, on->program, old.program, &definition);
    if (old.program) {
        tw_cluster_command(on->device, &TW_COMMAND(FORGET, forget, &old));
    }
    memcpy(on->tensors, tensors, sizeof tensors);
    tw_bytes_free(&definition);
}

bool tw_workload_load(tw_workload *self, tw_error *error) {
    bool going = true;
    for (device_record *on = self->devices; going && on < self->devices + self->device_count; on++) {
        going = tw_cluster_await_start(on->device, error);
        for (uint32_t buffer = WEIGHTS; going && buffer <= SCRATCH; buffer++) {
            going = on->sizes[buffer] || replace_buffer(self, on, buffer, error);
        }
    }
    return going;
}

// ---- Steps

// A pause lets the checkpointer cut in between any two commands.
static void maybe_pause(tw_workload *self) {
    if (below(self, 24) == 0) {
        tw_sim_runtime.sleep((int64_t)below(self, 150) * TW_MILLISECOND);
    }
}

static void pass_token(tw_workload *self) {
    const device_record *before = NULL;
    const bool is_prompt = self->is_large && below(self, 4) == 0;
    const size_t first = below(self, 4) ? 0 : below(self, self->device_count);
    for (size_t i = 0; i < self->device_count; i++) {
        device_record *on = &self->devices[(first + i) % self->device_count];
        if (!on->program || below(self, 32) == 0) {
            define_program(self, on);
            tw_cluster_reset_buffer(on->device, SCRATCH);
        }
        const tw_region input = region_of(on, INPUT), position = region_of(on, POSITION),
                        output = region_of(on, OUTPUT);
        if (before) {
            const tw_region activation = region_of(before, OUTPUT);
            tw_cluster_copy(before->device, &activation, on->device, &input);
        } else {
            write_from_memory(self, on, &input);
        }
        if (is_prompt) {
            tw_region mask = {.tensor = input.tensor, .size = MASK_BYTES};
            mask.tensor.offset = (ROWS + 1) * ROW_BYTES;
            mask.tensor.ne[1] = MASK_BYTES / ROW_BYTES;
            mask.tensor.nb[2] = mask.tensor.nb[3] = MASK_BYTES;
            write_from_memory(self, on, &mask);
        }
        tw_cluster_write(on->device, &position, &(uint32_t){(uint32_t)below(self, ROWS)}, 1, 0);
        maybe_pause(self);
        tw_cluster_run(on->device, on->program);
        maybe_pause(self);
        if (i + 1 == self->device_count) {
            start_read(self, on, &output);
        }
        before = on;
    }
}

static bool all_reduce(tw_workload *self, const tw_region *regions, tw_error *error) {
    tw_cluster_device *devices[MAX_DEVICES];
    bool is_empty[MAX_DEVICES];
    for (size_t i = 0; i < self->device_count; i++) {
        devices[i] = self->devices[i].device;
        is_empty[i] = below(self, 8) == 0;
    }
    if (!self->group && !tw_group_new(&self->group, devices, self->device_count, error)) {
        return false;
    }
    tw_group_all_reduce(self->group, regions, is_empty);
    maybe_pause(self);
    return true;
}

// As in a tensor split, all devices run at once, and the sum of their outputs is the next input of each.
static bool split_token(tw_workload *self, tw_error *error) {
    TW_INSIST(self->device_count > 0);
    tw_region outputs[MAX_DEVICES];
    const size_t reader = below(self, self->device_count);
    for (uint64_t layer = 0, layers = 1 + below(self, 3); layer < layers; layer++) {
        for (size_t i = 0; i < self->device_count; i++) {
            device_record *on = &self->devices[i];
            if (!on->program) {
                define_program(self, on);
            }
            const tw_region input = region_of(on, INPUT), position = region_of(on, POSITION);
            outputs[i] = region_of(on, OUTPUT);
            if (layer == 0) {
                write_from_memory(self, on, &input);
                tw_cluster_write(on->device, &position, &(uint32_t){(uint32_t)below(self, ROWS)}, 1, 0);
            } else {
                tw_cluster_copy(on->device, &outputs[i], on->device, &input);
            }
            tw_cluster_run(on->device, on->program);
        }
        if (!all_reduce(self, outputs, error)) {
            return false;
        }
    }
    start_read(self, &self->devices[reader], &outputs[reader]);
    return true;
}

// A large one is scattered, and its slices take several chunks.
static bool sum_states(tw_workload *self, tw_error *error) {
    const uint64_t most = (ROWS + 1) * ROW_BYTES + (self->is_large ? LARGE_BYTES : 0);
    const uint64_t size = sizeof(float) * any_size(self, most / sizeof(float));
    tw_region regions[MAX_DEVICES];
    for (size_t i = 0; i < self->device_count; i++) {
        regions[i] = any_part(self, &self->devices[i], STATE, size);
    }
    return all_reduce(self, regions, error);
}

static void fill(tw_workload *self, const device_record *on, const tw_region *region) {
    tw_region_message storage;
    Tw__Fill command = TW__FILL__INIT;
    command.region = tw_region_to_message(&storage, region);
    command.value = (uint32_t)below(self, 256);
    tw_cluster_command(on->device, &TW_COMMAND(FILL, fill, &command));
}

static bool touch_memory(tw_workload *self, tw_error *error) {
    device_record *on = any_device(self), *other = any_device(self);
    const uint32_t buffer = below(self, 4) ? STATE : WEIGHTS;
    const uint64_t size = any_size(self, TW_MIN(on->sizes[buffer], other->sizes[STATE]));
    const tw_region region = any_part(self, on, buffer, size), target = any_part(self, other, STATE, size);
    switch (below(self, 12)) {
    case 0:
        return replace_buffer(self, on, WEIGHTS + (uint32_t)below(self, 3), error);
    case 1:
        clear(self, on, STATE);
        break;
    case 2:
        fill(self, on, &region);
        break;
    case 3:
    case 4:
        write_from_memory(self, on, &region);
        break;
    case 5:
        tw_cluster_write(on->device, &region, any_model_bytes(self, size), 1, 0);
        break;
    case 6:
    case 7:
        // A large copy within one buffer is not defined if the two regions overlap.
        if (on != other || !tw_regions_overlap(&region, &target)) {
            tw_cluster_copy(on->device, &region, other->device, &target);
        }
        break;
    default:
        start_read(self, on, &region);
    }
    return true;
}

// The devices from some point on free everything.
static void fall_asleep(tw_workload *self) {
    for (device_record *on = below(self, 2) ? self->devices : any_device(self); on < self->devices + self->device_count;
         on++) {
        for (uint32_t buffer = WEIGHTS; buffer <= SCRATCH; buffer++) {
            release(on, buffer);
        }
    }
    self->sleepy_steps = 2 + (int)below(self, 10);
}

bool tw_workload_step(tw_workload *self, tw_error *error) {
    if (self->sleepy_steps) {
        tw_sim_runtime.sleep(500 * TW_MILLISECOND);
        return --self->sleepy_steps || tw_workload_load(self, error);
    }
    if (below(self, 100) == 0) {
        fall_asleep(self);
    } else if (self->sums && below(self, 3) == 0) {
        if (!(below(self, 3) ? split_token : sum_states)(self, error)) {
            return false;
        }
    } else if (below(self, 2)) {
        pass_token(self);
    } else if (!touch_memory(self, error)) {
        return false;
    }
    if (below(self, 64) == 0) {
        tw_sim_runtime.sleep(TW_SECOND);
    }
    return below(self, 2) || await_reads(self, error);
}

bool tw_workload_finish(tw_workload *self, tw_error *error) {
    if (!tw_workload_load(self, error)) {
        return false;
    }
    for (device_record *on = self->devices; on < self->devices + self->device_count; on++) {
        for (uint32_t buffer = WEIGHTS; buffer <= STATE; buffer++) {
            const tw_region all = part_of(on, buffer, 0, on->sizes[buffer]);
            start_read(self, on, &all);
        }
    }
    return await_reads(self, error);
}

bool tw_workload_synchronize(tw_workload *self, tw_error *error) {
    tw_answer answer;
    bool going = true;
    for (size_t i = 0; going && i < self->device_count; i++) {
        tw_cluster_device *device = self->devices[i].device;
        going = tw_cluster_ask_memory(device, &answer) || tw_session_check(tw_cluster_session(device), error);
    }
    return going;
}
