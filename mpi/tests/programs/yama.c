/* A preloaded stand-in for Yama, which not every kernel has: a process can be read only once it has
 * named a tracer, or if ALLOWS_ALL says that all had done so before. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* The ranks share a working directory, where each leaves a file. */
static int open_file_of(pid_t pid, int flags) {
    char name[32];
    snprintf(name, sizeof name, "traceable-%d", pid);
    return close(open(name, flags, 0600));
}

int prctl(int option, ...) {
    long words[4];
    va_list arguments;
    va_start(arguments, option);
    for (int i = 0; i < 4; i++) words[i] = va_arg(arguments, long);
    va_end(arguments);
    if (option == PR_SET_PTRACER && words[0] == getppid()) {
        puts("names a tracer");
        open_file_of(getpid(), O_CREAT);
    }
    return syscall(SYS_prctl, option, words[0], words[1], words[2], words[3]);
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *here, unsigned long here_count,
                         const struct iovec *there, unsigned long there_count,
                         unsigned long flags) {
    if (pid != getpid() && !getenv("ALLOWS_ALL") && open_file_of(pid, O_RDONLY))
        return errno = EPERM, -1;
    return syscall(SYS_process_vm_readv, pid, here, here_count, there, there_count, flags);
}
