// tw-simulation drives the real client and the real sessions of several workers through seeded faults, in simulated
// time.
//
// Each seed chooses a cluster and a workload, and runs it twice: once undisturbed, and once with faults. It checks that
// every read gives the same bytes both times, that no request is stuck, and that the client fails only after a fault
// that it cannot survive.
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "client/weights/digest_memo.h"
#include "client/weights/model_file.h"
#include "core/map.h"
#include "core/memory.h"
#include "core/random.h"
#include "core/text.h"
#include "tests/core/checks.h"
#include "tests/core/scratch.h"
#include "tests/simulation/disk.h"
#include "tests/simulation/engine.h"
#include "tests/simulation/faults.h"
#include "tests/simulation/log.h"
#include "tests/simulation/workload.h"

#define STEPS 200
#define REPEATED_SEEDS 16 // One seed in this many runs a third time, to show that it replays exactly.

static const char USAGE[] =
    "Usage: tw-simulation --faults N [--from SEED]   runs seeds until N faults have been injected\n"
    "       tw-simulation --seed SEED                replays one seed, with its log\n";

static const uint8_t *model;

static struct {
    uint64_t seed;
    tw_sim_site site;
    tw_settings settings;
    tw_address spare;
    tw_path caches[TW_SIM_HOSTS];
    tw_bytes expected; // a hash of each read of the undisturbed run
} scenario;

static struct run {
    bool has_faults;
    bool is_loaded;
    bool is_over;
    bool wants_round_trip;
    size_t steps;
    size_t reads;
    size_t faults;
    bool has_failed;
    bool is_disturbing;
    tw_health health;
} run;

// ---- The scenario

static void choose_scenario(uint64_t seed) {
    uint64_t random = seed * 3;
    scenario.seed = seed;
    scenario.expected.size = 0;
    tw_sim_site *site = &scenario.site;
    site->worker_count = 2 + (uint32_t)(tw_random(&random) % 3);
    site->has_spare = tw_random(&random) % 3 == 0;
    site->timeout = tw_random(&random) % 2 ? 30 * TW_SECOND : 60 * TW_SECOND;
    site->has_server = tw_random(&random) % 2;
    site->may_be_fatal = tw_random(&random) % 4 == 0;
    for (uint32_t host = 1; host < TW_SIM_HOSTS; host++) {
        char name[32];
        tw_format(name, sizeof name, "caches/%u", host);
        scenario.caches[host] = tw_scratch(name);
        const uint32_t devices = host > site->worker_count || tw_random(&random) % 3 == 0 ? 2 : 1;
        tw_sim_worker_setup *worker = &site->workers[host];
        *worker = (tw_sim_worker_setup){host, devices, .cache_folder = scenario.caches[host].text};
        worker->cache = (tw_sim_cache)(tw_random(&random) % TW_SIM_CACHE_KINDS);
        worker->memory = host > site->worker_count && tw_random(&random) % 4 == 0 ? TW_KIB : TW_SIM_MEMORY;
        worker->has_snapshot_room = tw_random(&random) % 4 != 0;
    }
    scenario.spare = tw_sim_address(site->worker_count + 1);
    static const int64_t FAILOVERS[] = {0, TW_SECOND, 10 * TW_SECOND, 10 * TW_SECOND, TW_NEVER};
    const int64_t failover = FAILOVERS[tw_random(&random) % TW_COUNT(FAILOVERS)];
    scenario.settings = (tw_settings){
        .failover = failover,
        .has_set_failover = failover != 10 * TW_SECOND,
        .timeout = site->timeout,
        .insecure = true,
        .recovery = true,
        .spares = site->has_spare ? scenario.spare.text : NULL,
        .checkpoint_interval = (10 * TW_MILLISECOND) << tw_random(&random) % 9,
        .journal_limit = site->may_be_fatal && tw_random(&random) % 4 == 0 ? 16 * TW_KIB : 4 * TW_GIB,
    };
}

static bool may_fail(void) {
    return run.has_faults && (tw_sim_had_fatal_fault() || tw_sim_log_take_unprotected());
}

// ---- The program

static void check_read(const void *bytes, size_t size) {
    const uint64_t hash = tw_hash(0, bytes, size);
    if (!run.has_faults) {
        TW_INSIST(tw_bytes_append(&scenario.expected, &hash, sizeof hash));
    } else if (((const uint64_t *)scenario.expected.data)[run.reads] != hash) {
        tw_sim_fail("read %zu, of %zu bytes, differs from that of the undisturbed run", run.reads, size);
    }
    run.reads++;
}

static bool list_no_model(const char *path, tw_model_visitor *visit, void *context) {
    (void)path, (void)visit, (void)context;
    return false;
}

static bool is_server(void) {
    return scenario.site.has_server;
}

static void watch_no_signals(bool is_watching) {
    (void)is_watching;
}

static int see_no_signal(void) {
    return 0;
}

static void note_health(const tw_health *health) {
    run.health = *health;
}

static bool is_failure(const void *health) {
    return ((const tw_health *)health)->state == TW_STATE(FAILED);
}

static const tw_application APPLICATION = {is_server, watch_no_signals, see_no_signal, note_health};

static bool work(tw_workload *workload, tw_error *error) {
    run.is_loaded = true;
    bool going = tw_workload_load(workload, error);
    for (; going && run.steps < STEPS; run.steps++) {
        const bool synchronizes = run.wants_round_trip;
        going = (!synchronizes || tw_workload_synchronize(workload, error)) && tw_workload_step(workload, error);
        run.wants_round_trip &= !synchronizes;
    }
    return going && tw_workload_finish(workload, error);
}

static void *run_program(void *argument) {
    const tw_cluster_setup setup = {
        &scenario.settings, {&tw_sim_runtime, &tw_sim_transport, &tw_sim_disk}, "", true, list_no_model, &APPLICATION};
    tw_cluster *cluster;
    tw_error error;
    TW_INSIST(tw_cluster_new(&cluster, &setup, &error));
    for (uint32_t host = 1; host <= scenario.site.worker_count; host++) {
        const tw_address address = tw_sim_address(host);
        TW_INSIST(tw_cluster_add_worker(cluster, &address, &(tw_session *){0}, &error));
    }
    tw_workload *workload = tw_workload_new(&(tw_workload_setup){scenario.seed, cluster, model, check_read});
    run.has_failed = !work(workload, &error);
    // A session that has never had a buffer may fail over to a spare that is too small for its first.
    const bool is_refused = run.has_failed && run.has_faults && run.steps == 0 && strstr(error.message, "of 1.0 KiB");
    if (run.has_failed && !is_refused && (!may_fail() || !strstr(error.message, "worker host"))) {
        tw_sim_fail("the client has failed: %s", error.message);
    }
    // The program hears of a failure first, and the thread that publishes it may be preempted at each lock on its way.
    const int64_t patience = run.has_failed && !is_refused ? TW_SECOND : 0;
    const bool says_failed = tw_sim_block(is_failure, &run.health, tw_sim_now() + patience);
    if (!is_refused && run.has_failed != says_failed) {
        tw_sim_fail("the client's health is in state %d: %s", (int)run.health.state, run.health.detail);
    }
    tw_cluster_close(cluster);
    tw_workload_free(workload);
    tw_cluster_free(cluster);
    run.is_over = true;
    return argument;
}

// ---- The disturber and the watchman

static bool has_made_steps(const void *steps) {
    return run.is_over || (run.is_loaded && !run.wants_round_trip && run.steps >= *(const size_t *)steps);
}

// The round trip between two bursts shows that the recovery from the first is over.
static void *disturb(void *argument) {
    for (size_t steps = 0; tw_sim_block(has_made_steps, &steps, TW_NEVER) && !run.is_over;) {
        run.faults += tw_sim_inject_faults();
        run.wants_round_trip = true;
        steps = run.steps + tw_sim_random(6);
    }
    run.is_disturbing = false;
    return argument;
}

static bool has_moved_on(const void *steps) {
    return run.is_over || run.steps != *(const size_t *)steps;
}

static bool is_quiet(const void *unused) {
    (void)unused;
    return !run.is_disturbing;
}

static void *direct(void *argument) {
    tw_sim_network_start();
    tw_sim_site_start(&scenario.site);
    tw_sim_spawn(tw_sim_current_host(), "program", run_program, NULL);
    if ((run.is_disturbing = run.has_faults)) {
        tw_sim_spawn(tw_sim_current_host(), "disturber", disturb, NULL);
    }
    while (!run.is_over) {
        if (!tw_sim_block(has_moved_on, &(size_t){run.steps}, tw_sim_now() + 10 * scenario.site.timeout)) {
            tw_sim_fail("a request is stuck, in step %zu", run.steps);
        }
    }
    tw_sim_block(is_quiet, NULL, TW_NEVER);
    tw_sim_site_stop();
    return argument;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static uint64_t simulate(bool has_faults) {
    run = (struct run){.has_faults = has_faults};
    const uint64_t trace = tw_sim_run(scenario.seed, &(tw_sim_host){0}, direct, NULL);
    tw_sim_network_stop();
    tw_sim_workers_free();
    tw_sim_disk_reset();
    tw_model_file_forget_all(); // Digests that one run remembers would change how the next one packs its batches.
    tw_sim_log_take_unprotected();
    nftw(tw_scratch("caches").text, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return trace;
}

// ---- Main

static void map_model(void) {
    uint64_t *values = tw_alloc(TW_SIM_MODEL_BYTES), random = 1;
    for (size_t i = 0; i < TW_SIM_MODEL_BYTES / sizeof *values; i++) {
        values[i] = tw_random(&random);
    }
    tw_scratch_write("model", values, TW_SIM_MODEL_BYTES);
    free(values);
    const int file = open(tw_scratch("model").text, O_RDONLY);
    struct stat status;
    model = mmap(NULL, TW_SIM_MODEL_BYTES, PROT_READ, MAP_SHARED, file, 0);
    TW_INSIST(model != MAP_FAILED && fstat(file, &status) == 0);
    // The client keeps no digests of a file that is new by the real clock, so the first runs would depend on that
    // clock.
    while (!tw_file_has_settled(&status)) {
        tw_sleep(10 * TW_MILLISECOND);
    }
    setenv("XDG_CACHE_HOME", "/dev/null", 1); // No digests are kept on disk either.
}

static int replay(uint64_t seed) {
    choose_scenario(seed);
    simulate(false);
    tw_sim_log_set_printing(true);
    const uint64_t trace = simulate(true);
    printf("seed %" PRIu64 " passes %zu faults, with the trace %016" PRIx64 "\n", seed, run.faults, trace);
    return EXIT_SUCCESS;
}

static int run_seeds(uint64_t first, uint64_t wanted) {
    uint64_t seed = first, faults = 0, reads = 0, failures = 0;
    for (; faults < wanted; seed++) {
        choose_scenario(seed);
        simulate(false);
        const uint64_t trace = simulate(true);
        faults += run.faults;
        reads += run.reads;
        failures += run.has_failed;
        if (seed % REPEATED_SEEDS == 0 && simulate(true) != trace) {
            tw_sim_fail("it does not replay exactly");
        }
    }
    printf("%8" PRIu64 " seeds\n%8" PRIu64 " faults\n%8" PRIu64 " reads that were checked\n%8" PRIu64
           " clean failures after a fatal fault\n",
           seed - first, faults, reads, failures);
    if (!tw_sim_log_report(faults) && wanted >= 10000) {
        puts("Some kind of recovery never happened, or took the place of a better one.");
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    uint64_t number, first = 1;
    const bool replays = argc == 3 && strcmp(argv[1], "--seed") == 0;
    const bool has_first = argc == 5 && strcmp(argv[3], "--from") == 0 && tw_parse_number(argv[4], INT64_MAX, &first);
    if (!(replays || ((argc == 3 || has_first) && strcmp(argv[1], "--faults") == 0)) ||
        !tw_parse_number(argv[2], INT64_MAX, &number)) {
        fputs(USAGE, stderr);
        return 2;
    }
    map_model();
    return replays ? replay(number) : run_seeds(first, number);
}
