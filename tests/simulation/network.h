// A network between the simulation's hosts, as ZeroMQ over TCP shows one. A connection delivers whole messages in
// order, until it breaks. Host N has the address "hostN".
#pragma once

#include "proto/transport.h"
#include "tests/simulation/scheduler.h"

#define TW_SIM_HOSTS 6

extern const tw_transport tw_sim_transport;

// The first gives each link a latency. The second needs every connection and listener to have been closed.
void tw_sim_network_start(void);
void tw_sim_network_stop(void);

tw_address tw_sim_address(uint32_t host);

// A host has one listener at a time. Closing it resets its connections, after what has been sent unless the host has
// crashed.
tw_listener *tw_sim_listen(tw_sim_host *host);
void tw_sim_close_listener(tw_listener *listener);
bool tw_sim_has_message(const tw_listener *listener);

// ---- Faults of the link between two hosts

// Breaks its connections, and loses what is in flight. The two ends find out at different times.
void tw_sim_reset_link(uint32_t a, uint32_t b);

// Adds to its latency, or takes that back if `delay` is negative.
void tw_sim_delay_link(uint32_t a, uint32_t b, int64_t delay);

// Lets nothing through until it is healed. Some connections then go on, and some stay silent for ever.
void tw_sim_partition(uint32_t a, uint32_t b);
void tw_sim_heal(uint32_t a, uint32_t b);

// Stops a host at once. Unless it is `silent`, as when the power fails, its peers learn that their connections are
// gone.
void tw_sim_crash(tw_sim_host *host, bool silent);
