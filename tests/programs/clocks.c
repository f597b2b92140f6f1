/* clocks: threads that report their own CPU time, as lines of "NAME SECONDS", to compare with a
 * recording. "late" sleeps among hundreds of idle threads and then has one burst, whose start and
 * end it reports. A stream of threads too brief to be sampled adds to the total. */
#include "common.h"

static double began;

static void *report(const char *name) { return printf("%s %f\n", name, seconds_on(CLOCK_THREAD_CPUTIME_ID)), fflush(stdout), pause(), NULL; }
static void *steady(void *unused) { return burn(0.6), report("steady"), unused; }
static void *idle(void *unused) { return pause(), unused; }
static void *brief(void *unused) { return burn(0.002), unused; }

static void *bursts(void *unused) {
    for (int round = 0; round < 100; round++) burn(0.003), nap(0.007);
    return report("bursts"), unused;
}

static void *late(void *unused) {
    nap(8.55); /* well after the costly start, for which the sampler slows down */
    printf("burst-start %f\n", now() - began);
    burn(0.03);
    printf("burst-end %f\n", now() - began);
    return report("late"), unused;
}

int main(void) {
    began = now();
    printf("began %f\n", seconds_on(CLOCK_REALTIME));
    for (long number = 0; number < 400; number++) {
        start("idle-%ld", number, idle);
        if (number == 200) start("late", 0, late);
    }
    const char *awkward[] = {") R (", "new\nline", "\x1b[31mred", "bad\xff\xfe", "\xe6\x97\xa5\xe6\x9c\xac\xe8\xaa"};
    for (int index = 0; index < 5; index++) start(awkward[index], 0, idle);
    start("steady", 0, steady), start("bursts", 0, bursts);
    for (int round = 0; round < 150; round++) pthread_join(start("brief", 0, brief), NULL);
    nap(10 - (now() - began));
    printf("total %f\n", seconds_on(CLOCK_PROCESS_CPUTIME_ID));
}
