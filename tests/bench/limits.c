// Prints how many bytes a second a number of threads can read from memory at best.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/clock.h"

#define MAX_THREADS 1024
#define MEMORY TW_GIB
#define LINE 64
#define TRIES 5

typedef struct {
    const uint8_t *start;
    size_t size, streams, ahead;
} share;

static void *read_share(void *context) {
    const share *own = context;
    const size_t length = own->size / own->streams / LINE * LINE;
    volatile uint64_t kept;
    uint64_t sum = 0;
    for (size_t at = 0; at < length; at += LINE) {
        for (const uint8_t *line = own->start + at; line < own->start + length * own->streams; line += length) {
            __builtin_prefetch(line + own->ahead);
            sum += *line;
        }
    }
    kept = sum;
    return (void)kept, NULL;
}

static double best_time(share *shares, size_t threads) {
    int64_t best = INT64_MAX;
    for (int try = 0; try < TRIES; try++) {
        pthread_t started[MAX_THREADS];
        const int64_t start = tw_now();
        for (size_t i = 0; i < threads; i++) {
            if (pthread_create(&started[i], NULL, read_share, &shares[i]) != 0) {
                abort();
            }
        }
        for (size_t i = 0; i < threads; i++) {
            pthread_join(started[i], NULL);
        }
        const int64_t taken = tw_now() - start;
        best = TW_MIN(best, taken);
    }
    return (double)best / TW_SECOND;
}

int main(int argc, char **argv) {
    const size_t threads = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    uint8_t *memory = mmap(NULL, MEMORY + TW_MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (threads < 1 || threads > MAX_THREADS || memory == MAP_FAILED) {
        fputs("usage: tw-limits THREADS, with 1 GiB to spare\n", stderr);
        return EXIT_FAILURE;
    }
    madvise(memory, MEMORY, MADV_HUGEPAGE);
    memset(memory, 1, MEMORY);
    static share shares[MAX_THREADS];
    double bandwidth = 0;
    for (size_t way = 0; way < 8; way++) {
        for (size_t i = 0; i < threads; i++) {
            shares[i] = (share){memory + MEMORY / threads * i, MEMORY / threads, 1u << way / 2, way % 2 * 1024};
        }
        const double rate = MEMORY / best_time(shares, threads);
        bandwidth = TW_MAX(bandwidth, rate);
    }
    printf("%.0f\n", bandwidth);
    return EXIT_SUCCESS;
}
