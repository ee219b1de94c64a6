#include "tests/simulation/scheduler.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "core/map.h"
#include "core/memory.h"
#include "core/random.h"
#include "tests/core/checks.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(...) (void)0  // NOLINT
#define __sanitizer_finish_switch_fiber(...) (void)0 // NOLINT
#endif

#define MAX_THREADS 256
#define STACK_BYTES TW_MIB
#define STEP_TIME 1000 // Each turn of a thread takes a microsecond, so that time passes in a busy loop too.

typedef struct {
    enum {
        FREE,
        ALIVE,
        ENDED,
    } state;
    bool is_joinable;
    const char *name;
    tw_sim_host *host;
    void *(*run)(void *);
    void *argument;
    ucontext_t context;
    uint8_t *stack;

    bool (*is_ready)(const void *);
    const void *awaited;
    int64_t deadline;
    const pthread_cond_t *condition; // NULL once it has been broadcast
} thread;

static struct {
    uint64_t seed;
    uint64_t random;
    uint64_t trace;
    uint64_t preemption_odds;
    int64_t now;
    tw_bytes wake_times;

    thread threads[MAX_THREADS];
    size_t end; // of the threads that are in use
    thread *current;
    ucontext_t context;
    const void *stack;
    size_t stack_size;
} self;

// ---- Chance

uint64_t tw_sim_random(uint64_t limit) {
    return tw_random(&self.random) % limit;
}

int64_t tw_sim_duration(int64_t least, int64_t most) {
    const int doublings = __builtin_clzll((uint64_t)least) - __builtin_clzll((uint64_t)most);
    const int64_t from = TW_MIN(least << tw_sim_random((uint64_t)doublings + 1), most);
    const int64_t duration = from + (int64_t)tw_sim_random((uint64_t)from);
    return TW_MIN(duration, most);
}

void tw_sim_note(uint64_t event) {
    self.trace = tw_hash(self.trace, &event, sizeof event);
}

void tw_sim_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    printf("seed %" PRIu64 " fails at %.6f s: ", self.seed, (double)self.now / (double)TW_SECOND);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\nReplay it, with its log: tw-simulation --seed %" PRIu64 "\n", self.seed);
    fflush(stdout);
    _exit(EXIT_FAILURE);
}

// Printing is not safe in a handler, but the seed is worth the try. A second crash just ends the process.
static void report_crash(int number) {
    tw_sim_fail("thread '%s' got signal %d", self.current ? self.current->name : "", number); // NOLINT
}

// ---- Switching

int64_t tw_sim_now(void) {
    return self.now;
}

tw_sim_host *tw_sim_current_host(void) {
    return self.current->host;
}

void tw_sim_wake_at(int64_t time) {
    TW_INSIST(tw_bytes_append(&self.wake_times, &time, sizeof time));
}

// Returns NULL if no thread can run now, and sets `next` to the nearest deadline.
static thread *choose_thread(int64_t *next, bool *any_alive) {
    thread *ready[MAX_THREADS];
    size_t count = 0;
    for (thread *other = self.threads; other < self.threads + self.end; other++) {
        if (other->state != ALIVE) {
            continue;
        }
        if (other->deadline <= self.now || (other->is_ready && other->is_ready(other->awaited))) {
            ready[count++] = other;
        }
        *next = TW_MIN(*next, other->deadline);
        *any_alive = true;
    }
    return count ? ready[tw_sim_random(count)] : NULL;
}

static void advance_clock(int64_t next) {
    int64_t *times = (int64_t *)self.wake_times.data;
    size_t kept = 0;
    for (size_t i = 0; i < self.wake_times.size / sizeof *times; i++) {
        if (times[i] > self.now) {
            next = TW_MIN(next, times[i]);
            times[kept++] = times[i];
        }
    }
    self.wake_times.size = kept * sizeof *times;
    if (next == TW_NEVER) {
        tw_sim_fail("every thread waits for another");
    }
    self.now = next;
}

// Returns NULL once all threads have ended.
static thread *begin_turn(void) {
    for (;;) {
        int64_t next = TW_NEVER;
        bool any_alive = false;
        thread *chosen = choose_thread(&next, &any_alive);
        if (chosen) {
            self.now += STEP_TIME;
            tw_sim_note((uint64_t)self.now * MAX_THREADS + (uint64_t)(chosen - self.threads));
        }
        if (chosen || !any_alive) {
            return chosen;
        }
        advance_clock(next);
    }
}

// Each switch costs a system call, so threads hand over to each other directly. NULL stands for tw_sim_run() itself.
static void give_way(void) {
    thread *from = self.current, *to = self.current = begin_turn();
    if (to == from) {
        return;
    }
    __attribute__((unused)) void *fake_stack = NULL;
    __sanitizer_start_switch_fiber(!from || from->state == ALIVE ? &fake_stack : NULL, to ? to->stack : self.stack,
                                   to ? STACK_BYTES : self.stack_size);
    swapcontext(from ? &from->context : &self.context, to ? &to->context : &self.context);
    __sanitizer_finish_switch_fiber(fake_stack, NULL, NULL);
}

bool tw_sim_block(bool (*is_ready)(const void *), const void *argument, int64_t deadline) {
    self.current->is_ready = is_ready;
    self.current->awaited = argument;
    self.current->deadline = deadline;
    give_way();
    return is_ready && is_ready(argument);
}

static void enter_thread(void) {
    // The very first switch comes from the process's own stack, which the last thread of each run must return to.
    __sanitizer_finish_switch_fiber(NULL, self.stack ? NULL : &self.stack, self.stack ? NULL : &self.stack_size);
    self.current->run(self.current->argument);
    self.current->state = self.current->is_joinable ? ENDED : FREE;
    give_way();
}

// This is a function of its own because compilers assume that getcontext() may return twice.
static void prepare_context(ucontext_t *context, void *stack) {
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(context, enter_thread, 0);
}

static thread *add_thread(tw_sim_host *host, const char *name, void *(*run)(void *), void *argument) {
    thread *added = self.threads;
    while (added->state != FREE) {
        TW_INSIST(++added < self.threads + MAX_THREADS);
    }
    if (!added->stack) {
        added->stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        TW_INSIST(added->stack != MAP_FAILED && mprotect(added->stack, 64 * TW_KIB, PROT_NONE) == 0);
    }
    *added = (thread){ALIVE, .name = name, .host = host, .run = run, .argument = argument, .stack = added->stack};
    self.end = TW_MAX(self.end, (size_t)(added - self.threads) + 1);
    prepare_context(&added->context, added->stack);
    return added;
}

void tw_sim_spawn(tw_sim_host *host, const char *name, void *(*run)(void *), void *argument) {
    add_thread(host, name, run, argument);
}

uint64_t tw_sim_run(uint64_t seed, tw_sim_host *host, void *(*main)(void *), void *argument) {
    self.seed = self.random = seed;
    self.trace = self.end = 0;
    self.now = TW_SECOND;
    self.preemption_odds = UINT64_C(4) << tw_sim_random(6);
    const struct sigaction on_crash = {.sa_handler = report_crash, .sa_flags = (int)SA_RESETHAND};
    sigaction(SIGABRT, &on_crash, NULL);
#ifndef __SANITIZE_ADDRESS__
    sigaction(SIGSEGV, &on_crash, NULL);
#endif
    add_thread(host, "main", main, argument);
    give_way();
    tw_bytes_free(&self.wake_times);
    return self.trace;
}

// ---- The runtime

static void sleep_for(int64_t duration) {
    tw_sim_block(NULL, NULL, self.now + duration);
}

// One time in many, the thread also loses the processor for a while.
static void maybe_preempt(void) {
    if (tw_sim_random(self.preemption_odds) == 0) {
        sleep_for(tw_sim_random(16) ? 0 : tw_sim_duration(STEP_TIME, 20 * TW_MILLISECOND));
    }
}

static bool start(pthread_t *handle, const char *name, void *(*run)(void *), void *argument, tw_error *error) {
    (void)error;
    thread *added = add_thread(self.current->host, name, run, argument);
    added->is_joinable = true;
    *handle = (pthread_t)(added - self.threads);
    return true;
}

static bool has_ended(const void *other) {
    return ((const thread *)other)->state == ENDED;
}

static int join(pthread_t handle, void **result) {
    (void)result;
    tw_sim_block(has_ended, &self.threads[handle], TW_NEVER);
    self.threads[handle].state = FREE;
    return 0;
}

// All coroutines share one real thread, so a real mutex serves as a flag.
static bool is_unlocked(const void *mutex) {
    return pthread_mutex_trylock((pthread_mutex_t *)mutex) == 0 && pthread_mutex_unlock((pthread_mutex_t *)mutex) == 0;
}

static int lock(pthread_mutex_t *mutex) {
    maybe_preempt();
    while (pthread_mutex_trylock(mutex) != 0) {
        tw_sim_block(is_unlocked, mutex, TW_NEVER);
    }
    return 0;
}

static int unlock(pthread_mutex_t *mutex) {
    pthread_mutex_unlock(mutex);
    maybe_preempt();
    return 0;
}

static bool was_broadcast(const void *waiter) {
    return !((const thread *)waiter)->condition;
}

static void wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline) {
    self.current->condition = condition;
    pthread_mutex_unlock(mutex);
    tw_sim_block(was_broadcast, self.current, deadline);
    lock(mutex);
}

static int broadcast(pthread_cond_t *condition) {
    for (thread *other = self.threads; other < self.threads + self.end; other++) {
        other->condition = other->condition == condition ? NULL : other->condition;
    }
    return 0;
}

const tw_runtime tw_sim_runtime = {
    .now = tw_sim_now,
    .sleep = sleep_for,
    .start = start,
    .join = join,
    .lock = lock,
    .try_lock = pthread_mutex_trylock,
    .unlock = unlock,
    .wait = wait_until,
    .broadcast = broadcast,
};
