// On invented /proc and /sys trees.
#include "worker/executor/machine.h"

#include <sched.h>
#include <stdio.h>

#include "core/text.h"
#include "tests/core/scratch.h"
#include "tests/suite.h"

#define GROUPS "sys/fs/cgroup/"

// With 16 GiB, of which 12 are available.
static void invent_machine(const char *groups) {
    tw_scratch_clear();
    tw_scratch_write_text("proc/meminfo", "MemTotal:       16777216 kB\nMemFree: 1 kB\nMemAvailable:   12582912 kB\n");
    tw_scratch_write_text("proc/self/cgroup", groups);
}

static bool measures(uint64_t total_mib, uint64_t available_mib, uint64_t ceiling_mib) {
    const tw_host_memory memory = tw_measure_host_memory(tw_scratch("").text);
    return memory.total == total_mib * TW_MIB && memory.available == available_mib * TW_MIB &&
           memory.ceiling == ceiling_mib * TW_MIB;
}

static void without_a_limit_the_machine_counts(void) {
    invent_machine("0::/user.slice\n");
    tw_scratch_write_text(GROUPS "user.slice/memory.max", "max\n");
    CU_ASSERT(measures(16384, 12288, 16256));
    invent_machine("4:memory:/\nnonsense\n");
    tw_scratch_write_text(GROUPS "memory/memory.limit_in_bytes", "9223372036854771712\n");
    CU_ASSERT(measures(16384, 12288, 16256));
}

static void version_2_takes_the_tightest_group_above(void) {
    invent_machine("0::/pods/pod/worker\n");
    tw_scratch_write_text(GROUPS "pods/pod/worker/memory.max", "max\n");
    tw_scratch_write_text(GROUPS "pods/pod/memory.max", "2147483648\n");
    tw_scratch_write_text(GROUPS "pods/pod/memory.stat",
                          "anon_thp 7\nanon 536870912\nfile 1073741824\nshmem 268435456\n");
    tw_scratch_write_text(GROUPS "pods/memory.max", "4294967296\n");
    CU_ASSERT(measures(2048, 2048 - 512 - 256, 1920));
    // Neighbours have filled the group above.
    tw_scratch_write_text(GROUPS "pods/memory.stat", "anon 5000000000\n");
    CU_ASSERT(measures(2048, 0, 1920));
}

static void a_container_sees_its_group_at_the_root(void) {
    invent_machine("0::/\n");
    tw_scratch_write_text(GROUPS "memory.max", "268435456\n");
    CU_ASSERT(measures(256, 256, 192));
}

static void version_1_counts_the_groups_below_too(void) {
    invent_machine("5:pids:/other\n4:blkio,memory:/docker/abc\n0::/\n");
    tw_scratch_write_text(GROUPS "memory/other/memory.limit_in_bytes", "1048576\n");
    tw_scratch_write_text(GROUPS "memory/docker/abc/memory.limit_in_bytes", "1073741824\n");
    tw_scratch_write_text(GROUPS "memory/docker/abc/memory.stat",
                          "cache 9\nrss 1\nshmem 1\ntotal_rss 134217728\ntotal_shmem 67108864\n");
    CU_ASSERT(measures(1024, 1024 - 128 - 64, 896));
}

static int count_cores(void) {
    return tw_count_cores(tw_scratch("").text);
}

static void cores_follow_siblings_and_quotas(void) {
    cpu_set_t allowed;
    TW_REQUIRE(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    const int processors = CPU_COUNT(&allowed);
    if (processors == 1) {
        printf("(with one processor, every limit gives the same answer) ");
    }
    const struct {
        const char *limit;
        int cores;
    } quotas[] = {{"max 100000\n", processors},
                  {"200000 100000\n", TW_MIN(processors, 2)},
                  {"150000 100000\n", 1},
                  {"20000 100000\n", 1}};
    for (size_t i = 0; i < TW_COUNT(quotas); i++) {
        invent_machine("0::/worker\n");
        tw_scratch_write_text(GROUPS "worker/cpu.max", quotas[i].limit);
        CU_ASSERT_EQUAL(count_cores(), quotas[i].cores);
    }

    invent_machine("3:cpuset:/other\n2:cpu,cpuacct:/worker\n");
    tw_scratch_write_text(GROUPS "cpu/worker/cpu.cfs_period_us", "100000\n");
    tw_scratch_write_text(GROUPS "cpu/worker/cpu.cfs_quota_us", "-1\n");
    CU_ASSERT_EQUAL(count_cores(), processors);
    tw_scratch_write_text(GROUPS "cpu/worker/cpu.cfs_quota_us", "100000\n");
    CU_ASSERT_EQUAL(count_cores(), 1);

    invent_machine("");
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        char name[96];
        if (CPU_ISSET(cpu, &allowed)) {
            tw_format(name, sizeof name, "sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list", cpu);
            tw_scratch_write_text(name, "0-1023\n");
        }
    }
    CU_ASSERT_EQUAL(count_cores(), 1);
}

TW_SUITE(TW_TEST(without_a_limit_the_machine_counts), TW_TEST(version_2_takes_the_tightest_group_above),
         TW_TEST(a_container_sees_its_group_at_the_root), TW_TEST(version_1_counts_the_groups_below_too),
         TW_TEST(cores_follow_siblings_and_quotas))
