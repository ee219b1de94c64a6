#include "worker/front/monitor.h"

#include "core/memory.h"
#include "worker/front/cache_gauge.h"
#include "worker/front/http.h"
#include "worker/front/systemd.h"

struct tw_monitor {
    tw_vitals vitals;
    tw_systemd manager;
    tw_http *server; // or NULL
};

bool tw_monitor_open(tw_monitor **monitor, const tw_options *options, const tw_tally *tally, tw_error *error) {
    tw_monitor *self = *monitor = tw_new(tw_monitor);
    if (!self) {
        return tw_fail_memory(error);
    }
    tw_systemd_open(&self->manager);
    char folder[PATH_MAX];
    tw_options_cache_folder(options, folder);
    self->vitals.started = tw_now();
    self->vitals.tally = tally;
    self->vitals.cache_limit = options->cache && *folder ? options->cache_size : 0;
    if (self->vitals.cache_limit && !tw_cache_gauge_start(folder, error)) {
        return false;
    }
    return !options->metrics ||
           tw_http_start(&self->server, options->metrics_host, options->metrics_port, &self->vitals, error) ||
           tw_fail_within(error, "--metrics-port");
}

void tw_monitor_close(tw_monitor *monitor) {
    if (monitor) {
        tw_http_stop(monitor->server);
        tw_systemd_close(&monitor->manager);
        free(monitor);
    }
}

void tw_monitor_ready(tw_monitor *monitor, const tw_usage_table *usage_table) {
    monitor->vitals.usage_table = usage_table;
    monitor->vitals.survey = usage_table->survey;
    monitor->vitals.inventory = usage_table->inventory;
    tw_monitor_turn(monitor, 0, false);
}

int64_t tw_monitor_turn(tw_monitor *monitor, uint32_t clients, bool stopping) {
    const int64_t now = tw_now();
    const tw_phase phase = stopping ? TW_STOPPING : TW_SERVING;
    monitor->vitals.clients = clients;
    monitor->vitals.last_turn = now;
    monitor->vitals.phase = phase;
    const int64_t due = tw_systemd_update(&monitor->manager, phase, now);
    // An idle front must go on turning, or /healthz could not tell it from one that is stuck.
    return monitor->server ? TW_MIN(due, now + TW_STALL_TIME / 5) : due;
}

void tw_monitor_report(void *monitor, tw_report *report) {
    tw_vitals_report(&((tw_monitor *)monitor)->vitals, report);
}
