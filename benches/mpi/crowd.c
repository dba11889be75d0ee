/* A fence and a contended lock among any number of ranks, meant for more ranks than cores.
 *
 * Prints one "name value unit" line for each figure. A lost increment aborts the run.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

static const double SECONDS = 0.5;
enum { FENCES_AT_A_TIME = 20, INCREMENTS_AT_A_TIME = 16 };

static int rank, ranks;
static int64_t *own;
static MPI_Win window;

/* Rank 0 decides through the window when to stop, so that nothing but fences is timed. */
static void time_fences(void) {
    int64_t fences = 0, stop = 0;
    MPI_Win_fence(0, window);
    double start = MPI_Wtime();
    while (!stop) {
        if (rank == 0) own[1] = MPI_Wtime() - start > SECONDS;
        for (int i = 1; i < FENCES_AT_A_TIME; i++) MPI_Win_fence(0, window);
        MPI_Get(&stop, 1, MPI_INT64_T, 0, 1, 1, MPI_INT64_T, window);
        MPI_Win_fence(0, window);
        fences += FENCES_AT_A_TIME;
    }
    if (rank == 0) printf("fence %.0f ns\n", (MPI_Wtime() - start) / fences * 1e9);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
}

static void increment(void) {
    int64_t value;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Get(&value, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, window);
    MPI_Win_flush(0, window);
    value++;
    MPI_Put(&value, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, window);
    MPI_Win_unlock(0, window);
}

/* Every rank increments as often as it can. The time is the job's, over all increments. */
static void time_increments(void) {
    int64_t share = 0, total, least;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (; MPI_Wtime() - start < SECONDS; share += INCREMENTS_AT_A_TIME)
        for (int i = 0; i < INCREMENTS_AT_A_TIME; i++) increment();
    MPI_Reduce(&share, &total, 1, MPI_INT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
    double seconds = MPI_Wtime() - start;
    MPI_Reduce(&share, &least, 1, MPI_INT64_T, MPI_MIN, 0, MPI_COMM_WORLD);
    if (rank != 0) return;
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    if (own[0] != total) {
        fprintf(stderr, "crowd: increments were lost\n");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Win_unlock(0, window);
    printf("increment %.0f ns\n", seconds / total * 1e9);
    printf("least_share %.3f means\n", (double)least * ranks / total);
}

int main(int count, char **arguments) {
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Win_allocate(2 * sizeof *own, sizeof *own, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &window);
    own[0] = own[1] = 0;
    time_fences();
    time_increments();
    MPI_Win_free(&window);
    return MPI_Finalize();
}
