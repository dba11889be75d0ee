/* The functions that MPI 4 added, whose counts are 64 bits wide. */
#include "check.h"

#if MPI_VERSION >= 4

static void use(MPI_Win win, int target) {
    int values[2] = {3, 4}, got[4][2];
    MPI_Request requests[4];
    MPI_Win_lock_all(0, win);
    MPI_Put_c(values, 2, MPI_INT, target, 0, 2, MPI_INT, win);
    MPI_Rput_c(values, 2, MPI_INT, target, 2, 2, MPI_INT, win, &requests[0]);
    MPI_Win_flush(target, win);
    MPI_Accumulate_c(values, 2, MPI_INT, target, 0, 2, MPI_INT, MPI_SUM, win);
    MPI_Raccumulate_c(values, 2, MPI_INT, target, 2, 2, MPI_INT, MPI_SUM, win, &requests[1]);
    MPI_Get_accumulate_c(values, 2, MPI_INT, got[0], 2, MPI_INT, target, 0, 2, MPI_INT, MPI_SUM,
                         win);
    MPI_Rget_accumulate_c(values, 2, MPI_INT, got[1], 2, MPI_INT, target, 2, 2, MPI_INT, MPI_SUM,
                          win, &requests[2]);
    MPI_Win_flush(target, win);
    MPI_Get_c(got[2], 2, MPI_INT, target, 0, 2, MPI_INT, win);
    MPI_Rget_c(got[3], 2, MPI_INT, target, 2, 2, MPI_INT, win, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    MPI_Win_unlock_all(win);
    for (int i = 0; i < 8; i++) EQUAL(got[i / 2][i % 2], (i < 4 ? 2 : 3) * values[i % 2]);
}

CASE(created) {
    int memory[8];
    MPI_Win win;
    MPI_Win_create_c(memory, sizeof memory, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    use(win, right);
    MPI_Win_free(&win);
}

CASE(allocated) {
    int *base;
    MPI_Win win;
    MPI_Win_allocate_c(64, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    use(win, right);
    MPI_Win_free(&win);
}

CASE(shared) {
    MPI_Comm node = node_comm();
    MPI_Aint size = -1, unit = -1;
    int *base, *queried, me;
    MPI_Win win;
    MPI_Comm_rank(node, &me);
    MPI_Win_allocate_shared_c(64, sizeof(int), MPI_INFO_NULL, node, &base, &win);
    MPI_Win_shared_query_c(win, me, &size, &unit, &queried);
    EQUAL(size, 64);
    EQUAL(unit, sizeof(int));
    CHECK(queried == base);
    use(win, me);
    MPI_Win_free(&win);
    MPI_Comm_free(&node);
}

/* Cut to 32 bits, this count would be 1 and fit. */
CASE(misuse_with_a_count_beyond_32_bits) {
    Window w = open_window(ALLOCATE, 64);
    MPI_Count count = (1LL << 32) + 1;
    char byte = 1;
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, w.win);
    FAILS(MPI_Put_c(&byte, count, MPI_CHAR, right, 0, count, MPI_CHAR, w.win), MPI_ERR_RMA_RANGE);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

#endif
