/* Preloaded into dropoff, this denies what Yama's default setting denies for a process that it did
 * not launch, on kernels that have no Yama. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
    va_end(rest);
    const char *name = strrchr(path, '/');
    if (name && !strncmp(path, "/proc/", 6) && (!strcmp(name, "/syscall") || !strcmp(name, "/mem"))) return errno = EACCES, -1;
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}
