// The tasks of a run are numbered through all its phases. So one counter tells whether a barrier has been reached, and
// no thread has to reset anything between phases.
#include "backends/cpu/pool.h"

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backends/cpu/numa.h"
#include "core/memory.h"

#define APART 128   // bytes between what different threads write
#define SPINS 2000  // before a waiting thread lets others have its core
#define YIELDS 4000 // before it naps
#define NAP_MICROSECONDS 50
#define HELPINGS 4 // a thread takes one in so many of the tasks that are left in a range

typedef struct {
    _Atomic uint64_t next; // no task of this thread's range is free below it
    tw_pool *pool;
    pthread_t thread;
    char gap[APART];
} member;

struct tw_pool {
    const tw_phase *phases;
    size_t phase_count;
    size_t size, started;
    tw_numa_binding callers_binding; // only during a run, or the threads that it starts would inherit it
    atomic_uint calls;               // what helpers sleep on
    atomic_bool is_open, is_ending;
    char gap[APART];
    _Atomic uint64_t finished;
    _Atomic uint64_t entered, left; // helpers that may be reading the phases
    char second_gap[APART];
    member members[];
};

static void await(_Atomic uint64_t *counter, uint64_t least) {
    for (uint64_t tries = 0; atomic_load_explicit(counter, memory_order_acquire) < least; tries++) {
        if (tries < SPINS) {
#if defined(__x86_64__)
            __builtin_ia32_pause();
#elif defined(__aarch64__)
            __asm__ volatile("isb");
#endif
        } else if (tries < SPINS + YIELDS) {
            sched_yield();
        } else {
            usleep(NAP_MICROSECONDS);
        }
    }
}

// Returns how many tasks it did. The phase's first one has the number `base`.
static uint64_t work_off_range(tw_pool *pool, size_t owner, const tw_phase *phase, uint64_t base) {
    const uint64_t tasks = (uint64_t)phase->tasks, size = pool->size;
    const uint64_t start = base + (tasks * owner + size - 1) / size,
                   end = base + (tasks * (owner + 1) + size - 1) / size;
    _Atomic uint64_t *next = &pool->members[owner].next;
    uint64_t done = 0;
    for (uint64_t seen = start < end ? *next : end, first; (first = TW_MAX(seen, start)) < end;) {
        const uint64_t taken = (end - first + HELPINGS - 1) / HELPINGS;
        if (atomic_compare_exchange_weak(next, &seen, first + taken)) {
            phase->work(phase->context, (int64_t)(first - base), (int64_t)(first - base + taken));
            done += taken;
            seen = first + taken;
        }
    }
    return done;
}

static void take_part(tw_pool *pool, size_t self) {
    uint64_t base = 0;
    for (const tw_phase *phase = pool->phases; phase < pool->phases + pool->phase_count; phase++) {
        if (phase->after_barrier) {
            await(&pool->finished, base);
        }
        uint64_t done = 0;
        for (size_t i = 0; i < pool->size; i++) {
            done += work_off_range(pool, (self + i) % pool->size, phase, base);
        }
        if (done) {
            pool->finished += done;
        }
        base += (uint64_t)phase->tasks;
    }
    await(&pool->finished, base);
}

static void *help(void *argument) {
    tw_pool *pool = ((member *)argument)->pool;
    const size_t self = (size_t)((member *)argument - pool->members);
    tw_numa_binding binding;
    tw_numa_find_binding(&binding, self, pool->size);
    tw_numa_bind(&binding, true);
    for (unsigned answered = 0; !pool->is_ending;) {
        syscall(SYS_futex, &pool->calls, FUTEX_WAIT_PRIVATE, answered, NULL);
        answered = pool->calls;
        pool->entered++;
        if (pool->is_open) {
            take_part(pool, self);
        }
        pool->left++;
    }
    return NULL;
}

static void call_helpers(tw_pool *pool) {
    pool->calls++;
    if (pool->size > 1) {
        syscall(SYS_futex, &pool->calls, FUTEX_WAKE_PRIVATE, INT32_MAX);
    }
}

bool tw_pool_create(tw_pool **pool, int threads, tw_error *error) {
    const size_t size = (size_t)TW_MAX(threads, 1);
    tw_pool *self = tw_alloc_zeroed(1, sizeof *self + size * sizeof(member));
    if (!self) {
        return tw_fail_memory(error);
    }
    self->size = size;
    for (self->started = 1; self->started < size; self->started++) {
        member *helper = &self->members[self->started];
        helper->pool = self;
        errno = pthread_create(&helper->thread, NULL, help, helper);
        if (errno) {
            tw_error_set_errno(error, "cannot start a thread");
            tw_pool_destroy(self);
            return false;
        }
    }
    tw_numa_find_binding(&self->callers_binding, 0, size);
    *pool = self;
    return true;
}

void tw_pool_destroy(tw_pool *pool) {
    pool->is_ending = true;
    call_helpers(pool);
    for (size_t i = 1; i < pool->started; i++) {
        pthread_join(pool->members[i].thread, NULL);
    }
    free(pool);
}

void tw_pool_run(tw_pool *pool, const tw_phase *phases, size_t count) {
    pool->phases = phases;
    pool->phase_count = count;
    pool->finished = 0;
    for (size_t i = 0; i < pool->size; i++) {
        pool->members[i].next = 0;
    }
    pool->is_open = true;
    call_helpers(pool);
    tw_numa_bind(&pool->callers_binding, true);
    take_part(pool, 0);
    tw_numa_bind(&pool->callers_binding, false);
    pool->is_open = false;
    // In this order, the two counts are equal only if no helper was inside between their readings.
    for (uint64_t left, entered; left = pool->left, entered = pool->entered, left != entered;) {
        await(&pool->left, entered);
    }
}
