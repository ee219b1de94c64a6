#include "worker/front/metrics.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "core/text.h"

#define PREFIX "tensorwire_"

typedef struct {
    const char *name;
    size_t field; // the offset of a uint64_t in Tw__DeviceStatus
    const char *help;
} device_metric;

static const device_metric DEVICE_METRICS[] = {
    {"device_memory_bytes", offsetof(Tw__DeviceStatus, total_bytes), "Memory that the device offers."},
    {"device_memory_held_bytes", offsetof(Tw__DeviceStatus, held_bytes), "Memory in clients' buffers."},
    {"device_busy_seconds_total", offsetof(Tw__DeviceStatus, busy), "Time spent working, summed over clients."},
    {"device_runs_total", offsetof(Tw__DeviceStatus, runs), "Graphs that the device was given to compute."},
    {"device_command_seconds", offsetof(Tw__DeviceStatus, command_time), "Age of the oldest command that is running."},
};

// By Prometheus's conventions, a name tells the type and the unit.
static void put_heading(FILE *out, const char *name, const char *help) {
    fprintf(out, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, help, name,
            strstr(name, "_total") ? "counter" : "gauge");
}

// Times are given in nanoseconds.
static void put_value(FILE *out, const char *name, uint64_t value) {
    if (strstr(name, "_seconds")) {
        fprintf(out, " %" PRIu64 ".%09" PRIu64 "\n", value / TW_SECOND, value % TW_SECOND);
    } else {
        fprintf(out, " %" PRIu64 "\n", value);
    }
}

// `lead` is what comes before the opening quote.
static void put_label(FILE *out, const char *lead, const char *value) {
    char printable[256];
    tw_escape(printable, sizeof printable, value);
    fprintf(out, "%s\"", lead);
    for (const char *next = printable; *next; next++) {
        fprintf(out, "%s%c", *next == '"' || *next == '\\' ? "\\" : "", *next);
    }
    fputc('"', out);
}

static void put_metric(FILE *out, const char *name, uint64_t value, const char *help) {
    put_heading(out, name, help);
    fprintf(out, PREFIX "%s", name);
    put_value(out, name, value);
}

static void put_worker(FILE *out, const Tw__Status *status, bool healthy) {
    put_heading(out, "build_info", "The versions of Tensorwire and of the ggml that it hosts.");
    put_label(out, PREFIX "build_info{version=", status->release);
    put_label(out, ",ggml=", status->ggml);
    fputs("} 1\n", out);
    put_metric(out, "healthy", healthy, "1 if /healthz answers 200.");
    put_metric(out, "draining", status->draining != 0,
               "1 if the worker takes no new clients, and asks its own to move.");
    put_metric(out, "uptime_seconds", status->uptime, "Time since the worker started.");
    put_metric(out, "clients", status->clients, "Clients that have a session.");
    put_metric(out, "clients_limit", status->client_limit, "Clients that can have a session at once.");
    put_metric(out, "sessions_total", status->sessions, "Sessions that were started.");
    put_metric(out, "sessions_refused_total", status->refused_sessions, "Key holders that were refused a session.");
    put_metric(out, "sessions_failed_total", status->failed_sessions, "Sessions that the worker ended with an error.");
    put_metric(out, "received_bytes_total", status->received_bytes, "Tensor and graph bytes that came in.");
    put_metric(out, "sent_bytes_total", status->sent_bytes, "Tensor bytes that went out.");
    put_metric(out, "loaded_bytes_total", status->loaded_bytes, "Weights taken from the cache or from --models.");
    put_metric(out, "cache_bytes", status->cache_bytes, "Size of the weight cache.");
    put_metric(out, "cache_limit_bytes", status->cache_limit, "Limit of the weight cache; 0 without one.");
}

static void put_client_states(FILE *out, const tw_report *report) {
    static const char *const NAMES[TW_CLIENT_STATES] = {"unknown",    "serving",     "waiting",
                                                        "rebuilding", "unprotected", "failed"};
    put_heading(out, "clients_by_state", "Clients that have a session, by how they say that they are doing.");
    for (size_t state = 0; state < TW_CLIENT_STATES; state++) {
        put_label(out, PREFIX "clients_by_state{state=", NAMES[state]);
        fprintf(out, "} %" PRIu32 "\n", report->clients_by_state[state]);
    }
}

static void put_devices(FILE *out, const Tw__Status *status) {
    put_heading(out, "device_info", "What the device is.");
    for (size_t i = 0; i < status->n_devices; i++) {
        put_label(out, PREFIX "device_info{device=", status->devices[i]->name);
        put_label(out, ",description=", status->devices[i]->description);
        fputs("} 1\n", out);
    }
    for (const device_metric *metric = DEVICE_METRICS; metric < DEVICE_METRICS + TW_COUNT(DEVICE_METRICS); metric++) {
        put_heading(out, metric->name, metric->help);
        for (size_t i = 0; i < status->n_devices; i++) {
            uint64_t value;
            memcpy(&value, (const char *)status->devices[i] + metric->field, sizeof value);
            fprintf(out, PREFIX "%s", metric->name);
            put_label(out, "{device=", status->devices[i]->name);
            fputc('}', out);
            put_value(out, metric->name, value);
        }
    }
}

char *tw_metrics_text(const tw_report *report, bool healthy) {
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out) {
        return NULL;
    }
    put_worker(out, &report->status, healthy);
    put_client_states(out, report);
    put_devices(out, &report->status);
    const bool whole = !ferror(out);
    if (fclose(out) != 0 || !whole) {
        free(text);
        return NULL;
    }
    return text;
}
