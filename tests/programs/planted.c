/* planted BEHAVIOUR THREADS ONSET SEVERITY [SHAPE]: workers that compute for 6 s, and from ONSET on
 * behave as named. SEVERITY scales the trouble. SHAPE is "slide", "stairs", "stalls" or "dip". */
#include "common.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define LENGTH 6.0
#define ROUND 0.002

static const char *behaviour, *shape = "";
static double began, onset, severity;
static long threads;
static pthread_mutex_t shared = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t items, room;
char *volatile kept;
static volatile int last_round = -1;

static int is(const char *name) { return !strcmp(behaviour, name); }

/* How strong the trouble is now for one worker, from 0 to 1. */
static double strength(long worker) {
    const double since = now() - began - onset;
    if (since < 0) return 0;
    if (!strcmp(shape, "slide")) return since / (LENGTH - onset);
    if (!strcmp(shape, "stairs")) return since >= worker * 0.6;
    if (!strcmp(shape, "stalls")) return (long)(since * 10) % 12 < 5;
    return strcmp(shape, "dip") || since < 1.5;
}

/* A pipe or connection whose other end, outside the job's threads, sends a byte every `gap`. */
static int trickle(double gap) {
    int ends[2];
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    const int server = socket(AF_INET, SOCK_STREAM, 0);
    if (is("pipe") ? pipe(ends)
                   : bind(server, (void *)&address, length) || listen(server, 1) || getsockname(server, (void *)&address, &length) ||
                         connect(ends[0] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, length) || (ends[1] = accept(server, NULL, NULL)) < 0)
        exit(1);
    if (fork() == 0) {
        for (nap(onset); now() - began < LENGTH + 0.05 && write(ends[1], "x", 1) == 1;) nap(gap);
        _exit(0);
    }
    return close(ends[1]), ends[0];
}

static void write_through(double seconds) {
    static const char block[4096] = {1};
    char name[32];
    snprintf(name, sizeof name, "data-%d", gettid());
    const int file = open(name, O_WRONLY | O_CREAT | O_SYNC | O_TRUNC, 0600);
    for (const double end = now() + seconds; write(file, block, sizeof block) > 0 && now() < end;) {}
    close(file);
}

static void *in_lockstep(void *number) {
    for (int round = 0; last_round < 0 || round <= last_round; round++) {
        const int is_slow = (long)number == threads - 1 && strength(0) > 0;
        burn(5 * ROUND * (is_slow && is("straggler") ? severity : 1));
        if (is_slow && is("dozing-peer")) nap(5 * ROUND * severity);
        if (!number && now() - began > LENGTH) last_round = last_round < 0 ? round + 1 : last_round;
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

static void *produce(void *unused) {
    while (now() - began < LENGTH) {
        sem_wait(&room);
        if (strength(0) > 0) write_through(ROUND * severity);
        sem_post(&items);
    }
    for (long worker = 0; worker < threads; worker++) sem_post(&items);
    return unused;
}

static void *work(void *number) {
    const long worker = (long)number;
    const int source = is("pipe") || is("network") ? trickle(ROUND * threads * severity) : -1;
    const size_t mapped = 160 << 20;
    const volatile char *file = is("mapped") ? mmap(NULL, mapped, PROT_READ, MAP_SHARED, open("mapped", O_RDONLY), 0) : NULL;
    if (is("ramp")) nap(worker * 0.4);
    for (unsigned seed = worker; now() - began < LENGTH - (is("ramp") ? worker * 0.3 : 0);) {
        const double trouble = strength(worker) * severity;
        const int is_locked = trouble > 0 && (is("lock") || is("lock-sleep"));
        if (is("producer")) sem_wait(&items), sem_post(&room);
        if (is_locked) pthread_mutex_lock(&shared);
        burn(ROUND);
        if (is_locked && is("lock-sleep")) nap(ROUND * trouble);
        if (is_locked) pthread_mutex_unlock(&shared), burn(ROUND / 10 / trouble);
        for (int page = 0; file && page < 50; page++) (void)file[rand_r(&seed) % (mapped >> 12) << 12];
        if (trouble == 0) continue;
        if (is("sleep")) nap(ROUND * trouble * (threads > 2 ? threads / 2.0 : 1));
        if (is("disk")) write_through(ROUND * trouble * threads);
        if (source >= 0 && read(source, &(char){0}, 1) != 1) break;
        if (is("exit") && worker > 0) break;
        if (is("no-work") && worker > 0) sem_wait(&items);
        if (is("periodic")) burn(0.4), nap(0.4 * severity);
        if (is("leak") || (is("cache") && now() - began < onset + 1.5)) kept = memset(malloc(4096 * severity), 1, 4096 * severity);
        if (is("affinity")) {
            static volatile int chosen = -1;
            cpu_set_t one;
            CPU_ZERO(&one);
            CPU_SET(chosen = chosen < 0 ? sched_getcpu() : chosen, &one);
            sched_setaffinity(0, sizeof one, &one);
        }
    }
    for (long other = 0; other < threads; other++) sem_post(&items), sem_post(&room);
    return NULL;
}

int main(int count, char **arguments) {
    if (count < 5) return 2;
    behaviour = arguments[1], threads = atol(arguments[2]), onset = atof(arguments[3]), severity = atof(arguments[4]);
    shape = count > 5 ? arguments[5] : shape;
    printf("onset %f\n", seconds_on(CLOCK_REALTIME) + onset), fflush(stdout);
    began = now();
    pthread_barrier_init(&barrier, NULL, threads);
    sem_init(&items, 0, 0), sem_init(&room, 0, 8);
    pthread_t workers[64];
    const int has_barrier = is("straggler") || is("barrier") || is("dozing-peer");
    for (long worker = 0; worker < threads; worker++) workers[worker] = start("solver-%ld", worker, has_barrier ? in_lockstep : work);
    if (is("producer")) start("loader", 0, produce);
    for (long worker = 0; worker < threads; worker++) pthread_join(workers[worker], NULL);
}
