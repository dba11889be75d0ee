/* The default handler must end the job here. */
#include "check.h"

CASE(a_put_past_the_end) {
    Window w = open_window(ALLOCATE, 64);
    MPI_Win_fence(0, w.win);
    if (rank == 0) MPI_Put(&rank, 1, MPI_INT, right, 64, 1, MPI_INT, w.win);
    MPI_Win_fence(0, w.win);
    close_window(&w);
}
