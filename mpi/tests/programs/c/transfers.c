/* Puts and gets of predefined types. */
#include "check.h"

static unsigned char pattern(int owner, int size, int index) {
    return (owner + size + index) % 251 + 1;
}

FLAVOURED(odd_sizes_at_an_odd_offset) {
    enum { MOST = 300007 };
    const int sizes[] = {1, 7, 64, 65, 4097, MOST};
    Window w = open_window(flavour, MOST + 2);
    unsigned char *sent = malloc(MOST), *fetched = malloc(MOST);
    MPI_Win_fence(0, w.win);
    for (int s = 0; s < LENGTH(sizes); s++) {
        int size = sizes[s];
        context("%d bytes", size);
        for (int i = 0; i < size; i++) sent[i] = pattern(rank, size, i);
        MPI_Put(sent, size, MPI_BYTE, right, at(&w, right, 1), size, MPI_BYTE, w.win);
        MPI_Win_fence(0, w.win);
        for (int i = 0; i < size; i++) EQUAL(w.bytes[1 + i], pattern(left, size, i));
        EQUAL(w.bytes[0] | w.bytes[size + 1], 0);
        MPI_Get(fetched, size, MPI_BYTE, right, at(&w, right, 1), size, MPI_BYTE, w.win);
        MPI_Win_fence(0, w.win);
        CHECK(!memcmp(fetched, sent, size));
    }
    free(sent);
    free(fetched);
    close_window(&w);
}

CASE(a_displacement_counts_the_targets_units) {
    int memory[64] = {0}, mine = rank + 1;
    MPI_Win win;
    MPI_Win_create(memory, sizeof memory, (rank + 1) * sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD,
                   &win);
    MPI_Win_fence(0, win);
    MPI_Put(&mine, 1, MPI_INT, right, 3, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < 64; i++) EQUAL(memory[i], i == 3 * (rank + 1) ? left + 1 : 0);
    MPI_Win_free(&win);
}

FLAVOURED(to_oneself) {
    Window w = open_window(flavour, 64);
    int five = 5, old = 0;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, w.win);
    MPI_Put(&five, 1, MPI_INT, rank, at_int(&w, rank, 1), 1, MPI_INT, w.win);
    MPI_Win_flush(rank, w.win);
    MPI_Fetch_and_op(&five, &old, MPI_INT, rank, at_int(&w, rank, 1), MPI_SUM, w.win);
    MPI_Win_unlock(rank, w.win);
    EQUAL(old, 5);
    EQUAL(w.ints[1], 10);
    close_window(&w);
}

FLAVOURED(nothing_moves_with_a_count_of_zero) {
    Window w = open_window(flavour, 64);
    MPI_Aint there = at(&w, right, 0);
    MPI_Request request;
    MPI_Win_lock_all(0, w.win);
    MPI_Put(NULL, 0, MPI_INT, right, there, 0, MPI_INT, w.win);
    MPI_Get(NULL, 0, MPI_INT, right, there, 0, MPI_INT, w.win);
    MPI_Accumulate(NULL, 0, MPI_INT, right, there, 0, MPI_INT, MPI_SUM, w.win);
    MPI_Get_accumulate(NULL, 0, MPI_INT, NULL, 0, MPI_INT, right, there, 0, MPI_INT, MPI_SUM,
                       w.win);
    MPI_Rget(NULL, 0, MPI_INT, right, there, 0, MPI_INT, w.win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    settle(&w);
    EQUAL(w.ints[0], 0);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

CASE(nothing_moves_to_proc_null) {
    Window w = open_window(ALLOCATE, 64);
    const int none = MPI_PROC_NULL;
    int one = 1, result = 7;
    MPI_Request requests[4];
    MPI_Win_lock_all(0, w.win);
    MPI_Put(&one, 1, MPI_INT, none, 0, 1, MPI_INT, w.win);
    MPI_Get(&result, 1, MPI_INT, none, 0, 1, MPI_INT, w.win);
    MPI_Accumulate(&one, 1, MPI_INT, none, 0, 1, MPI_INT, MPI_SUM, w.win);
    MPI_Get_accumulate(&one, 1, MPI_INT, &result, 1, MPI_INT, none, 0, 1, MPI_INT, MPI_SUM, w.win);
    MPI_Fetch_and_op(&one, &result, MPI_INT, none, 0, MPI_SUM, w.win);
    MPI_Compare_and_swap(&one, &one, &result, MPI_INT, none, 0, w.win);
    MPI_Rput(&one, 1, MPI_INT, none, 0, 1, MPI_INT, w.win, &requests[0]);
    MPI_Rget(&result, 1, MPI_INT, none, 0, 1, MPI_INT, w.win, &requests[1]);
    MPI_Raccumulate(&one, 1, MPI_INT, none, 0, 1, MPI_INT, MPI_SUM, w.win, &requests[2]);
    MPI_Rget_accumulate(&one, 1, MPI_INT, &result, 1, MPI_INT, none, 0, 1, MPI_INT, MPI_SUM, w.win,
                        &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    settle(&w);
    EQUAL(result, 7);
    EQUAL(w.ints[0], 0);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}
