/* usage: endings late | attribute | unfinished | interrupted
 *
 * The ways in which a program ends. With -DLIBRARY this is the library that it links to. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef LIBRARY

void (*in_destructor)(void);

/* As that of a static object in C++. It runs after the preloaded library's. */
__attribute__((destructor)) static void destroy(void) {
    if (in_destructor) in_destructor();
}

#else

extern void (*in_destructor)(void);
int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);
extern void *__dso_handle;

enum { STATUS = 7 };

static MPI_Win lasting;
static int *cell, peer, rounds;

static void exchange(void) {
    static int private;
    MPI_Win fresh;
    rounds++;
    MPI_Win_create(&private, sizeof private, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &fresh);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, fresh);
    MPI_Accumulate(&rounds, 1, MPI_INT, peer, 0, 1, MPI_INT, MPI_REPLACE, fresh);
    MPI_Win_unlock(peer, fresh);
    MPI_Win_free(&fresh);
    MPI_Win_fence(0, lasting);
    MPI_Put(&rounds, 1, MPI_INT, peer, 0, 1, MPI_INT, lasting);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, lasting);
    if (*cell != rounds || private != rounds) _exit(1);
}

static void in_thread_destructor(void *unused) { (void)unused, exchange(); }

static void finish(void) {
    exchange();
    MPI_Win_free(&lasting);
    MPI_Finalize();
    if (rounds == 4) puts("all right");
}

static int in_callback(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)value, (void)state;
    exchange();
    puts("all right");
    return MPI_Win_free(&lasting);
}

static void leave(int signal) { (void)signal, exit(STATUS); }

int main(int argc, char **argv) {
    int key, status;
    if (argc < 2) return 1;
    if (!strcmp(argv[1], "late")) atexit(exchange);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &peer);
    peer = 1 - peer;
    MPI_Win_allocate(sizeof *cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &cell, &lasting);
    if (!strcmp(argv[1], "late")) {
        atexit(exchange);
        __cxa_thread_atexit_impl(in_thread_destructor, NULL, &__dso_handle);
        in_destructor = finish;
        return 0;
    }
    if (!strcmp(argv[1], "attribute")) {
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, in_callback, &key, NULL);
        MPI_Comm_set_attr(MPI_COMM_WORLD, key, NULL);
        return MPI_Finalize();
    }
    if (!strcmp(argv[1], "unfinished")) {
        if (!fork()) exit(0);
        wait(&status);
        exchange();
        return status ? 1 : STATUS;
    }
    /* The operand is read under the element lock, or the link's. */
    signal(SIGSEGV, leave);
    MPI_Win_lock_all(0, lasting);
    if (peer == 0) pause();
    MPI_Accumulate((void *)8, 1, MPI_INT, peer, 0, 1, MPI_INT, MPI_SUM, lasting);
    return 1;
}

#endif
