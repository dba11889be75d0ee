/* Cases that need four ranks. */
#include "check.h"

#include <unistd.h>

FLAVOURED(a_signal_passes_while_the_others_free_the_window) {
    CHECK(ranks >= 4);
    Window w = open_window(flavour, 64);
    MPI_Group peer = group_of(rank == 1 ? 3 : 1);
    if (rank == 1) {
        /* Lets the others get ahead. */
        usleep(10000);
        MPI_Win_start(peer, 0, w.win);
        MPI_Put(&rank, 1, MPI_INT, 3, at(&w, 3, 0), 1, MPI_INT, w.win);
        MPI_Win_complete(w.win);
    } else if (rank == 3) {
        MPI_Win_post(peer, 0, w.win);
        MPI_Win_wait(w.win);
        EQUAL(w.ints[0], 1);
    }
    MPI_Group_free(&peer);
    close_window(&w);
}

/* With two ranks a node, the writer is remote and the reader is the sleeper's neighbour. */
FLAVOURED(farside_shows_a_flushed_put_to_a_third_rank_while_the_target_sleeps) {
    enum { SLEEPER, READER, WRITER, N = 1000 };
    CHECK(ranks >= 4);
    Window w = open_window(flavour, 64);
    MPI_Aint value_at = at_int(&w, SLEEPER, 0), alarm_at = at_int(&w, SLEEPER, 1);
    MPI_Win_lock_all(0, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == WRITER) {
        for (int i = 1; i <= N; i++) {
            MPI_Put(&i, 1, MPI_INT, SLEEPER, value_at, 1, MPI_INT, w.win);
            MPI_Win_flush(SLEEPER, w.win);
        }
        MPI_Send(NULL, 0, MPI_INT, READER, 0, MPI_COMM_WORLD);
    } else if (rank == READER) {
        int value;
        MPI_Recv(NULL, 0, MPI_INT, WRITER, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Get(&value, 1, MPI_INT, SLEEPER, value_at, 1, MPI_INT, w.win);
        MPI_Win_flush(SLEEPER, w.win);
        EQUAL(value, N);
        MPI_Put(&value, 1, MPI_INT, SLEEPER, alarm_at, 1, MPI_INT, w.win);
        MPI_Win_flush(SLEEPER, w.win);
    }
    while (rank == SLEEPER && !((volatile int *)w.ints)[1]) usleep(1000);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}
