/* Each mistake gives its error class and changes nothing. */
#include "check.h"

enum { INTS = 16 };

static const int ones[2] = {1, 1};

static Window open_forgiving(Flavour flavour) {
    Window w = open_window(flavour, INTS * sizeof(int));
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    return w;
}

static int put(const Window *w, int target, int index) {
    return MPI_Put(ones, 1, MPI_INT, target, at_int(w, right, index), 1, MPI_INT, w->win);
}

/* The window must still be zero, and work. */
static void close_unchanged(Window *w) {
    MPI_Barrier(MPI_COMM_WORLD);
    EQUAL(MPI_Win_fence(0, w->win), MPI_SUCCESS);
    EQUAL(put(w, right, 3), MPI_SUCCESS);
    EQUAL(MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win), MPI_SUCCESS);
    for (int i = 0; i < INTS; i++) EQUAL(w->ints[i], i == 3);
    close_window(w);
}

FLAVOURED(out_of_range) {
    Window w = open_forgiving(flavour);
    MPI_Aint last = at_int(&w, right, INTS - 1), end = at_int(&w, right, INTS);
    MPI_Datatype backwards;
    MPI_Request request;
    int result[2] = {7, 7};
    MPI_Type_vector(2, 1, -1, MPI_INT, &backwards);
    MPI_Type_commit(&backwards);
    MPI_Win_lock_all(0, w.win);
    FAILS(put(&w, right, INTS), MPI_ERR_RMA_RANGE);
    FAILS(MPI_Put(ones, 2, MPI_INT, right, last, 2, MPI_INT, w.win), MPI_ERR_RMA_RANGE);
    FAILS(MPI_Put(ones, 2, MPI_INT, right, at(&w, right, 0), 1, backwards, w.win),
          MPI_ERR_RMA_RANGE);
    FAILS(MPI_Get(result, 2, MPI_INT, right, last, 2, MPI_INT, w.win), MPI_ERR_RMA_RANGE);
    FAILS(MPI_Rget(result, 2, MPI_INT, right, last, 2, MPI_INT, w.win, &request),
          MPI_ERR_RMA_RANGE);
    FAILS(MPI_Accumulate(ones, 2, MPI_INT, right, last, 2, MPI_INT, MPI_SUM, w.win),
          MPI_ERR_RMA_RANGE);
    FAILS(MPI_Fetch_and_op(ones, result, MPI_INT, right, end, MPI_SUM, w.win), MPI_ERR_RMA_RANGE);
    FAILS(MPI_Compare_and_swap(ones, ones, result, MPI_INT, right, end, w.win), MPI_ERR_RMA_RANGE);
    EQUAL(MPI_Win_unlock_all(w.win), MPI_SUCCESS);
    CHECK(result[0] == 7 && result[1] == 7);
    MPI_Type_free(&backwards);
    close_unchanged(&w);
}

FLAVOURED(outside_an_epoch) {
    Window w = open_forgiving(flavour);
    int done;
    FAILS(put(&w, right, 0), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_unlock(right, w.win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_unlock_all(w.win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_flush(right, w.win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_complete(w.win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_wait(w.win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_test(w.win, &done), MPI_ERR_RMA_SYNC);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    FAILS(put(&w, right, 0), MPI_ERR_RMA_SYNC);
    close_unchanged(&w);
}

CASE(inside_another_epoch) {
    Window w = open_forgiving(ALLOCATE);
    MPI_Win handle = w.win;
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w.win);
    FAILS(put(&w, right, 0), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w.win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_lock_all(0, w.win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_start(MPI_GROUP_EMPTY, 0, w.win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_fence(0, w.win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_free(&w.win), MPI_ERR_RMA_SYNC);
    CHECK(w.win == handle);
    EQUAL(MPI_Win_unlock(rank, w.win), MPI_SUCCESS);

    MPI_Win_start(MPI_GROUP_EMPTY, 0, w.win);
    FAILS(put(&w, right, 0), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_lock(MPI_LOCK_SHARED, right, 0, w.win), MPI_ERR_RMA_SYNC);
    EQUAL(MPI_Win_complete(w.win), MPI_SUCCESS);
    close_unchanged(&w);
}

CASE(bad_arguments) {
    Window w = open_forgiving(ALLOCATE);
    FAILS(MPI_Win_lock(MPI_LOCK_SHARED, ranks, 0, w.win), MPI_ERR_RANK);
    FAILS(MPI_Win_lock(-5, right, 0, w.win), MPI_ERR_LOCKTYPE);
    FAILS(MPI_Win_fence(1 << 30, w.win), MPI_ERR_ASSERT);
    FAILS(MPI_Win_post(MPI_GROUP_NULL, 0, w.win), MPI_ERR_GROUP);
    /* The class is the host's choice. */
    CHECK(MPI_Win_set_attr(w.win, MPI_KEYVAL_INVALID, NULL) != MPI_SUCCESS);
    MPI_Win_lock_all(0, w.win);
    FAILS(put(&w, ranks, 0), MPI_ERR_RANK);
    FAILS(put(&w, -77, 0), MPI_ERR_RANK);
    FAILS(MPI_Win_flush(ranks, w.win), MPI_ERR_RANK);
    FAILS(MPI_Put(ones, -1, MPI_INT, right, 0, -1, MPI_INT, w.win), MPI_ERR_COUNT);
    FAILS(MPI_Put(ones, 1, MPI_DATATYPE_NULL, right, 0, 1, MPI_INT, w.win), MPI_ERR_TYPE);
    CHECK(MPI_Put(ones, 2, MPI_INT, right, 0, 1, MPI_INT, w.win) != MPI_SUCCESS);
    MPI_Win_unlock_all(w.win);
    close_unchanged(&w);
}

/* Operations on one word have fast paths of their own, once their datatype has been used. */
static void refuse_words(const Window *w, int target, MPI_Aint place, int class) {
    int64_t one = 1, zero = 0, result = 7;
    double real = 1;
    context("target %d, displacement %lld", target, (long long)place);
    FAILS(MPI_Put(&one, 1, MPI_INT64_T, target, place, 1, MPI_INT64_T, w->win), class);
    FAILS(MPI_Put(ones, 2, MPI_INT, target, place, 2, MPI_INT, w->win), class);
    FAILS(MPI_Get(&result, 1, MPI_INT64_T, target, place, 1, MPI_INT64_T, w->win), class);
    FAILS(MPI_Accumulate(&real, 1, MPI_DOUBLE, target, place, 1, MPI_DOUBLE, MPI_SUM, w->win),
          class);
    FAILS(MPI_Fetch_and_op(&one, &result, MPI_INT64_T, target, place, MPI_SUM, w->win), class);
    FAILS(MPI_Compare_and_swap(&one, &zero, &result, MPI_INT64_T, target, place, w->win), class);
    EQUAL(result, 7);
}

CASE(single_words) {
    Window w = open_forgiving(ALLOCATE);
    MPI_Datatype type = MPI_INT64_T;
    int64_t one = 1, result;
    for (int turn = 0; turn < 2; turn++) {
        refuse_words(&w, right, 0, MPI_ERR_RMA_SYNC);
        MPI_Win_lock_all(0, w.win);
        MPI_Get(&result, 1, type, right, 0, 1, type, w.win);
        MPI_Win_flush(right, w.win);
        refuse_words(&w, MPI_PROC_NULL, 0, MPI_SUCCESS);
        refuse_words(&w, ranks, 0, MPI_ERR_RANK);
        refuse_words(&w, -77, 0, MPI_ERR_RANK);
        refuse_words(&w, right, -8, MPI_ERR_DISP);
        refuse_words(&w, right, INTS * sizeof(int) - 7, MPI_ERR_RMA_RANGE);
        refuse_words(&w, right, (MPI_Aint)1 << 32, MPI_ERR_RMA_RANGE);
        refuse_words(&w, right, INT64_MAX, MPI_ERR_RMA_RANGE);
        FAILS(MPI_Put(NULL, 1, type, right, 0, 1, type, w.win), MPI_ERR_BUFFER);
        FAILS(MPI_Accumulate(NULL, 1, type, right, 0, 1, type, MPI_SUM, w.win), MPI_ERR_BUFFER);
        FAILS(MPI_Fetch_and_op(&one, NULL, type, right, 0, MPI_SUM, w.win), MPI_ERR_BUFFER);
        FAILS(MPI_Compare_and_swap(&one, NULL, &result, type, right, 0, w.win), MPI_ERR_BUFFER);
        FAILS(MPI_Put(&one, 1, type, right, 0, 1, MPI_INT, w.win), MPI_ERR_TRUNCATE);
        FAILS(MPI_Put(&one, 1, type, right, 0, 0, type, w.win), MPI_ERR_TRUNCATE);
        FAILS(MPI_Accumulate(&one, 1, type, right, 0, 1, MPI_DOUBLE, MPI_SUM, w.win), MPI_ERR_TYPE);
        FAILS(MPI_Compare_and_swap(&one, &one, &result, MPI_DOUBLE, right, 0, w.win), MPI_ERR_TYPE);
        MPI_Win_unlock_all(w.win);
    }
    close_unchanged(&w);
}

static void combine_nothing(void *in, void *out, int *count, MPI_Datatype *type) {
    (void)in, (void)out, (void)count, (void)type;
}

CASE(operations_that_do_not_fit_their_types) {
    Window w = open_forgiving(ALLOCATE);
    MPI_Datatype mixed;
    MPI_Op own;
    float result;
    MPI_Op_create(combine_nothing, 1, &own);
    MPI_Type_create_struct(2, ones, (MPI_Aint[]){0, 4}, (MPI_Datatype[]){MPI_INT, MPI_SHORT},
                           &mixed);
    MPI_Type_commit(&mixed);
    MPI_Win_lock_all(0, w.win);
    FAILS(MPI_Accumulate(ones, 1, MPI_INT, right, 0, 1, MPI_INT, own, w.win), MPI_ERR_OP);
    FAILS(MPI_Accumulate(ones, 1, MPI_INT, right, 0, 1, MPI_INT, MPI_OP_NULL, w.win), MPI_ERR_OP);
    FAILS(MPI_Accumulate(ones, 1, MPI_INT, right, 0, 1, MPI_INT, MPI_MAXLOC, w.win), MPI_ERR_OP);
    FAILS(MPI_Accumulate(ones, 1, MPI_FLOAT, right, 0, 1, MPI_FLOAT, MPI_BXOR, w.win), MPI_ERR_OP);
    FAILS(MPI_Accumulate(ones, 1, MPI_INT, right, 0, 1, MPI_FLOAT, MPI_SUM, w.win), MPI_ERR_TYPE);
    FAILS(MPI_Accumulate(ones, 1, mixed, right, 0, 1, mixed, MPI_SUM, w.win), MPI_ERR_TYPE);
    FAILS(MPI_Compare_and_swap(ones, ones, &result, MPI_FLOAT, right, 0, w.win), MPI_ERR_TYPE);
    MPI_Win_unlock_all(w.win);
    MPI_Op_free(&own);
    MPI_Type_free(&mixed);
    close_unchanged(&w);
}

CASE(attachments) {
    Window fixed = open_forgiving(ALLOCATE), w = open_forgiving(DYNAMIC);
    int spare[4], unit;
    MPI_Aint bytes;
    void *base;
    FAILS(MPI_Win_attach(fixed.win, spare, sizeof spare), MPI_ERR_RMA_FLAVOR);
    FAILS(MPI_Win_detach(fixed.win, spare), MPI_ERR_RMA_FLAVOR);
    FAILS(MPI_Win_shared_query(w.win, rank, &bytes, &unit, &base), MPI_ERR_RMA_FLAVOR);
    FAILS(MPI_Win_attach(w.win, w.ints + 1, 8), MPI_ERR_RMA_ATTACH);
    CHECK(MPI_Win_detach(w.win, spare) != MPI_SUCCESS);

    MPI_Win_detach(w.win, w.base);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, w.win);
    FAILS(put(&w, right, 0), MPI_ERR_RMA_RANGE);
    MPI_Win_unlock_all(w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_attach(w.win, w.base, INTS * sizeof(int));
    close_unchanged(&w);
    close_unchanged(&fixed);
}

/* With no window to go to, these reach a communicator's handler. */
CASE(without_a_window) {
    MPI_Win win;
    void *base;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    FAILS(MPI_Win_allocate(-1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_ERR_SIZE);
    FAILS(MPI_Win_allocate(8, 0, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_ERR_DISP);
    FAILS(MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_NULL, &base, &win), MPI_ERR_COMM);
    FAILS(MPI_Alloc_mem((MPI_Aint)1 << 60, MPI_INFO_NULL, &base), MPI_ERR_NO_MEM);
    FAILS(MPI_Win_fence(0, MPI_WIN_NULL), MPI_ERR_WIN);
    FAILS(MPI_Put(ones, 1, MPI_INT, right, 0, 1, MPI_INT, MPI_WIN_NULL), MPI_ERR_WIN);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
}
