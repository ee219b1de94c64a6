#include "client/weights/progress.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/file.h"
#include "core/limits.h"
#include "core/log.h"
#include "core/text.h"
#include "proto/address.h"

#define FIRST_DRAWING (300 * TW_MILLISECOND) // quick loads show nothing
#define REDRAWING (100 * TW_MILLISECOND)
#define BAR_WIDTH 12

// The lines are drawn below the cursor, which then goes back, so the program's own output carries on where it was.
#define LINE_FEED "\033D" // scrolls if need be, and keeps the column
#define SAVE_CURSOR "\0337"
#define RESTORE_CURSOR "\0338"
#define ERASE_LINE "\033[K"
#define ERASE_BELOW "\033[J"

typedef struct {
    char worker[sizeof((tw_address){0}.text)]; // This is a copy, since a load may outlive its session.
    int64_t started_at;
    int64_t advanced_at;
    uint64_t expected;
    uint64_t done;
    uint64_t from_disk;
} load;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static load loads[TW_MAX_WORKERS + 1];
static int64_t next_drawing;
static bool on_screen;

static void describe(char *line, size_t capacity, const load *state) {
    const double rate =
        (double)state->done * (double)TW_SECOND / (double)TW_MAX(state->advanced_at - state->started_at, 1);
    const int filled = (int)(BAR_WIDTH * state->done / state->expected);
    tw_format(line, capacity, "%s [%-*.*s] %s of %s, %s/s", state->worker, BAR_WIDTH, filled,
              "============", tw_size_text(state->done).text, tw_size_text(state->expected).text,
              tw_size_text((uint64_t)rate).text);
    if (state->done && state->done < state->expected) {
        const long seconds = (long)((double)(state->expected - state->done) / rate) + 1;
        tw_append(line, capacity, ", %ld:%02ld left", seconds / 60, seconds % 60);
    }
}

static void draw(void) {
    struct winsize screen;
    const char *terminal = getenv("TERM");
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &screen) != 0 || (terminal && strcmp(terminal, "dumb") == 0)) {
        return;
    }
    const int columns = screen.ws_col ? screen.ws_col : 80;
    const int rows = screen.ws_row ? screen.ws_row : 24;
    char room[4 * TW_MAX_WORKERS] = "";
    char lines[8192] = "";
    int count = 0;
    for (size_t number = 1; number <= TW_MAX_WORKERS && count < TW_MIN(rows - 1, 32); number++) {
        if (loads[number].expected) {
            char line[200];
            describe(line, sizeof line, &loads[number]);
            tw_append(lines, sizeof lines, "\r\n%.*s" ERASE_LINE, columns - 1, line);
            tw_append(room, sizeof room, LINE_FEED);
            count++;
        }
    }
    char picture[sizeof room + sizeof lines + 32];
    tw_format(picture, sizeof picture, "%s\033[%dA" SAVE_CURSOR "%s" RESTORE_CURSOR, room, count, lines);
    on_screen = count && tw_write_all(STDERR_FILENO, picture, strlen(picture));
}

static void erase(void) {
    if (on_screen) {
        tw_write_all(STDERR_FILENO, ERASE_BELOW, strlen(ERASE_BELOW));
        on_screen = false;
    }
}

static bool all_done(void) {
    bool done = true;
    for (size_t number = 1; number <= TW_MAX_WORKERS && done; number++) {
        done = loads[number].done == loads[number].expected;
    }
    return done;
}

static void log_summary(const load *state) {
    tw_log(TW_LOG_INFO, "worker %s got %s of weights in %.2f s, %s of them from its own disk", state->worker,
           tw_size_text(state->done).text, (double)(state->advanced_at - state->started_at) / (double)TW_SECOND,
           tw_size_text(state->from_disk).text);
}

void tw_progress_expect(uint32_t worker, const char *address, uint64_t bytes) {
    if (!worker) {
        return;
    }
    pthread_mutex_lock(&lock);
    load *state = &loads[worker];
    const int64_t now = tw_now();
    // A program that reads its file slowly hands over tensors with pauses between them, and that is still one load.
    if (!*state->worker || (state->done == state->expected && now - state->advanced_at > TW_SECOND)) {
        next_drawing = all_done() ? now + FIRST_DRAWING : next_drawing;
        if (state->done) {
            log_summary(state);
        }
        *state = (load){.started_at = now, .advanced_at = now};
        tw_format(state->worker, sizeof state->worker, "%s", address);
    }
    state->expected += bytes;
    pthread_mutex_unlock(&lock);
}

void tw_progress_advance(uint32_t worker, uint64_t bytes, bool from_disk) {
    if (!worker) {
        return;
    }
    pthread_mutex_lock(&lock);
    load *state = &loads[worker];
    state->done += bytes;
    state->from_disk += from_disk ? bytes : 0;
    state->advanced_at = tw_now();
    if (state->done == state->expected && all_done()) {
        erase();
    } else if (state->advanced_at >= next_drawing) {
        next_drawing = state->advanced_at + REDRAWING;
        draw();
    }
    pthread_mutex_unlock(&lock);
}

void tw_progress_close(uint32_t worker) {
    if (!worker) {
        return;
    }
    pthread_mutex_lock(&lock);
    erase();
    if (loads[worker].done) {
        log_summary(&loads[worker]);
    }
    loads[worker] = (load){0};
    pthread_mutex_unlock(&lock);
}
