// A first-in, first-out list of structs whose first member is a tw_item. Starts zeroed.
#pragma once

#include "core/base.h"

typedef struct tw_item {
    struct tw_item *next;
} tw_item;

typedef struct {
    tw_item *first;
    tw_item *last;
    size_t count;
} tw_list;

static inline void tw_list_push(tw_list *list, tw_item *item) {
    item->next = NULL;
    *(list->last ? &list->last->next : &list->first) = item;
    list->last = item;
    list->count++;
}

static inline void *tw_list_first(const tw_list *list) {
    return list->first;
}

static inline void *tw_list_pop(tw_list *list) {
    tw_item *item = list->first;
    if (item) {
        list->first = item->next;
        list->last = list->first ? list->last : NULL;
        list->count--;
    }
    return item;
}

// Moves all of `from` to the end of `to`.
static inline void tw_list_move(tw_list *to, tw_list *from) {
    if (from->first) {
        *(to->last ? &to->last->next : &to->first) = from->first;
        to->last = from->last;
        to->count += from->count;
        *from = (tw_list){0};
    }
}

// `item` must be in the list.
static inline void tw_list_remove(tw_list *list, const tw_item *item) {
    tw_item *before = NULL;
    for (tw_item *other = list->first; other != item; other = other->next) {
        before = other;
    }
    *(before ? &before->next : &list->first) = item->next;
    list->last = list->last == item ? before : list->last;
    list->count--;
}
