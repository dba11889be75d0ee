/* The least use of farside_mpi.h, which says whether Farside was there. */
#include <farside_mpi.h>

int main(void) {
    MPI_Win win;
    MPI_Count value = 0;
    int *memory, rank, seven = 7;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("has notify: %d\n", farside_mpi_has_notify());
    fflush(stdout);
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    if (MPIX_Win_set_num_notify(win, MPI_INFO_NULL, 1) == MPI_ERR_UNSUPPORTED_OPERATION) {
        puts("unsupported");
    } else {
        MPI_Win_lock_all(0, win);
        MPIX_Put_notify(&seven, 1, MPI_INT, rank, 0, 1, MPI_INT, 0, win);
        while (value == 0) MPIX_Win_get_notify_value(win, 0, &value);
        if (*memory == seven) puts("all right");
        MPI_Win_unlock_all(win);
    }
    MPI_Win_free(&win);
    return MPI_Finalize();
}
