/* Many atomics on one word: an origin may combine them, and none may starve. */
#include "check.h"

#include <sched.h>

enum { BURST = 16 };

/* The first burst only adds. The second also takes an exclusive or, a swap and a maximum. */
FLAVOURED(each_fetches_what_the_one_before_has_left) {
    Window w = open_window(flavour, 8);
    const MPI_Op ops[] = {MPI_SUM, MPI_BXOR, MPI_REPLACE, MPI_MAX};
    int64_t word = 0, operands[BURST], fetched[BURST];
    MPI_Win_lock_all(0, w.win);
    for (int kinds = 1; kinds <= LENGTH(ops); kinds += LENGTH(ops) - 1) {
        for (int i = 0; i < BURST; i++) {
            operands[i] = 1 + i * 37 % 11;
            MPI_Fetch_and_op(&operands[i], &fetched[i], MPI_INT64_T, right, at(&w, right, 0),
                             ops[i % kinds], w.win);
        }
        MPI_Win_flush(right, w.win);
        for (int i = 0; i < BURST; i++) {
            context("operation %d of %d kinds", i, kinds);
            EQUAL(fetched[i], word);
            int64_t by = operands[i], results[] = {word + by, word ^ by, by, word > by ? word : by};
            word = results[i % kinds];
        }
    }
    settle(&w);
    EQUAL(*(int64_t *)w.base, word);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

static int64_t update(const Window *w, int word, MPI_Op op, int64_t operand) {
    int64_t earlier;
    MPI_Fetch_and_op(&operand, &earlier, MPI_INT64_T, 1, at(w, 1, 8 * word), op, w->win);
    MPI_Win_flush(1, w->win);
    return earlier;
}

/* Rank 0 flips a bit of the sum and takes its value away. The others add until it is done. */
FLAVOURED(swaps_finish_while_others_add) {
    enum { SUM, IS_DONE };
    const int64_t bit = INT64_C(1) << 62;
    Window w = open_window(flavour, 16);
    int64_t balance = 0, left_over;
    MPI_Win_lock_all(0, w.win);
    while (rank == 0 && update(&w, SUM, MPI_NO_OP, 0) == 0) sched_yield();
    for (int i = 0; rank == 0 && i < 5; i++) {
        EQUAL(update(&w, SUM, MPI_BXOR, bit) & bit, 0);
        balance -= update(&w, SUM, MPI_REPLACE, 0) ^ bit;
    }
    if (rank == 0) update(&w, IS_DONE, MPI_SUM, 1);
    for (; !update(&w, IS_DONE, MPI_NO_OP, 0); balance++) {
        update(&w, SUM, MPI_SUM, 1);
        sched_yield();
    }
    MPI_Allreduce(&balance, &left_over, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    EQUAL(update(&w, SUM, MPI_NO_OP, 0), left_over);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}
