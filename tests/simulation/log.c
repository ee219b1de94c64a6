#include "tests/simulation/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/log.h"
#include "tests/simulation/scheduler.h"

static bool is_printing;
static bool was_unprotected;

static struct {
    const char *name;
    const char *text;
    size_t count;
    size_t faults_for_each; // if it must be rarer than that
} events[] = {
    {.name = "sessions resumed", .text = "by resuming"},
    {.name = "routes resumed", .text = "reconnected to worker"},
    {.name = "rebuilds", .text = "replayed runs"},
    {.name = "  of them from a checkpoint", .text = "KiB of a checkpoint"},
    {.name = "  of them on a spare", .text = "50052 on the spare"},
    {.name = "  of them on another worker", .text = "50052 on host"},
    {.name = "moves off a live worker", .text = "its work has moved and"},
    {.name = "moves back", .text = "its work has moved back"},
    {.name = "drains refused", .text = "asks us to leave, and we cannot"},
    {.name = "workers that lacked the room", .text = "is missing"},
    {.name = "absences past the timeout", .text = "this program is a server"},
    {.name = "empty workers let go", .text = "it holds nothing"},
    // Relaying gives the right bytes, and so would hide routes that never open. Only a long partition calls for it.
    {.name = "routes relayed", .text = "activations are relayed", .faults_for_each = 10},
    {.name = "checkpoints", .text = "is complete"},
    {.name = "checkpoints lost to a full disk", .text = "no checkpoint can be saved"},
    {.name = "journals armed again after a full disk", .text = "can be rebuilt again"},
    {.name = "full journals", .text = "(TENSORWIRE_JOURNAL), so"},
};

void tw_sim_log_set_printing(bool printing) {
    is_printing = printing;
}

bool tw_sim_log_take_unprotected(void) {
    const bool was = was_unprotected;
    was_unprotected = false;
    return was;
}

void log_line(tw_log_level level, const char *format, ...) __asm__("__wrap_tw_log") TW_PRINTF(2);

void log_line(tw_log_level level, const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (size_t i = 0; i < TW_COUNT(events); i++) {
        events[i].count += strstr(line, events[i].text) != NULL;
    }
    was_unprotected |= strstr(line, "cannot be rebuilt until") != NULL;
    if (is_printing) {
        printf("%11.6f host%u %s%s\n", (double)tw_sim_now() / (double)TW_SECOND, tw_sim_current_host()->number,
               level == TW_LOG_ERROR ? "error: " : "", line);
    }
}

bool tw_sim_log_report(size_t faults) {
    bool is_usual = true;
    for (size_t i = 0; i < TW_COUNT(events); i++) {
        const bool is_too_common = events[i].count * events[i].faults_for_each > faults;
        printf("%8zu %s%s\n", events[i].count, events[i].name, is_too_common ? ", which is too many" : "");
        is_usual &= events[i].count && !is_too_common;
    }
    return is_usual;
}
