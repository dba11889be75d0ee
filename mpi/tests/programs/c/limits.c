/* Going beyond what the queues and tables hold. */
#include "check.h"

#include <stdio.h>
#include <unistd.h>

static long resident_bytes(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    EQUAL(fscanf(file, "%*d %ld", &pages), 1);
    fclose(file);
    return pages * sysconf(_SC_PAGESIZE);
}

FLAVOURED(a_flood_of_small_puts_takes_bounded_memory) {
    enum { PUTS = 100 * 1024 };
    Window w = open_window(flavour, rank == 0 ? ranks * PUTS * sizeof(int) : 64);
    int *values = malloc(PUTS * sizeof(int));
    for (int i = 0; i < PUTS; i++) values[i] = i + 1;
    long growth = 0;
    MPI_Win_fence(0, w.win);
    /* The short round touches the queues, so that the long one shows only what piles up. */
    for (int count = PUTS / 10; count <= PUTS; count *= 10) {
        long before = resident_bytes();
        for (int i = 0; i < count; i++)
            MPI_Put(&values[i], 1, MPI_INT, 0, at_int(&w, 0, i * ranks + rank), 1, MPI_INT, w.win);
        growth = resident_bytes() - before;
        MPI_Win_fence(0, w.win);
    }
    context("grew by %ld bytes", growth);
    CHECK(growth < 64 * PUTS);
    for (int i = 0; rank == 0 && i < ranks * PUTS; i++) EQUAL(w.ints[i], i / ranks + 1);
    free(values);
    close_window(&w);
}

CASE(windows_until_one_fails) {
    enum { MOST = 100000 };
    MPI_Win *windows = malloc(MOST * sizeof(MPI_Win));
    int *cells = calloc(MOST, sizeof(int)), made = 0, fewest;
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    while (MPI_Win_create(&cells[made], sizeof(int), 1, MPI_INFO_NULL, comm, &windows[made]) ==
           MPI_SUCCESS)
        CHECK(++made < MOST);
    MPI_Allreduce(&made, &fewest, 1, MPI_INT, MPI_MIN, comm);
    EQUAL(made, fewest);
    CHECK(made > 500);

    for (int i = 0; i < made; i += 100) {
        MPI_Win_fence(0, windows[i]);
        MPI_Put(&i, 1, MPI_INT, right, 0, 1, MPI_INT, windows[i]);
        MPI_Win_fence(0, windows[i]);
        EQUAL(cells[i], i);
    }
    for (int i = 0; i < made; i++) MPI_Win_free(&windows[i]);
    MPI_Comm_free(&comm);

    /* What they held is free for other communicators too. */
    for (int together = 0; together < 2; together++) {
        MPI_Comm_split(MPI_COMM_WORLD, together ? 0 : rank, -rank, &comm);
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, windows);
        MPI_Win_free(windows);
        MPI_Comm_free(&comm);
    }
    free(windows);
    free(cells);
}
