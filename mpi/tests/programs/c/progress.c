/* Each of these hangs unless Farside and the host keep each other going. */
#include "check.h"

FLAVOURED(locks_while_the_target_is_in_a_barrier) {
    Window w = open_window(flavour, 64);
    if (rank == 1) {
        MPI_Win_lock_all(0, w.win);
        MPI_Win_unlock_all(w.win);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        MPI_Put(&rank, 1, MPI_INT, 0, at(&w, 0, 0), 1, MPI_INT, w.win);
        MPI_Win_unlock(0, w.win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    close_window(&w);
}

/* Rank 0 makes no call until it sees the second addition, which follows the first one's flush. */
FLAVOURED(farside_serves_a_target_that_computes) {
    Window w = open_window(flavour, 64);
    MPI_Win_lock_all(0, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    while (rank == 0 && *(volatile int *)w.ints != 2) {}
    for (int i = 0; rank == 1 && i < 2; i++) {
        int one = 1, old;
        MPI_Fetch_and_op(&one, &old, MPI_INT, 0, at(&w, 0, 0), MPI_SUM, w.win);
        MPI_Win_flush(0, w.win);
        EQUAL(old, i);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

FLAVOURED(a_target_spins_on_sync) {
    Window w = open_window(flavour, 64);
    int one = 1;
    MPI_Win_lock_all(0, w.win);
    MPI_Accumulate(&one, 1, MPI_INT, right, at(&w, right, 0), 1, MPI_INT, MPI_SUM, w.win);
    MPI_Win_flush(right, w.win);
    while (!*(volatile int *)w.ints) MPI_Win_sync(w.win);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

enum { FENCE, WAIT, CREATION, FREE, WAITS };

/* Rank 1 joins only after a message that the host cannot finish without its sender's help. */
CASE(a_large_send_goes_on_inside_every_wait) {
    enum { N = 1 << 20 };
    int *data = calloc(2 * N, sizeof(int));
    MPI_Datatype gapped;
    MPI_Type_vector(N / 64, 64, 128, MPI_INT, &gapped);
    MPI_Type_commit(&gapped);
    MPI_Group origin = group_of(left), target = group_of(right);
    for (int wait = 0; wait < WAITS; wait++) {
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Win win, second;
        void *base;
        MPI_Win_allocate(64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
        data[0] = rank == 0 ? wait + 1 : 0;
        if (rank == 0) MPI_Isend(data, 1, gapped, 1, 0, MPI_COMM_WORLD, &request);
        if (rank == 1) MPI_Recv(data, N, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (wait == FENCE) MPI_Win_fence(0, win);
        if (wait == WAIT) {
            MPI_Win_post(origin, 0, win);
            MPI_Win_start(target, 0, win);
            MPI_Put(&rank, 1, MPI_INT, right, 0, 1, MPI_INT, win);
            MPI_Win_complete(win);
            MPI_Win_wait(win);
        }
        if (wait == CREATION) {
            MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &second);
            MPI_Win_free(&second);
        }
        MPI_Win_free(&win);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (rank == 1) EQUAL(data[0], wait + 1);
    }
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
    MPI_Type_free(&gapped);
    free(data);
}

CASE(a_synchronous_send_is_matched_while_its_receiver_waits_for_a_lock) {
    Window w = open_window(ALLOCATE, 64);
    MPI_Request request;
    int received = -1;
    if (rank == 0) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Ssend(&rank, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        MPI_Win_unlock(0, w.win);
    } else if (rank == 1) {
        MPI_Irecv(&received, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        MPI_Win_unlock(0, w.win);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        EQUAL(received, 0);
    }
    close_window(&w);
}
