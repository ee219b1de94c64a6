// `tensorwire check`: the conformance cases on every remote device, against this machine's reference engine.
#include "client/check/command.h"

#include <dlfcn.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "client/cluster/members.h"
#include "client/cluster/remote_engine.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"

#define SHOWN_FAULTS 10 // of one device; --json has all

typedef struct {
    tw_engine_device reference;
    bool is_quick, is_json;
    json_t *devices;
    bool any_wrong, any_lost;
} inspection;

typedef struct {
    size_t counts[TW_OUTCOMES];
    char ops[2048]; // that differ, each once, as ", A, B"
    json_t *faults;
} findings;

static size_t count_declined(const findings *found) {
    return found->counts[TW_DECLINED] + found->counts[TW_UNCHECKED];
}

static bool open_reference(tw_engine_device *reference, tw_error *error) {
    static const tw_engine_options options = {.threads = 1};
    char path[PATH_MAX];
    if (!tw_beside_program(path, "../lib/tensorwire/engine-reference.so", error)) {
        return false;
    }
    void *library = dlopen(path, RTLD_NOW);
    reference->engine = library ? dlsym(library, TW_ENGINE_SYMBOL) : NULL;
    return (reference->engine || tw_fail(error, TW_UNSUPPORTED, "%s", dlerror())) &&
           reference->engine->load(&options, error) && reference->engine->open(0, &reference->device, error);
}

static void note_fault(findings *found, const tw_case *tried, const tw_case_result *result) {
    char text[512];
    tw_describe_fault(text, sizeof text, tried, result);
    json_array_append_new(found->faults,
                          json_pack("{s:s,s:s,s:s}", "op", tried->op, "type", tried->type, "fault", text));
    // A case of several nodes may fail for any of them, which the cases of one node tell apart.
    const bool is_telling = !strchr(tried->pattern, ';') || !*found->ops;
    char list[sizeof found->ops + 1];
    tw_format(list, sizeof list, "%s,", found->ops);
    tw_format(text, sizeof text, " %s,", tried->op);
    if (is_telling && !strstr(list, text)) {
        tw_append(found->ops, sizeof found->ops, ", %s", tried->op);
    }
}

static bool test_cases(const inspection *self, tw_cluster_device *remote, findings *found, tw_error *error) {
    tw_engine_device tested;
    if (!tw_remote_engine_open(&tested, remote, error)) {
        return false;
    }
    bool going = true;
    tw_case next;
    for (size_t index = 0; going && tw_case_at(index, &next); index++) {
        if (self->is_quick && (!next.in_short_form || next.is_large)) {
            continue;
        }
        tw_case_result result;
        next.is_large = false; // or it would be timed too
        going = tw_test_case(&next, index, tested, self->reference, &result, error);
        if (going) {
            found->counts[result.outcome]++;
        }
        if (going && (result.outcome == TW_WRONG || result.outcome == TW_STRAYED)) {
            note_fault(found, &next, &result);
        }
    }
    tested.engine->close(tested.device);
    return going;
}

static void print_findings(const tw_member *member, const findings *found, const char *trouble) {
    const size_t wrong = json_array_size(found->faults);
    printf("%s  %s %s (%s): ", member->name, tw_cluster_address(member->device), tw_cluster_info(member->device)->name,
           tw_cluster_info(member->device)->description);
    if (wrong) {
        printf("WRONG in %s; ", found->ops + 2);
    }
    printf("%zu passed, %zu failed, %zu declined\n", found->counts[TW_PASSED], wrong, count_declined(found));
    for (size_t i = 0; i < TW_MIN(wrong, SHOWN_FAULTS); i++) {
        printf("  %s\n", json_string_value(json_object_get(json_array_get(found->faults, i), "fault")));
    }
    if (wrong > SHOWN_FAULTS) {
        printf("  and %zu more, which --json lists\n", wrong - SHOWN_FAULTS);
    }
    if (*trouble) {
        printf("  STOPPED at %s\n", trouble);
    }
    fflush(stdout);
}

static void check_member(inspection *self, const tw_member *member) {
    findings found = {.faults = json_array()};
    tw_error error;
    char trouble[sizeof error.message] = "";
    if (!test_cases(self, member->device, &found, &error)) {
        tw_escape(trouble, sizeof trouble, error.message);
    }
    self->any_wrong |= found.counts[TW_WRONG] || found.counts[TW_STRAYED];
    self->any_lost |= *trouble != '\0';
    if (!self->is_json) {
        print_findings(member, &found, trouble);
    }
    const tw_remote_info *info = tw_cluster_info(member->device);
    json_array_append_new(self->devices,
                          json_pack("{s:s,s:s,s:s,s:s,s:I,s:I,s:o,s:s?}", "name", member->name, "worker",
                                    tw_cluster_address(member->device), "device", info->name, "description",
                                    info->description, "passed", (json_int_t)found.counts[TW_PASSED], "declined",
                                    (json_int_t)count_declined(&found), "faults", found.faults, "error",
                                    *trouble ? trouble : NULL));
}

static void check_members(inspection *self, const tw_members *members) {
    json_t *absent = json_array();
    for (size_t i = 0; i < members->absentee_count; i++) {
        const tw_absentee *absentee = &members->absentees[i];
        json_array_append_new(absent,
                              json_pack("{s:s,s:s}", "worker", absentee->address->text, "error", absentee->cause));
        if (!self->is_json) {
            printf("%s: UNREACHABLE: %s\n", absentee->address->text, absentee->cause);
        }
        self->any_lost = true;
    }
    self->devices = json_array();
    for (size_t i = 0; i < members->count; i++) {
        check_member(self, &members->members[i]);
    }
    json_t *report = json_pack("{s:b,s:o,s:o}", "ok", !self->any_wrong && !self->any_lost, "devices", self->devices,
                               "unreachable", absent);
    if (self->is_json && json_dumpf(report, stdout, JSON_INDENT(2)) == 0) {
        putchar('\n');
    }
    json_decref(report);
}

int tw_check_cluster(const tw_worker_list *workers, const tw_settings *settings, bool quick, bool json) {
    static tw_members members;
    tw_error error;
    inspection self = {.is_quick = quick, .is_json = json};
    if (!open_reference(&self.reference, &error)) {
        tw_log(TW_LOG_ERROR, "cannot load the reference engine: %s", error.message);
        return TW_EXIT_BAD_SETUP;
    }
    if (!tw_gather_members(&members, workers, settings, &error)) {
        tw_log(TW_LOG_ERROR, "%s", error.message);
        return TW_EXIT_BAD_SETUP;
    }
    check_members(&self, &members);
    tw_cluster_close(members.cluster);
    self.reference.engine->close(self.reference.device);
    return self.any_wrong ? EXIT_FAILURE : self.any_lost ? TW_EXIT_WORKER_LOST : EXIT_SUCCESS;
}
