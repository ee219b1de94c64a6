#include "backends/cpu/pool.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>

#include "core/memory.h"

struct tw_pool {
    sem_t started, finished;
    void (*work)(void *context); // NULL tells the helpers to end
    void *context;
    size_t helper_count;
    pthread_t helpers[];
};

static void await(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0) {
        // A signal came.
    }
}

static void *help(void *argument) {
    tw_pool *pool = argument;
    for (await(&pool->started); pool->work; await(&pool->started)) {
        pool->work(pool->context);
        sem_post(&pool->finished);
    }
    return NULL;
}

static void start(tw_pool *pool, void (*work)(void *), void *context) {
    pool->work = work;
    pool->context = context;
    for (size_t i = 0; i < pool->helper_count; i++) {
        sem_post(&pool->started);
    }
}

bool tw_pool_create(tw_pool **pool, int threads, tw_error *error) {
    const size_t helpers = (size_t)TW_MAX(threads, 1) - 1;
    tw_pool *self = tw_alloc_zeroed(1, sizeof *self + helpers * sizeof(pthread_t));
    if (!self) {
        return tw_fail_memory(error);
    }
    sem_init(&self->started, 0, 0);
    sem_init(&self->finished, 0, 0);
    for (; self->helper_count < helpers; self->helper_count++) {
        errno = pthread_create(&self->helpers[self->helper_count], NULL, help, self);
        if (errno) {
            tw_error_set_errno(error, "cannot start a thread");
            tw_pool_destroy(self);
            return false;
        }
    }
    *pool = self;
    return true;
}

void tw_pool_destroy(tw_pool *pool) {
    start(pool, NULL, NULL);
    for (size_t i = 0; i < pool->helper_count; i++) {
        pthread_join(pool->helpers[i], NULL);
    }
    sem_destroy(&pool->started);
    sem_destroy(&pool->finished);
    free(pool);
}

void tw_pool_run(tw_pool *pool, void (*work)(void *), void *context) {
    start(pool, work, context);
    work(context);
    for (size_t i = 0; i < pool->helper_count; i++) {
        await(&pool->finished);
    }
}
