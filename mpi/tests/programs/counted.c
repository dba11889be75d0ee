/* Repeats each fast path on this rank's own memory, for callgrind to count. Each function whose
 * name begins with `counted_` is one turn. */
#include <mpi.h>
#include <stdint.h>

enum { TURNS = 2000 };

static MPI_Win win, others[2];
static MPI_Group self;
static int64_t word = 1, other, earlier;
static double real = 1;

static void put(void) { MPI_Put(&word, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, win); }

void counted_put(void) { put(); }

void counted_flush(void) { MPI_Win_flush(0, win); }

void counted_flush_local(void) { MPI_Win_flush_local(0, win); }

void counted_flush_all(void) { MPI_Win_flush_all(win); }

void counted_get(void) { MPI_Get(&earlier, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, win); }

void counted_fetch_add(void) { MPI_Fetch_and_op(&word, &earlier, MPI_INT64_T, 0, 0, MPI_SUM, win); }

void counted_compare_swap(void) {
    MPI_Compare_and_swap(&word, &other, &earlier, MPI_INT64_T, 0, 0, win);
}

void counted_accumulate(void) {
    MPI_Accumulate(&real, 1, MPI_DOUBLE, 0, 1, 1, MPI_DOUBLE, MPI_SUM, win);
}

/* Each with another window and datatype than the last. */
void counted_three_puts(void) {
    put();
    MPI_Put(&real, 1, MPI_DOUBLE, 0, 0, 1, MPI_DOUBLE, others[0]);
    MPI_Put(&word, 8, MPI_BYTE, 0, 0, 8, MPI_BYTE, others[1]);
}

void counted_put_block(void) { MPI_Put(&word, 4, MPI_BYTE, 0, 0, 4, MPI_BYTE, win); }

void counted_swap(void) { MPI_Fetch_and_op(&word, &earlier, MPI_INT64_T, 0, 0, MPI_REPLACE, win); }

void counted_accumulate_max(void) {
    MPI_Accumulate(&real, 1, MPI_DOUBLE, 0, 1, 1, MPI_DOUBLE, MPI_MAX, win);
}

void counted_lock_epoch(void) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    put();
    MPI_Win_unlock(0, win);
}

void counted_fence_epoch(void) {
    put();
    MPI_Win_fence(0, win);
}

void counted_start_epoch(void) {
    MPI_Win_post(self, 0, win);
    MPI_Win_start(self, 0, win);
    put();
    MPI_Win_complete(win);
    MPI_Win_wait(win);
}

static void repeat(void (*volatile turn)(void)) {
    for (int i = 0; i < TURNS; i++) turn();
}

int main(int argc, char **argv) {
    void *memory;
    MPI_Init(&argc, &argv);
    MPI_Comm_group(MPI_COMM_SELF, &self);
    MPI_Win_allocate(16, 8, MPI_INFO_NULL, MPI_COMM_SELF, &memory, &win);
    MPI_Win_lock_all(0, win);
    for (int i = 0; i < 2; i++) {
        MPI_Win_allocate(16, 8, MPI_INFO_NULL, MPI_COMM_SELF, &memory, &others[i]);
        MPI_Win_lock_all(0, others[i]);
    }
    /* The first use of a datatype translates it. */
    MPI_Put(&real, 1, MPI_DOUBLE, 0, 1, 1, MPI_DOUBLE, win);
    MPI_Put(&word, 1, MPI_BYTE, 0, 0, 1, MPI_BYTE, win);
    put();
    repeat(counted_put);
    repeat(counted_flush);
    repeat(counted_flush_local);
    repeat(counted_flush_all);
    repeat(counted_get);
    repeat(counted_fetch_add);
    repeat(counted_compare_swap);
    repeat(counted_accumulate);
    repeat(counted_three_puts);
    repeat(counted_put_block);
    repeat(counted_swap);
    repeat(counted_accumulate_max);
    for (int i = 0; i < 2; i++) {
        MPI_Win_unlock_all(others[i]);
        MPI_Win_free(&others[i]);
    }
    MPI_Win_unlock_all(win);
    repeat(counted_lock_epoch);
    repeat(counted_start_epoch);
    MPI_Win_fence(0, win);
    repeat(counted_fence_epoch);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    MPI_Win_free(&win);
    MPI_Group_free(&self);
    return MPI_Finalize();
}
