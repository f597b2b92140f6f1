/* waits SECONDS: a thread in each kind of wait, named after how it waits. */
#include "common.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/wait.h>

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;
static int seconds;

static int empty_pipe(void) {
    int ends[2];
    return pipe(ends) ? -1 : ends[0];
}

static int listener(struct sockaddr_in *address) {
    const int server = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t length = sizeof *address;
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    return bind(server, (void *)address, length) || listen(server, 1) || getsockname(server, (void *)address, &length) ? -1 : server;
}

static int silent_connection(void) {
    struct sockaddr_in address;
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    return listener(&address) < 0 || connect(client, (void *)&address, sizeof address) ? -1 : client;
}

static long reading(int descriptor) { return read(descriptor, &(char){0}, 1); }
static long polling(int descriptor, short events) { return poll(&(struct pollfd){descriptor, events, 0}, 1, -1); }

static long selecting(int descriptor) {
    fd_set set;
    FD_ZERO(&set);
    FD_SET(descriptor, &set);
    return select(descriptor + 1, &set, NULL, NULL, NULL);
}

static long epolling(int descriptor) {
    const int set = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    return epoll_ctl(set, EPOLL_CTL_ADD, descriptor, &event) || epoll_wait(set, &event, 1, -1);
}

static long timed_condition(void) {
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    return pthread_mutex_lock(&own) || pthread_cond_timedwait(&never, &own, &(struct timespec){time(NULL) + 600, 0});
}

static long local_socket(void) {
    int ends[2];
    return socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || reading(ends[0]);
}

static long child(void) {
    const pid_t pid = fork();
    if (pid == 0) sleep(seconds), _exit(0);
    return waitpid(pid, NULL, 0) < 0 || pause();
}

#define WAITS(W)                                                                                                            \
    W(mutex, pthread_mutex_lock(&held)) W(nanosleep, sleep(600)) W(timed_condition, timed_condition()) W(empty_poll, poll(NULL, 0, 600000)) \
    W(pipe_read, reading(empty_pipe())) W(pipe_poll, polling(empty_pipe(), POLLIN)) W(pipe_select, selecting(empty_pipe())) \
    W(local_socket, local_socket()) W(accept, accept(listener(&(struct sockaddr_in){0}), NULL, NULL))                       \
    W(tcp_read, reading(silent_connection())) W(tcp_poll, polling(silent_connection(), POLLIN))                             \
    W(tcp_select, selecting(silent_connection())) W(tcp_epoll, epolling(silent_connection())) W(waitpid, child())           \
    W(device_poll, polling(open("/dev/null", O_RDONLY), 0))
#define DEFINE(name, wait) static void *in_##name(void *unused) { return (void)(wait), unused; }
#define START(name, wait) if (count == 2 || !strcmp(arguments[2], #name)) start(#name, 0, in_##name);
WAITS(DEFINE)

int main(int count, char **arguments) {
    if (count < 2) return 2;
    seconds = atoi(arguments[1]);
    closefrom(3);
    pthread_mutex_lock(&held);
    WAITS(START)
    sleep(seconds);
}
