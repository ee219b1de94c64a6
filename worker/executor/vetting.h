// Decides which native GPUs can be trusted. Each sits an exam in an executor of its own, because a kernel or a driver
// may crash or hang. `arguments` are this process's.
#pragma once

#include "worker/executor/devices.h"

// Like tw_choose_devices, but a native GPU without a verdict first has to pass the quick self-test. One that fails is
// an error if it was named, and otherwise makes way for the next choice.
TW_MUST_CHECK bool tw_choose_vetted(tw_offers *chosen, tw_offers *found, const tw_options *options, char **arguments,
                                    tw_error *error);

// rpc-worker --self-test: tests the devices to be offered, and the native GPUs that could take their place. Reports on
// standard output. False if any fails.
TW_MUST_CHECK bool tw_test_devices(const tw_offers *found, const tw_options *options, char **arguments,
                                   tw_error *error);

// ---- For the executor that sits an exam

#define TW_EXAM_TASK "exam"

// In shared memory, so that it survives a crash.
typedef struct {
    tw_survey subject; // one device
    bool is_full;

    char current_case[192];
    tw_device_verdict verdict;
    bool is_inconclusive; // it failed for a reason that may pass, such as a GPU that is full
    bool is_over;
} tw_exam;

// Before any driver is loaded. From here on, a step that hangs ends the process.
void tw_begin_exam(tw_exam *exam);

void tw_sit_exam(tw_exam *exam, const tw_offer *offer, const tw_offers *found);

// For a device that could not even be loaded.
void tw_give_up_exam(tw_exam *exam, const tw_error *why);
