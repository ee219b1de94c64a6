#include "worker/bypass.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/memory.h"

typedef struct {
    tw_item item;
    tw_bypass_offer offer;
} waiting_offer;

// A message of one offer and one descriptor.
typedef struct {
    struct msghdr header;
    struct iovec data;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} offer_message;

void tw_hang_up_bypass(int fd) {
    shutdown(fd, SHUT_RDWR);
    close(fd);
}

static void prepare(offer_message *message, tw_bypass_offer *offer) {
    *message = (offer_message){.data = {offer, sizeof *offer}};
    message->header = (struct msghdr){
        .msg_iov = &message->data,
        .msg_iovlen = 1,
        .msg_control = message->control,
        .msg_controllen = sizeof message->control,
    };
}

bool tw_offer_bypass(const tw_offer_socket *socket, const tw_bypass_offer *offer) {
    offer_message message;
    prepare(&message, (tw_bypass_offer *)offer);
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message.header);
    *rights = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &offer->fd, sizeof(int));
    return sendmsg(socket->fd, &message.header, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof *offer;
}

// An offer for which there is no descriptor or no memory is dropped. The sender then finds its deliveries
// overdue, and sends them by the route.
static void collect_offers(tw_offer_socket *socket) {
    for (;;) {
        tw_bypass_offer offer;
        offer_message message;
        prepare(&message, &offer);
        if (recvmsg(socket->fd, &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) != sizeof offer) {
            return;
        }
        const struct cmsghdr *rights = CMSG_FIRSTHDR(&message.header);
        if (!rights) {
            continue;
        }
        memcpy(&offer.fd, CMSG_DATA(rights), sizeof(int));
        waiting_offer *waiting = tw_new(waiting_offer);
        if (waiting) {
            waiting->offer = offer;
            tw_list_push(&socket->waiting, &waiting->item);
        } else {
            tw_hang_up_bypass(offer.fd);
        }
    }
}

bool tw_take_bypass_offer(tw_offer_socket *socket, uint32_t device, tw_bypass_offer *offer) {
    pthread_mutex_lock(&socket->lock);
    collect_offers(socket);
    waiting_offer *found = tw_list_first(&socket->waiting);
    while (found && found->offer.device != device) {
        found = (waiting_offer *)found->item.next;
    }
    const bool has_offer = found != NULL;
    if (has_offer) {
        tw_list_remove(&socket->waiting, &found->item);
        *offer = found->offer;
        free(found);
    }
    pthread_mutex_unlock(&socket->lock);
    return has_offer;
}

void tw_offer_socket_close(tw_offer_socket *socket) {
    for (waiting_offer *waiting; (waiting = tw_list_pop(&socket->waiting)); free(waiting)) {
        close(waiting->offer.fd);
    }
    if (socket->fd >= 0) {
        close(socket->fd);
    }
}
