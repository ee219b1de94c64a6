#include "worker/front/routes.h"

#include <inttypes.h>

bool tw_routes_open(tw_routes *routes, void *context, const tw_keyring *keyring, const Tw__Route *request, int wake_fd,
                    tw_error *error) {
    if (request->route == 0 || request->route > TW_MAX_WORKERS || routes->entries[request->route].route) {
        return tw_fail(error, TW_INVALID, "route %" PRIu32 " is taken, or not from 1 to %d", request->route,
                       TW_MAX_WORKERS);
    }
    if (routes->dropped.count > 4 * (size_t)TW_MAX_WORKERS) {
        return tw_fail(error, TW_EXHAUSTED, "too many routes were given up while they were dialling");
    }
    return tw_route_start(&routes->entries[request->route].route, context, keyring, request, wake_fd, error);
}

static void free_dropped(tw_routes *routes) {
    for (size_t left = routes->dropped.count; left; left--) {
        tw_route *route = tw_list_pop(&routes->dropped);
        if (tw_route_is_busy(route)) {
            tw_list_push(&routes->dropped, (tw_item *)route);
        } else {
            tw_route_free(route);
        }
    }
}

static bool report(tw_route_entry *entry, uint32_t number, tw_route_state state, tw_line *line, tw_error *error) {
    Tw__RouteState news = TW__ROUTE_STATE__INIT;
    news.route = number;
    news.problem = state == TW_ROUTE_BROKEN ? (char *)tw_route_problem(entry->route) : "";
    news.broke = entry->reported == TW_CARRIES;
    if (news.broke && !line->grace) {
        return tw_fail(error, TW_UNAVAILABLE, "%s", news.problem);
    }
    entry->reported = news.broke ? TW_BROKE : state == TW_ROUTE_BROKEN ? TW_NEVER_OPENED : TW_CARRIES;
    return tw_backlog_add_envelope(&line->backlog, &TW_ENVELOPE(ROUTE_STATE, route_state, &news), error);
}

bool tw_routes_tend(tw_routes *routes, tw_line *line, bool tick, bool *blocked, tw_error *error) {
    free_dropped(routes);
    for (uint32_t number = 1; number <= TW_MAX_WORKERS; number++) {
        tw_route_entry *entry = &routes->entries[number];
        if (!entry->route) {
            continue;
        }
        if (tick) {
            tw_route_check(entry->route);
        }
        const tw_route_state state = tw_route_tend(entry->route);
        *blocked |= tw_route_is_blocked(entry->route);
        const bool is_news = (entry->reported == TW_UNDECIDED && state != TW_ROUTE_DIALLING) ||
                             (entry->reported == TW_CARRIES && state == TW_ROUTE_BROKEN);
        if (is_news && !report(entry, number, state, line, error)) {
            return false;
        }
    }
    return true;
}

bool tw_routes_drop(tw_routes *routes) {
    for (size_t number = 1; number <= TW_MAX_WORKERS; number++) {
        if (routes->entries[number].route) {
            tw_list_push(&routes->dropped, (tw_item *)routes->entries[number].route);
            routes->entries[number] = (tw_route_entry){0};
        }
    }
    free_dropped(routes);
    return routes->dropped.count == 0;
}
