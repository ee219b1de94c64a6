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

static void admit(tw_members *members, tw_link *link) {
    tw_error error;
    for (size_t i = 0; i < link->stream_count; i++) {
        if (!tw_link_wait(link, &link->streams[i]->ready, 1, &error)) {
            note_absence(members, &link->address, &error);
            return;
        }
    }
    members->reached.addresses[members->reached.count++] = link->address;
    for (size_t i = 0; i < link->stream_count; i++, members->count++) {
        tw_member *member = &members->members[members->count];
        member->stream = link->streams[i];
        tw_format(member->name, sizeof member->name, "RPC%zu", members->count);
    }
}

void tw_gather_members(tw_members *members, const tw_worker_list *workers, const tw_settings *settings) {
    tw_link *link;
    for (const tw_address *address = workers->addresses; address < workers->addresses + workers->count; address++) {
        tw_error error;
        if (!tw_link_open(&link, address, settings, "", &error)) {
            note_absence(members, address, &error);
        }
    }
    // Only now, so that all workers start their devices side by side.
    for (uint32_t number = 1; (link = tw_link_by_number(number)); number++) {
        admit(members, link);
    }
}
