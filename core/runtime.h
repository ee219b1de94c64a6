// The clock, threads, and every way in which a thread can wait for another.
//
// The client and the worker's sessions are given a runtime, and wait only through it. The product gives them the
// system's. The simulation gives them one that runs a single thread at a time, in an order that its seed decides and in
// simulated time.
#pragma once

#include <pthread.h>

#include "core/clock.h"
#include "core/error.h"

#define TW_NEVER INT64_MAX

typedef struct {
    int64_t (*now)(void);
    void (*sleep)(int64_t duration);

    // The new thread takes no signals, because those are the program's business.
    bool (*start)(pthread_t *thread, const char *name, void *(*run)(void *), void *argument, tw_error *error);
    int (*join)(pthread_t thread, void **result);

    // These are like the functions of pthreads. A wait may end early, and its deadline may be TW_NEVER.
    int (*lock)(pthread_mutex_t *mutex);
    int (*try_lock)(pthread_mutex_t *mutex);
    int (*unlock)(pthread_mutex_t *mutex);
    void (*wait)(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline);
    int (*broadcast)(pthread_cond_t *condition);
} tw_runtime;

extern const tw_runtime tw_system_runtime;

// A mutex and a condition remember their runtime. Neither needs to be destroyed.
typedef struct {
    const tw_runtime *runtime;
    pthread_mutex_t native;
} tw_mutex;

typedef struct {
    const tw_runtime *runtime;
    pthread_cond_t native;
} tw_condition;

#define TW_MUTEX(runtime) ((tw_mutex){(runtime), PTHREAD_MUTEX_INITIALIZER})
#define TW_CONDITION(runtime) ((tw_condition){(runtime), PTHREAD_COND_INITIALIZER})

static inline void tw_lock(tw_mutex *mutex) {
    mutex->runtime->lock(&mutex->native);
}

TW_MUST_CHECK static inline bool tw_try_lock(tw_mutex *mutex) {
    return mutex->runtime->try_lock(&mutex->native) == 0;
}

static inline void tw_unlock(tw_mutex *mutex) {
    mutex->runtime->unlock(&mutex->native);
}

static inline void tw_wait(tw_condition *condition, tw_mutex *mutex, int64_t deadline) {
    condition->runtime->wait(&condition->native, &mutex->native, deadline);
}

static inline void tw_broadcast(tw_condition *condition) {
    condition->runtime->broadcast(&condition->native);
}
