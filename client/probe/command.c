// `tensorwire health`, the probe for a client's side. It asks no worker, and so needs neither a key nor a network.
#include "client/probe/command.h"

#include <dirent.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sysexits.h>

#include "client/health_file.h"
#include "client/status/client_row.h"
#include "core/file.h"
#include "core/log.h"
#include "core/text.h"

typedef struct {
    bool json;
    json_t *list; // NULL once memory has run out
    size_t found, recovering, failed;
} findings;

static void look_at(findings *self, pid_t process) {
    tw_health health;
    if (!tw_health_read(process, &health)) {
        return;
    }
    self->found++;
    if (health.state == TW_STATE(FAILED)) {
        self->failed++;
    } else if (health.state != TW_STATE(SERVING) && health.state != TW_STATE(UNPROTECTED)) {
        self->recovering++;
    }
    char path[64], command[PATH_MAX], program[NAME_MAX];
    tw_format(path, sizeof path, "/proc/%d/cmdline", process);
    tw_escape(program, sizeof program, tw_read_text(path, command, sizeof command) > 0 ? basename(command) : "?");
    if (!self->json) {
        printf("%d %s %s%s%s\n", process, program, tw_health_word(&health), *health.detail ? ": " : "", health.detail);
    } else if (json_array_append_new(self->list, json_pack("{si ss ss ss}", "pid", process, "program", program, "state",
                                                           tw_health_word(&health), "detail", health.detail)) != 0) {
        json_decref(self->list);
        self->list = NULL;
    }
}

static bool look_at_all(findings *self, tw_error *error) {
    DIR *processes = opendir("/proc");
    if (!processes) {
        return tw_fail_errno(error, "cannot read /proc");
    }
    for (const struct dirent *entry; (entry = readdir(processes));) {
        uint64_t process;
        if (tw_parse_number(entry->d_name, INT32_MAX, &process)) {
            look_at(self, (pid_t)process);
        }
    }
    closedir(processes);
    return true;
}

static bool print_json(json_t *list, tw_error *error) {
    json_t *all = json_pack("{sO}", "clients", list);
    char *text = all ? json_dumps(all, 0) : NULL;
    json_decref(all);
    if (!text) {
        return tw_fail_memory(error);
    }
    puts(text);
    free(text);
    return true;
}

int tw_show_health(pid_t process, bool json) {
    findings self = {.json = json, .list = json_array()};
    tw_error error;
    if (process) {
        look_at(&self, process);
    }
    const bool is_shown = (process || look_at_all(&self, &error)) && (!json || print_json(self.list, &error)) &&
                          ((fflush(stdout) == 0 && !ferror(stdout)) || tw_fail_errno(&error, "cannot write"));
    json_decref(self.list);
    if (!is_shown) {
        tw_log(TW_LOG_ERROR, "%s", error.message);
        return EXIT_FAILURE;
    }
    if (!self.found && process) {
        tw_log(TW_LOG_ERROR, "process %d is not one of this user's Tensorwire clients", process);
    } else if (!self.found) {
        tw_log(TW_LOG_ERROR, "this user has no Tensorwire client running on this machine");
    }
    return self.failed || !self.found ? EX_UNAVAILABLE : self.recovering ? EX_TEMPFAIL : EXIT_SUCCESS;
}
