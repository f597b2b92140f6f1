/* pool THREADS ACTIVE SECONDS [CPUS]: a pool in which ACTIVE threads work in uneven bursts, using
 * about CPUS together (0.4 unless given), while the rest wait for a signal that never comes. */
#include "common.h"

static long active;
static double cpus = 0.4;

static void *work(void *number) {
    for (unsigned seed = (long)number;;) {
        burn(rand_r(&seed) % 1000 * 1e-4 * cpus / active);
        nap(0.02 + rand_r(&seed) % 1000 * 6e-5);
    }
    return NULL;
}

static void *idle(void *unused) { return pause(), unused; }

int main(int count, char **arguments) {
    if (count < 4) return 2;
    if (count > 4) cpus = atof(arguments[4]);
    active = atol(arguments[2]);
    for (long number = 0; number < atol(arguments[1]); number++) start(number < active ? "work-%ld" : "idle-%ld", number, number < active ? work : idle);
    puts("ready"), fflush(stdout);
    sleep(atoi(arguments[3]));
}
