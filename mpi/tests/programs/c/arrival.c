/* What was issued arrives whatever its origin does next, and is not overtaken. */
#include "check.h"

#include <sched.h>

/* More than a frame holds. */
enum { WORDS = 2100, LAST = WORDS - 1, BURST = 200 };

typedef enum { FLUSH_LOCAL, FLUSH_LOCAL_ALL, REQUEST, NOTHING } Completion;

/* Each ends on the last word. Values stay small: as doubles they then add up as integers do. */
typedef enum { SHORT_PUT, LONG_PUT, STRIDED_PUT, SUM, MAXIMUM, SUM_OF_DOUBLES, WRITES } Write;

/* What the last word holds after a write of one more than it held. */
static int64_t after(Write write, int64_t word) {
    return write == SUM || write == SUM_OF_DOUBLES ? 2 * word + 1 : word + 1;
}

static void write_to(const Window *w, int target, Write write, Completion completion,
                     int64_t value) {
    static int64_t values[WORDS];
    int count = write == LONG_PUT ? WORDS : write == STRIDED_PUT ? 2 : 1;
    for (int i = 0; i < count; i++) values[i] = value;
    MPI_Datatype type = write == SUM_OF_DOUBLES ? MPI_DOUBLE : MPI_INT64_T, blocks;
    int stride = write == STRIDED_PUT ? 2 : 1;
    MPI_Type_vector(count, 1, stride, type, &blocks);
    MPI_Type_commit(&blocks);
    MPI_Aint place = at(w, target, 8 * (LAST - (count - 1) * stride));
    MPI_Op op = write == MAXIMUM ? MPI_MAX : MPI_SUM;
    MPI_Request request = MPI_REQUEST_NULL;
    if (write < SUM && completion == REQUEST)
        MPI_Rput(values, count, type, target, place, 1, blocks, w->win, &request);
    else if (write < SUM)
        MPI_Put(values, count, type, target, place, 1, blocks, w->win);
    else if (completion == REQUEST)
        MPI_Raccumulate(values, 1, type, target, place, 1, type, op, w->win, &request);
    else
        MPI_Accumulate(values, 1, type, target, place, 1, type, op, w->win);
    MPI_Type_free(&blocks);
    if (completion == FLUSH_LOCAL) MPI_Win_flush_local(target, w->win);
    if (completion == FLUSH_LOCAL_ALL) MPI_Win_flush_local_all(w->win);
    if (completion == REQUEST) MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void await_word(const Window *w, int word, int64_t value) {
    while (((volatile int64_t *)w->base)[word] != value) sched_yield();
}

typedef enum { COMPUTING, IN_RECV, IN_BARRIER, PLACES } Away;

/* Keeps rank 0 away from the window until rank 1's last word holds `value`. */
static void stay_away(const Window *w, Away away, int64_t value) {
    if (rank == 1) await_word(w, LAST, value);
    if (away == IN_BARRIER) MPI_Barrier(MPI_COMM_WORLD);
    if (away == IN_RECV && rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    if (away == IN_RECV && rank == 0)
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (away == COMPUTING && rank == 1)
        MPI_Put(&value, 1, MPI_INT64_T, 0, at(w, 0, 0), 1, MPI_INT64_T, w->win);
    if (away == COMPUTING && rank == 0) await_word(w, 0, value);
    MPI_Win_flush_all(w->win);
}

FLAVOURED(writes_leave_while_their_origin_is_away) {
    Window w = open_window(flavour, 8 * WORDS);
    int64_t word = 0;
    int step = flavour;
    MPI_Win_lock_all(0, w.win);
    for (Write write = 0; write < WRITES; write++) {
        for (Completion completion = 0; completion <= NOTHING; completion++) {
            Away away = step++ % PLACES;
            context("write %d, completion %d, away %d", write, completion, away);
            if (rank == 0) write_to(&w, 1, write, completion, word + 1);
            word = after(write, word);
            stay_away(&w, away, word);
        }
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

FLAVOURED(fetches_and_bursts_leave_while_their_origin_is_away) {
    Window w = open_window(flavour, 8 * WORDS);
    MPI_Aint place = at(&w, 1, 8 * LAST);
    int64_t word = 0, one = 1;
    MPI_Win_lock_all(0, w.win);
    for (Away away = 0; away < PLACES; away++) {
        int64_t earlier = -1;
        if (rank == 0) MPI_Fetch_and_op(&one, &earlier, MPI_INT64_T, 1, place, MPI_SUM, w.win);
        stay_away(&w, away, ++word);
        if (rank == 0) EQUAL(earlier, word - 1);
        for (int i = 0; rank == 0 && i < BURST; i++)
            write_to(&w, 1, SUM_OF_DOUBLES, FLUSH_LOCAL, 1);
        stay_away(&w, away, word += BURST);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* The last word, by a get of so many, or with none by an atomic of another type. */
static int64_t read_from(const Window *w, int target, int words) {
    static int64_t fetched[WORDS];
    if (words == 0)
        MPI_Fetch_and_op(NULL, &fetched[LAST], MPI_DOUBLE, target, at(w, target, 8 * LAST),
                         MPI_NO_OP, w->win);
    else
        MPI_Get(&fetched[WORDS - words], words, MPI_INT64_T, target,
                at(w, target, 8 * (WORDS - words)), words, MPI_INT64_T, w->win);
    MPI_Win_flush(target, w->win);
    return fetched[LAST];
}

FLAVOURED(nothing_overtakes_a_write_that_is_locally_complete) {
    Window w = open_window(flavour, 8 * WORDS);
    const int reads[] = {0, 1, WORDS};
    MPI_Win_lock_all(0, w.win);
    for (Write first = 0; first < WRITES; first++) {
        for (int second = 0; second < WRITES + LENGTH(reads); second++) {
            Completion completion = (first + second + flavour) % NOTHING;
            context("write %d, completion %d, then %d", first, completion, second);
            /* Starts low, since each sum doubles the word. */
            int64_t word = 100 * first + second;
            write_to(&w, right, SHORT_PUT, NOTHING, word);
            MPI_Win_flush(right, w.win);
            write_to(&w, right, first, completion, word + 1);
            word = after(first, word);
            if (second < WRITES) {
                write_to(&w, right, second, NOTHING, word + 1);
                word = after(second, word);
                MPI_Win_flush(right, w.win);
            }
            EQUAL(read_from(&w, right, second < WRITES ? 1 : reads[second - WRITES]), word);
        }
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}
