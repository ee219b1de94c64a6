#include "backends/cpu/weights.h"

#include "backends/cpu/numa.h"
#include "backends/cpu/panel.h"
#include "core/memory.h"

#define LARGEST_PANEL TW_MIB // it passes through a thread's stack

typedef struct {
    uint8_t *data;
    const tw_matrix *matrix;
    size_t lanes;
} conversion;

static void convert_panels(void *context, int64_t first, int64_t end) {
    const conversion *self = context;
    const tw_matrix *matrix = self->matrix;
    const tw_panel_shape shape = {matrix->type, self->lanes,
                                  matrix->row_bytes / tw_known_type(matrix->type)->block_bytes};
    const uint64_t each = matrix->rows / self->lanes, size = self->lanes * matrix->row_bytes;
    uint8_t old[LARGEST_PANEL], *lowest = NULL, *panel = NULL;
    for (uint64_t i = (uint64_t)first; i < (uint64_t)end; i++) {
        panel = self->data + (i / each * matrix->rows + i % each * self->lanes) * matrix->row_bytes;
        lowest = lowest ? lowest : panel;
        memcpy(old, panel, size);
        if (matrix->order == TW_IN_PANELS) {
            tw_panel_scatter(old, shape, panel);
        } else {
            tw_panel_gather(panel, shape, old, matrix->row_bytes, self->lanes);
        }
    }
    // Matmuls deal out the rows of a matrix as this does.
    tw_numa_attract(lowest, (size_t)(panel - lowest) + size);
}

// Into panels, or out of them.
static void convert(tw_device *device, tw_buffer *buffer, tw_matrix *matrix) {
    conversion self = {buffer->data + matrix->start, matrix, device->tuning->lanes};
    const uint64_t count = (matrix->end - matrix->start) / (matrix->rows * matrix->row_bytes);
    const tw_phase phase = {convert_panels, &self, (int64_t)(count * (matrix->rows / self.lanes)), true};
    tw_pool_run(device->pool, &phase, 1);
    matrix->order = matrix->order == TW_IN_PANELS ? TW_AS_WRITTEN : TW_IN_PANELS;
    device->epoch++;
}

// The matrices of a buffer are sorted, and never overlap.
static size_t first_ending_after(const tw_buffer *buffer, uint64_t offset) {
    size_t low = 0;
    for (size_t high = buffer->matrix_count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (buffer->matrices[middle].end > offset) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

uint8_t *tw_plain_bytes(tw_device *device, tw_buffer *buffer, uint64_t start, uint64_t size, tw_purpose purpose) {
    const size_t first = first_ending_after(buffer, start);
    size_t end = first;
    for (; size && end < buffer->matrix_count && buffer->matrices[end].start < start + size; end++) {
        tw_matrix *matrix = &buffer->matrices[end];
        if (matrix->order == TW_IN_PANELS) {
            convert(device, buffer, matrix);
        }
        matrix->order = purpose == TW_TO_KEEP ? TW_KEPT_PLAIN : matrix->order;
    }
    if (purpose == TW_TO_WRITE && end > first) {
        memmove(&buffer->matrices[first], &buffer->matrices[end], (buffer->matrix_count - end) * sizeof(tw_matrix));
        buffer->matrix_count -= end - first;
        device->epoch++;
    }
    return buffer->data + start;
}

static bool describe(const tw_device *device, const tw_buffer *buffer, const tw_operand *weights, tw_matrix *matrix) {
    const tw_type_info *type = tw_known_type(weights->type);
    *matrix = (tw_matrix){
        .start = (uint64_t)(weights->data - buffer->data),
        .type = weights->type,
        .row_bytes = (uint64_t)weights->ne[0] / type->block_elements * type->block_bytes,
        .rows = (uint64_t)weights->ne[1],
    };
    uint64_t size = matrix->row_bytes;
    bool is_packed = weights->nb[0] == type->block_bytes;
    for (int dim = 1; dim < TW_MAX_DIMS; size *= (uint64_t)weights->ne[dim++]) {
        is_packed &= weights->ne[dim] == 1 || weights->nb[dim] == size;
    }
    matrix->end = matrix->start + size;
    return is_packed && matrix->rows >= device->tuning->lanes &&
           matrix->row_bytes <= LARGEST_PANEL / device->tuning->lanes;
}

static tw_matrix *find(tw_buffer *buffer, const tw_matrix *wanted) {
    const size_t at = first_ending_after(buffer, wanted->start);
    tw_matrix *found = at < buffer->matrix_count ? &buffer->matrices[at] : NULL;
    return found && found->start == wanted->start && found->end == wanted->end && found->type == wanted->type &&
                   found->row_bytes == wanted->row_bytes && found->rows == wanted->rows
               ? found
               : NULL;
}

bool tw_note_weights(tw_device *device, tw_buffer *buffer, const tw_operand *weights) {
    tw_matrix wanted;
    const bool fits = describe(device, buffer, weights, &wanted);
    const size_t at = first_ending_after(buffer, wanted.start), count = buffer->matrix_count;
    if (!fits || (at < count && buffer->matrices[at].start < wanted.end)) {
        return true;
    }
    tw_matrix *grown = tw_grow(buffer->matrices, &buffer->matrix_capacity, count + 1, sizeof *grown);
    if (grown) {
        memmove(&grown[at + 1], &grown[at], (count - at) * sizeof *grown);
        grown[at] = wanted;
        buffer->matrices = grown;
        buffer->matrix_count++;
        device->epoch++;
    }
    return grown != NULL;
}

bool tw_has_noted_weights(const tw_device *device, tw_buffer *buffer, const tw_operand *weights) {
    tw_matrix wanted;
    return describe(device, buffer, weights, &wanted) && find(buffer, &wanted);
}

bool tw_arrange_weights(tw_device *device, tw_buffer *buffer, const tw_operand *weights) {
    tw_matrix wanted, *matrix = describe(device, buffer, weights, &wanted) ? find(buffer, &wanted) : NULL;
    if (matrix && matrix->order == TW_AS_WRITTEN) {
        convert(device, buffer, matrix);
    }
    return matrix && matrix->order == TW_IN_PANELS;
}
