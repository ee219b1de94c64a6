#include "tests/simulation/worker.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/core/checks.h"
#include "tests/simulation/engine.h"
#include "worker/executor/device_queue.h"
#include "worker/front/sessions.h"

#define MAX_EXECUTORS 64
#define MAX_DESCRIPTORS 1024
#define STATUS_CONTINUED 0xffff // as waitpid() reports it

struct tw_sim_worker {
    tw_item item;
    tw_sim_host host;
    tw_sim_worker_setup setup;
    tw_front_context context;
    tw_usage_table usage_table;
    tw_offers offers;
    tw_options options;
    tw_sessions *sessions; // NULL once it has exited
    tw_sessions_wait wait;
    int stop_signals;
    bool has_drain_request, undoes_drain;
    bool has_child_changed;
};

typedef struct {
    tw_channel channel;
    tw_sim_worker *worker;      // NULL if this place is free
    tw_usage_table usage_table; // Its threads outlive a kill for a moment, so it must not share the worker's.
    size_t queues_started;
    size_t queues_running;
    bool is_suspended;
    bool is_dead;
    bool has_news; // for waitpid()
    int status;
} executor;

static tw_list workers;
static executor executors[MAX_EXECUTORS]; // The index is the process id, less 1.
static bool is_readable[MAX_DESCRIPTORS]; // of the eventfds

// ---- Executors

static void report(executor *self, int status) {
    self->status = status;
    self->has_news = self->worker->has_child_changed = true;
}

static void free_if_done(executor *self) {
    if (self->is_dead && !self->has_news && !self->queues_running) {
        self->channel.wake_fd = -1; // That one is the front's.
        tw_channel_close(&self->channel);
        self->worker = NULL;
    }
}

static void *serve_device(void *argument) {
    executor *self = argument;
    const tw_sim_worker *worker = self->worker;
    const tw_device_queue_setup setup = {
        .channel = &self->channel,
        .number = (uint32_t)self->queues_started++,
        .budget = {.offers = &worker->offers, .usage_table = &self->usage_table},
        .options = &worker->options,
        .cache_folder = worker->setup.cache == TW_SIM_NO_CACHE ? NULL : worker->setup.cache_folder,
        .client_ggml = "",
    };
    tw_sim_runtime.sleep(tw_sim_duration(TW_MILLISECOND, 100 * TW_MILLISECOND));
    tw_device_queue *queue;
    tw_error error;
    TW_INSIST(tw_device_queue_open(&queue, &setup, &error));
    tw_device_queue_serve(queue);
    tw_device_queue_close(queue);
    if (--self->queues_running == 0 && !self->is_dead) {
        self->is_dead = true;
        report(self, W_EXITCODE(0, 0));
    }
    free_if_done(self);
    return NULL;
}

static bool start_executor(void *launcher, const tw_channel *channel, pid_t *process, tw_error *error) {
    tw_sim_worker *worker = launcher;
    executor *self = executors;
    while (self->worker) {
        TW_INSIST(++self < executors + MAX_EXECUTORS);
    }
    *self = (executor){.worker = worker, .queues_running = channel->device_count};
    *process = (pid_t)(self - executors) + 1;
    const tw_channel_fds fds = {dup(channel->memory_fd), channel->wake_fd, -1, -1};
    TW_INSIST(tw_channel_attach(&self->channel, fds, &(tw_briefing){0}, error));
    for (size_t device = 0; device < channel->device_count; device++) {
        tw_sim_spawn(&worker->host, "device queue", serve_device, self);
    }
    return true;
}

static pid_t wait_for_executor(pid_t process, int *status, int options) {
    (void)options;
    executor *self = &executors[process - 1];
    if (!self->has_news) {
        return 0;
    }
    *status = self->status;
    self->has_news = false;
    free_if_done(self);
    return process;
}

static int signal_executor(pid_t process, int signal) {
    executor *self = &executors[process - 1];
    if (!self->is_dead) {
        self->is_suspended = signal == SIGSTOP;
        self->is_dead = signal != SIGSTOP && signal != SIGCONT;
        report(self, signal == SIGSTOP ? W_STOPCODE(signal) : signal == SIGCONT ? STATUS_CONTINUED : signal);
    }
    return 0;
}

void tw_sim_worker_signal_executors(tw_sim_worker *self, int signal) {
    for (pid_t process = 1; process <= MAX_EXECUTORS; process++) {
        if (executors[process - 1].worker == self) {
            signal_executor(process, signal);
        }
    }
}

typedef struct {
    const executor *owner;
    size_t device;
    uint32_t wake_count;
} sleeper;

// The threads of a dead executor do nothing more, except that they clean up once the front has ended the channel.
static bool is_woken(const void *argument) {
    const sleeper *self = argument;
    const tw_channel *channel = &self->owner->channel;
    if (self->owner->is_dead) {
        return tw_channel_is_ending(channel);
    }
    return !self->owner->is_suspended && (tw_channel_wake_count(channel, self->device) != self->wake_count ||
                                          tw_channel_interrupts(channel, self->device));
}

bool sleep_on_channel(tw_channel *channel, size_t device, uint32_t wake_count,
                      tw_error *error) __asm__("__wrap_tw_channel_sleep");

bool sleep_on_channel(tw_channel *channel, size_t device, uint32_t wake_count, tw_error *error) {
    tw_sim_block(is_woken, &(sleeper){(executor *)channel, device, wake_count}, TW_NEVER);
    return !tw_channel_interrupts(channel, device) || tw_fail(error, TW_UNAVAILABLE, "the session has ended");
}

int wake_front(int fd, eventfd_t value) __asm__("__wrap_eventfd_write");

int wake_front(int fd, eventfd_t value) {
    TW_INSIST(fd >= 0 && fd < MAX_DESCRIPTORS);
    is_readable[fd] = value != 0;
    return 0;
}

// ---- The front

static bool has_work(const void *argument) {
    const tw_sim_worker *self = argument;
    bool any = self->stop_signals || self->has_drain_request || self->has_child_changed;
    for (uint32_t i = 0; i < self->wait.count; i++) {
        any |= is_readable[self->wait.wake_fds[i]];
    }
    return any || tw_sim_has_message(self->context.port.listener);
}

// This is the loop of worker/front/front.c, with the simulation's way to wait.
static void *run_front(void *argument) {
    tw_sim_worker *self = argument;
    while (self->wait = tw_sessions_next_wait(self->sessions),
           self->wait.count || !tw_sessions_are_stopping(self->sessions)) {
        tw_sim_block(has_work, self, self->wait.due);
        for (uint32_t i = 0; i < self->wait.count; i++) {
            is_readable[self->wait.wake_fds[i]] = false;
        }
        const bool has_child_changed = self->has_child_changed;
        self->has_child_changed = false;
        tw_sessions_receive(self->sessions);
        if (self->has_drain_request) {
            self->has_drain_request = false;
            tw_sessions_drain(self->sessions, self->undoes_drain);
        }
        for (; self->stop_signals; self->stop_signals--) {
            tw_sessions_stop(self->sessions);
        }
        tw_sessions_attend(self->sessions, has_child_changed);
    }
    tw_sim_close_listener(self->context.port.listener);
    tw_sessions_free(self->sessions);
    self->sessions = NULL;
    return NULL;
}

tw_sim_worker *tw_sim_worker_start(const tw_sim_worker_setup *setup) {
    tw_sim_worker *self = tw_new(tw_sim_worker);
    tw_list_push(&workers, &self->item);
    self->host.number = setup->host;
    self->setup = *setup;
    self->options.cache_size = setup->cache == TW_SIM_FULL_CACHE ? 1 : TW_GIB;
    for (; self->offers.count < setup->device_count; self->offers.count++) {
        self->offers.devices[self->offers.count] = (tw_offer){
            .engine = &tw_sim_engine,
            .info = {"Sim", .exact_sizes = true, .alignment = 32, .max_buffer = TW_SIM_MEMORY},
            .cap = setup->memory,
        };
    }
    self->context = (tw_front_context){
        .runtime = &tw_sim_runtime,
        .port = {&tw_sim_transport, tw_sim_listen(&self->host)},
        .processes = {start_executor, wait_for_executor, signal_executor, self},
        .survey.device_count = setup->device_count,
        .usage_table = &self->usage_table,
    };
    for (size_t device = 0; device < setup->device_count; device++) {
        self->context.inventory.devices[device].total_bytes = setup->has_snapshot_room ? setup->memory : 0;
    }
    tw_error error;
    const tw_sessions_setup sessions = {.context = &self->context, .has_cache = setup->cache != TW_SIM_NO_CACHE};
    TW_INSIST(tw_sessions_new(&self->sessions, &sessions, &error));
    tw_sim_spawn(&self->host, "front", run_front, self);
    return self;
}

void tw_sim_worker_drain(tw_sim_worker *self, bool undo) {
    self->has_drain_request = true;
    self->undoes_drain = undo;
}

bool tw_sim_worker_is_empty(const void *worker) {
    const tw_sim_worker *self = worker;
    return !self->has_drain_request && !self->wait.count;
}

static bool has_exited(const void *worker) {
    return !((const tw_sim_worker *)worker)->sessions;
}

void tw_sim_worker_stop(tw_sim_worker *self) {
    self->stop_signals++;
    if (!tw_sim_block(has_exited, self, tw_sim_now() + 60 * TW_SECOND)) {
        tw_sim_fail("host%u does not stop", self->host.number);
    }
}

// Nobody can hear a host that has crashed, so it may as well free its memory in the usual way.
void tw_sim_worker_crash(tw_sim_worker *self, bool silent) {
    tw_sim_crash(&self->host, silent);
    self->stop_signals = 2;
}

void tw_sim_workers_free(void) {
    while (workers.count) {
        free(tw_list_pop(&workers));
    }
    memset(is_readable, 0, sizeof is_readable);
}
