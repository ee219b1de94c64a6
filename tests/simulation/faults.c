#include "tests/simulation/faults.h"

#include <signal.h>

#include "core/log.h"
#include "tests/simulation/disk.h"

#define CLIENT 0

static struct {
    tw_sim_site site;
    tw_sim_worker *workers[TW_SIM_HOSTS]; // NULL while one is down, or on its way there
    size_t faults_under_way;
    bool has_crashed_executor; // in this burst; the client gives up after two crashes in a row
    bool has_long_outage;      // likewise, since two in a row would outlast the timeout
    bool had_fatal_fault;
} self;

static uint32_t last_host(void) {
    return self.site.worker_count + self.site.has_spare;
}

void tw_sim_site_start(const tw_sim_site *site) {
    self.site = *site;
    self.had_fatal_fault = false;
    for (uint32_t host = 1; host <= last_host(); host++) {
        self.workers[host] = tw_sim_worker_start(&site->workers[host]);
    }
}

void tw_sim_site_stop(void) {
    for (uint32_t host = 1; host <= last_host(); host++) {
        tw_sim_worker_stop(self.workers[host]);
    }
}

bool tw_sim_had_fatal_fault(void) {
    return self.had_fatal_fault;
}

static uint32_t any_host_but(uint32_t other) {
    const uint32_t host = (uint32_t)tw_sim_random(last_host());
    return host + (host >= other);
}

// Most outages are short. A long one lasts until a spare would be tried, and a very long one outlasts the timeout.
static void last_a_while(void) {
    const int64_t timeout = self.site.timeout;
    int64_t duration = tw_sim_duration(TW_MILLISECOND, timeout / 10);
    if ((self.site.has_server || self.site.may_be_fatal) && tw_sim_random(16) == 0) {
        self.had_fatal_fault |= !self.site.has_server;
        duration = tw_sim_duration(timeout / 2, 6 * timeout);
    } else if (!self.has_long_outage && tw_sim_random(12) == 0) {
        self.has_long_outage = true;
        duration = tw_sim_duration(timeout / 4, timeout / 2);
    }
    tw_sim_runtime.sleep(duration);
}

// ---- Links

static void reset_link(uint32_t host) {
    const uint32_t other = tw_sim_random(2) ? CLIENT : any_host_but(host);
    tw_log(TW_LOG_INFO, "FAULT: the connections between host%u and host%u are reset", host, other);
    tw_sim_reset_link(host, other);
}

static void delay_link(uint32_t host) {
    const uint32_t other = any_host_but(host);
    const int64_t delay = tw_sim_duration(TW_MILLISECOND, 400 * TW_MILLISECOND);
    tw_log(TW_LOG_INFO, "FAULT: the link between host%u and host%u is slow", host, other);
    tw_sim_delay_link(host, other, delay);
    tw_sim_runtime.sleep(tw_sim_duration(delay, 2 * TW_SECOND));
    tw_sim_delay_link(host, other, -delay);
}

// Two workers can be apart for any time, because the client then relays between them.
static void partition(uint32_t host) {
    const uint32_t other = tw_sim_random(2) ? CLIENT : any_host_but(host);
    tw_log(TW_LOG_INFO, "FAULT: host%u and host%u are partitioned", host, other);
    tw_sim_partition(host, other);
    if (other != CLIENT && tw_sim_random(12) == 0) {
        tw_sim_runtime.sleep(self.site.timeout + tw_sim_duration(TW_SECOND, 8 * TW_SECOND));
    } else {
        last_a_while();
    }
    tw_sim_heal(host, other);
}

// ---- Workers

static void restart(uint32_t host) {
    static const char *const WAYS[] = {"is stopped", "is killed", "loses its power"};
    const uint64_t way = tw_sim_random(TW_COUNT(WAYS));
    tw_sim_worker *worker = self.workers[host];
    self.workers[host] = NULL;
    tw_log(TW_LOG_INFO, "FAULT: host%u %s", host, WAYS[way]);
    if (way == 0) {
        tw_sim_worker_stop(worker);
    } else {
        tw_sim_worker_crash(worker, way == 2);
    }
    last_a_while();
    self.workers[host] = tw_sim_worker_start(&self.site.workers[host]);
}

// A worker that is empty in time is switched off half of the time, as people would do.
static void drain(uint32_t host) {
    tw_sim_worker *worker = self.workers[host];
    tw_log(TW_LOG_INFO, "FAULT: host%u is drained", host);
    tw_sim_worker_drain(worker, false);
    const bool is_empty = tw_sim_block(tw_sim_worker_is_empty, worker, tw_sim_now() + 3 * TW_SECOND);
    if (is_empty && self.workers[host] == worker && tw_sim_random(2)) {
        restart(host);
    } else {
        last_a_while();
        tw_sim_worker_drain(worker, true);
    }
}

static void end_executor(uint32_t host) {
    const bool crashes = !self.has_crashed_executor && tw_sim_random(3) == 0;
    self.has_crashed_executor |= crashes;
    tw_log(TW_LOG_INFO, "FAULT: the executor on host%u %s", host, crashes ? "crashes" : "is killed");
    tw_sim_worker_signal_executors(self.workers[host], crashes ? SIGSEGV : SIGKILL);
}

static void suspend_executor(uint32_t host) {
    tw_sim_worker *worker = self.workers[host];
    tw_log(TW_LOG_INFO, "FAULT: the executor on host%u is suspended", host);
    tw_sim_worker_signal_executors(worker, SIGSTOP);
    last_a_while();
    tw_sim_worker_signal_executors(worker, SIGCONT);
}

static void fill_disk(void) {
    tw_log(TW_LOG_INFO, "FAULT: the client's disk is full");
    tw_sim_disk_set_full(true);
    tw_sim_runtime.sleep(tw_sim_duration(TW_MILLISECOND, 10 * TW_SECOND));
    tw_sim_disk_set_full(false);
}

// ---- Bursts

static void *inject(void *argument) {
    static void (*const FAULTS[])(uint32_t host) = {reset_link, reset_link, delay_link,   partition,        partition,
                                                    restart,    restart,    end_executor, suspend_executor, drain};
    const uint32_t host = any_host_but(CLIENT);
    if (tw_sim_random(32) == 0) {
        fill_disk();
    } else if (self.workers[host]) {
        FAULTS[tw_sim_random(TW_COUNT(FAULTS))](host);
    } else {
        partition(host);
    }
    self.faults_under_way--;
    return argument;
}

static bool are_over(const void *unused) {
    (void)unused;
    return self.faults_under_way == 0;
}

size_t tw_sim_inject_faults(void) {
    const size_t count = 1 + tw_sim_random(3);
    self.has_crashed_executor = self.has_long_outage = false;
    for (size_t i = 0; i < count; i++) {
        tw_sim_runtime.sleep(tw_sim_duration(i ? TW_MILLISECOND : 10000, i ? TW_SECOND : 50 * TW_MILLISECOND));
        self.faults_under_way++;
        tw_sim_spawn(tw_sim_current_host(), "fault", inject, NULL);
    }
    tw_sim_block(are_over, NULL, TW_NEVER);
    return count;
}
