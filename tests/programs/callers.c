// callers split|deep SECONDS: `twice` and `once` give `shared` work in the ratio 2:1, below a few recursive calls
// or, if deep, below more stack than is copied. Then the program sleeps in `rest`.
#include "common.h"

static volatile double sink;

__attribute__((noinline)) static void shared(long rounds) {
    double x = sink;
    for (long round = 0; round < rounds; round++) x = x * 0.999999 + 1e-6;
    sink = x;
}

// Each does something after its call, which keeps its frame.
__attribute__((noinline)) static void twice(void) { shared(40000000), sink++; }
__attribute__((noinline)) static void once(void) { shared(20000000), sink--; }
__attribute__((noinline)) static void rest(void) { usleep(600000), sink++; }

__attribute__((noinline)) static void descend(int depth) {
    volatile char room[1000] = {0};
    if (depth > 0) descend(depth - 1);
    else twice(), once();
    sink += room[depth];
}

int main(int count, char **words) {
    if (count != 3) return 2;
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < atof(words[2])) descend(strcmp(words[1], "deep") ? 5 : 100);
    rest();
}
