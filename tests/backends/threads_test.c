#include <glob.h>
#include <stdatomic.h>
#include <unistd.h>

#include "backends/cpu/numa.h"
#include "backends/cpu/pool.h"
#include "core/file.h"
#include "core/random.h"
#include "tests/core/checks.h"
#include "tests/core/scratch.h"
#include "tests/suite.h"

#define PHASES 20
#define MOST_TASKS 50

static tw_error error;

typedef struct {
    atomic_int done[MOST_TASKS];
    int64_t due; // tasks before the last barrier
} record;

static _Atomic int64_t finished;
static atomic_int too_early;

static void note_tasks(void *context, int64_t first, int64_t end) {
    record *phase = context;
    too_early += finished < phase->due;
    for (int64_t task = first; task < end; task++) {
        phase->done[task]++;
    }
    if (first % 7 == 0) {
        sched_yield();
    }
    finished += end - first;
}

static void each_task_runs_once_and_after_its_barrier(void) {
    uint64_t state = 1;
    for (int threads = 1; threads <= 9; threads += 2) {
        tw_pool *pool;
        TW_INSIST(tw_pool_create(&pool, threads, &error));
        for (int run = 0; run < 100; run++) {
            record records[PHASES] = {0};
            tw_phase phases[PHASES];
            int64_t total = 0, due = 0;
            for (size_t i = 0; i < PHASES; total += phases[i++].tasks) {
                const int64_t tasks = (int64_t)(tw_random(&state) % MOST_TASKS >> tw_random(&state) % 6);
                phases[i] = (tw_phase){note_tasks, &records[i], tasks, tw_random(&state) % 2};
                records[i].due = due = phases[i].after_barrier ? total : due;
            }
            finished = 0;
            tw_pool_run(pool, phases, PHASES);
            TW_REQUIRE(finished == total && !too_early);
            for (size_t i = 0; i < PHASES * MOST_TASKS; i++) {
                const int64_t task = (int64_t)(i % MOST_TASKS);
                TW_REQUIRE(records[i / MOST_TASKS].done[task] == (task < phases[i / MOST_TASKS].tasks));
            }
        }
        tw_pool_destroy(pool);
    }
}

// Each of two phases waits for the other to start.
static void meet(void *context, int64_t first, int64_t end) {
    atomic_int *arrived = context;
    for (*arrived += (int)(end - first); *arrived < 2;) {
        sched_yield();
    }
}

static size_t count_sleeping_threads(void) {
    glob_t found;
    size_t count = 0;
    TW_REQUIRE(glob("/proc/self/task/*/status", 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char status[4096];
        count += tw_read_text(found.gl_pathv[i], status, sizeof status) > 0 && strstr(status, "(sleeping)");
    }
    globfree(&found);
    return count;
}

static void phases_without_a_barrier_overlap_and_idle_threads_sleep(void) {
    tw_pool *pool;
    atomic_int arrived = 0;
    TW_INSIST(tw_pool_create(&pool, 4, &error));
    tw_pool_run(pool, (tw_phase[]){{meet, &arrived, 1, true}, {meet, &arrived, 1, false}}, 2);
    for (int tries = 0; tries < 10000 && count_sleeping_threads() < 3; tries++) {
        usleep(1000);
    }
    CU_ASSERT(arrived == 2 && count_sleeping_threads() == 3);
    tw_pool_destroy(pool);
}

static void threads_are_dealt_to_the_nodes_of_their_allowed_cpus(void) {
    tw_scratch_write_text("sys/devices/system/node/node0/cpulist", "0-3,8\n");
    tw_scratch_write_text("sys/devices/system/node/node1/cpulist", "\n");
    tw_scratch_write_text("sys/devices/system/node/node2/cpulist", "4-7,9\n");
    cpu_set_t allowed, cpus;
    CPU_ZERO(&allowed);
    for (size_t cpu = 2; cpu < 8; cpu++) {
        CPU_SET(cpu, &allowed);
    }
    const tw_path folder = tw_scratch("");
    const char *root = folder.text;
    CU_ASSERT(tw_numa_place(root, &allowed, 0, 3, &cpus) == 0 && CPU_COUNT(&cpus) == 2);
    CU_ASSERT(tw_numa_place(root, &allowed, 1, 3, &cpus) == 2 && CPU_COUNT(&cpus) == 4 && CPU_ISSET(7, &cpus));
    CU_ASSERT_EQUAL(tw_numa_place(root, &allowed, 2, 3, &cpus), 2);
    CPU_CLR(2, &allowed);
    CPU_CLR(3, &allowed);
    CU_ASSERT_EQUAL(tw_numa_place(root, &allowed, 0, 3, &cpus), -1);
    CU_ASSERT_EQUAL(tw_numa_place("/dev/null", &allowed, 0, 3, &cpus), -1);
}

TW_SUITE(TW_TEST(each_task_runs_once_and_after_its_barrier),
         TW_TEST(phases_without_a_barrier_overlap_and_idle_threads_sleep),
         TW_TEST(threads_are_dealt_to_the_nodes_of_their_allowed_cpus))
