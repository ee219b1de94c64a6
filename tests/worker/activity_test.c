#include "worker/executor/activity.h"

#include "tests/suite.h"

#define SLOT 3
#define DEVICE 1

static tw_usage_table usage_table;

static bool stands_still(const tw_meter *meter) {
    const uint64_t before = tw_meter_read(meter);
    tw_sleep(TW_MILLISECOND);
    return tw_meter_read(meter) == before;
}

static void a_shared_device_shows_its_oldest_command_until_all_queues_rest(void) {
    const _Atomic int64_t *began = &usage_table.command_began[SLOT][DEVICE];
    const tw_meter *busy = &usage_table.busy[SLOT][DEVICE];
    tw_activity activity;
    tw_activity_init(&activity, &usage_table, SLOT, DEVICE);

    tw_activity_work(&activity, 5);
    const int64_t first = *began;
    CU_ASSERT(first != 0 && !stands_still(busy));
    tw_activity_work(&activity, 0);
    tw_activity_rest(&activity, 0);
    tw_activity_work(&activity, 0);
    CU_ASSERT_EQUAL(*began, first);

    tw_activity_rest(&activity, 5);
    CU_ASSERT(*began > first && !stands_still(busy));
    tw_activity_rest(&activity, 0);
    CU_ASSERT(*began == 0 && stands_still(busy));
}

TW_SUITE(TW_TEST(a_shared_device_shows_its_oldest_command_until_all_queues_rest))
