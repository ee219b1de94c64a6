#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/status/print.h"
#include "core/clock.h"
#include "core/text.h"

#define GAP 2
#define LONG_COMMAND (10 * TW_SECOND)

enum {
    WORKER,
    STATE,
    VERSION,
    CLIENTS,
    ROUND_TRIP,
    CACHE,
    DEVICE,
    MEMORY,
    LOAD,
    COLUMNS,
};

typedef char cell[sizeof((tw_address *)NULL)->text];

// The tail follows the last cell in use, and has no bearing on the widths.
typedef struct {
    cell cells[COLUMNS];
    size_t used;
    const char *tail;
} line;

static const line HEADING = {
    {"WORKER", "STATE", "VERSION", "CLIENTS", "ROUND TRIP", "CACHE", "DEVICE", "MEMORY", "LOAD"},
    COLUMNS,
    "DESCRIPTION",
};

static void put_share(cell text, uint64_t part, uint64_t whole) {
    tw_format(text, sizeof(cell), "%s / %s", tw_size_text(part).text, tw_size_text(whole).text);
}

static void put_worker(line *out, const tw_worker_row *row) {
    tw_escape(out->cells[WORKER], sizeof(cell), row->address->text);
    tw_format(out->cells[STATE], sizeof(cell), "%s", tw_row_state(row));
    if (!tw_row_has_report(row)) {
        out->used = STATE + 1;
        out->tail = row->cause;
        return;
    }
    out->used = CACHE + 1;
    tw_format(out->cells[VERSION], sizeof(cell), "%s", row->release);
    tw_format(out->cells[CLIENTS], sizeof(cell), "%" PRIu32, row->clients);
    tw_format(out->cells[ROUND_TRIP], sizeof(cell), "%.2f ms", (double)row->round_trip / (double)TW_MILLISECOND);
    if (row->cache_limit) {
        put_share(out->cells[CACHE], row->cache_bytes, row->cache_limit);
    } else {
        tw_format(out->cells[CACHE], sizeof(cell), "off");
    }
}

// A worker has a line for each device, and at least one. False after the last.
static bool make_line(line *out, const tw_worker_row *row, size_t number) {
    *out = (line){.tail = ""};
    if (number == 0) {
        put_worker(out, row);
    }
    if (number < row->device_count) {
        const tw_device_row *device = &row->devices[number];
        tw_format(out->cells[DEVICE], sizeof(cell), "%s", device->name);
        put_share(out->cells[MEMORY], device->held_bytes, device->total_bytes);
        tw_format(out->cells[LOAD], sizeof(cell), "%.0f%%", 100 * device->load);
        out->used = COLUMNS;
        out->tail = device->description;
    }
    return out->used > 0;
}

static void widen(int widths[COLUMNS], const line *next) {
    for (size_t column = 0; column < next->used; column++) {
        widths[column] = TW_MAX(widths[column], (int)strlen(next->cells[column]));
    }
}

static void print_line(const int widths[COLUMNS], const line *next) {
    for (size_t column = 0; column < next->used; column++) {
        const bool ends_line = column + 1 == next->used && !*next->tail;
        printf("%-*s", ends_line ? 0 : widths[column] + GAP, next->cells[column]);
    }
    puts(next->tail);
}

// Remarks follow the table, so that its rows stay as scripts know them.
static void begin_remark(const tw_worker_row *row, bool *is_first) {
    cell address;
    tw_escape(address, sizeof address, row->address->text);
    printf("%s%s: ", *is_first ? "\n" : "", address);
    *is_first = false;
}

static void print_remarks(const tw_worker_row *row, bool *is_first) {
    for (const tw_device_row *device = row->devices; device < row->devices + row->device_count; device++) {
        if (device->command_time > LONG_COMMAND) {
            begin_remark(row, is_first);
            printf("one command has been running on %s for %" PRIu64 " s\n", device->name,
                   device->command_time / TW_SECOND);
        }
    }
    for (const tw_client_row *client = row->client_list; client < row->client_list + row->listed_client_count;
         client++) {
        const tw_health *health = &client->health;
        // Clients of the first release never give their state, which is not worth a remark.
        if (health->state != TW_STATE(SERVING) && (health->state != TW_STATE(UNKNOWN) || *health->detail)) {
            begin_remark(row, is_first);
            printf("%s: %s%s%s\n", client->name, tw_health_word(health), *health->detail ? ": " : "", health->detail);
        }
        if (*client->refusal) {
            begin_remark(row, is_first);
            printf("%s cannot move: %s\n", client->name, client->refusal);
        }
    }
}

void tw_print_status_table(const tw_worker_row *rows, size_t count) {
    int widths[COLUMNS] = {0};
    line next;
    widen(widths, &HEADING);
    for (const tw_worker_row *row = rows; row < rows + count; row++) {
        for (size_t number = 0; make_line(&next, row, number); number++) {
            widen(widths, &next);
        }
    }
    print_line(widths, &HEADING);
    for (const tw_worker_row *row = rows; row < rows + count; row++) {
        for (size_t number = 0; make_line(&next, row, number); number++) {
            print_line(widths, &next);
        }
    }
    bool is_first = true;
    for (const tw_worker_row *row = rows; row < rows + count; row++) {
        print_remarks(row, &is_first);
    }
}
