#include "client/cluster/members.h"

#include <string.h>

#include "core/text.h"

static void note_absence(tw_members *members, const tw_address *address, const tw_error *error) {
    char prefix[sizeof address->text + 16];
    tw_format(prefix, sizeof prefix, "worker %s: ", address->text);
    const size_t skip = strncmp(error->message, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0;
    tw_absentee *absentee = &members->absentees[members->absentee_count++];
    absentee->address = address;
    tw_escape(absentee->cause, sizeof absentee->cause, error->message + skip);
}

// `first` is the number of the worker's first device.
static void admit(tw_members *members, const tw_session *session, size_t first) {
    const size_t end = first + tw_session_device_count(session);
    for (size_t number = first; number < end; number++) {
        tw_error error;
        if (!tw_cluster_await_start(tw_cluster_device_at(members->cluster, number), &error)) {
            note_absence(members, tw_session_address(session), &error);
            return;
        }
    }
    members->reached.addresses[members->reached.count++] = *tw_session_address(session);
    for (size_t number = first; number < end; number++, members->count++) {
        tw_member *member = &members->members[members->count];
        member->device = tw_cluster_device_at(members->cluster, number);
        tw_format(member->name, sizeof member->name, "RPC%zu", members->count);
    }
}

bool tw_gather_members(tw_members *members, const tw_worker_list *workers, const tw_settings *settings,
                       tw_error *error) {
    const tw_cluster_setup setup = {.settings = settings, .platform = TW_SYSTEM_PLATFORM, .ggml = ""};
    if (!tw_cluster_new(&members->cluster, &setup, error)) {
        return false;
    }
    for (const tw_address *address = workers->addresses; address < workers->addresses + workers->count; address++) {
        tw_session *session;
        if (!tw_cluster_add_worker(members->cluster, address, &session, error)) {
            note_absence(members, address, error);
        }
    }
    // We wait for the devices only now, so that all workers start theirs side by side.
    const tw_cluster_device *device;
    for (size_t number = 0; (device = tw_cluster_device_at(members->cluster, number)); number++) {
        if (tw_cluster_index(device) == 0) {
            admit(members, tw_cluster_session(device), number);
        }
    }
    return true;
}
