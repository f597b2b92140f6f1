/* What the test programs share. */
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static inline double seconds_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static inline double now(void) { return seconds_on(CLOCK_MONOTONIC); }

/* Uses this much CPU time, nearly all of it in user space. */
static inline void burn(double seconds) {
    const double end = seconds_on(CLOCK_THREAD_CPUTIME_ID) + seconds;
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int spin = 0; spin < 50000; spin++) {}
}

static inline void nap(double seconds) { usleep(seconds > 0 ? seconds * 1e6 : 0); }

static inline pthread_t start(const char *name, long number, void *(*run)(void *)) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 17);
    pthread_t thread;
    if (pthread_create(&thread, &attributes, run, (void *)number)) perror("pthread_create"), exit(1);
    char full[32];
    snprintf(full, sizeof full, name, number);
    full[15] = 0;
    pthread_setname_np(thread, full);
    return thread;
}
