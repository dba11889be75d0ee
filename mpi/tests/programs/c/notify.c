/* The calls of farside_mpi.h. */
#include "check.h"

#include <farside_mpi.h>

enum { INTS = 5000, COUNTERS = 3 };

static Window open_counting(Flavour flavour) {
    Window w = open_window(flavour, INTS * sizeof(int));
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    EQUAL(MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, COUNTERS), MPI_SUCCESS);
    return w;
}

static MPI_Count value_of(const Window *w, int counter) {
    MPI_Count value = -1;
    EQUAL(MPIX_Win_get_notify_value(w->win, counter, &value), MPI_SUCCESS);
    return value;
}

static void poll_until(const Window *w, int counter, MPI_Count value) {
    while (value_of(w, counter) < value) continue;
    EQUAL(value_of(w, counter), value);
}

static int notify(const Window *w, int target, int counter) {
    return MPIX_Put_notify(NULL, 0, MPI_INT, target, 0, 0, MPI_INT, counter, w->win);
}

static bool ends_cancelled(MPI_Request *request) {
    MPI_Status status;
    int is_cancelled = -1;
    EQUAL(MPI_Wait(request, &status), MPI_SUCCESS);
    MPI_Test_cancelled(&status, &is_cancelled);
    return is_cancelled;
}

typedef enum { PUT, GET, ACCUMULATE, GET_ACCUMULATE, KINDS } Kind;

/* Between `count` ints here and one `type` at the right. A request form if there is a `request`. */
static int issue(const Window *w, Kind kind, const int *sent, int *fetched, int count,
                 MPI_Datatype type, int counter, MPI_Request *request) {
#define CALL(plain, requesting, ...)                                                               \
    (request ? requesting(__VA_ARGS__, counter, w->win, request)                                   \
             : plain(__VA_ARGS__, counter, w->win))
#define TARGET right, at(w, right, 0), 1, type
    switch (kind) {
    case PUT:
        return CALL(MPIX_Put_notify, MPIX_Rput_notify, sent, count, MPI_INT, TARGET);
    case GET:
        return CALL(MPIX_Get_notify, MPIX_Rget_notify, fetched, count, MPI_INT, TARGET);
    case ACCUMULATE:
        return CALL(MPIX_Accumulate_notify, MPIX_Raccumulate_notify, sent, count, MPI_INT, TARGET,
                    MPI_SUM);
    default:
        return CALL(MPIX_Get_accumulate_notify, MPIX_Rget_accumulate_notify, sent, count, MPI_INT,
                    fetched, count, MPI_INT, TARGET, MPI_SUM);
    }
}

/* The target looks, and then overwrites, before the origin has flushed. */
static void try_each_kind(const Window *w, int count, int stride, MPI_Datatype type,
                          MPI_Request *request) {
    static int sent[INTS], fetched[INTS];
    for (Kind kind = 0; kind < KINDS; kind++) {
        context("kind %d, count %d, request %d", kind, count, !!request);
        for (int i = 0; i < INTS; i++) w->ints[i] = 10, sent[i] = i + 1, fetched[i] = -1;
        settle(w);
        EQUAL(issue(w, kind, sent, fetched, count, type, 1, request), MPI_SUCCESS);
        poll_until(w, 1, 1);
        for (int i = 0; i < count; i++) {
            EQUAL(w->ints[i * stride], (kind == PUT ? 0 : 10) + (kind == GET ? 0 : i + 1));
            w->ints[i * stride] = 99;
        }
        if (request) EQUAL(MPI_Wait(request, MPI_STATUS_IGNORE), MPI_SUCCESS);
        if (!request) MPI_Win_flush_local(right, w->win);
        EQUAL(fetched[count - 1], kind == GET || kind == GET_ACCUMULATE ? 10 : -1);
        MPI_Count before = -1;
        EQUAL(MPIX_Win_reset_notify_value(w->win, 1, &before), MPI_SUCCESS);
        EQUAL(before, 1);
    }
}

FLAVOURED(every_operation) {
    Window w = open_counting(flavour);
    MPI_Datatype evens;
    MPI_Request request;
    MPI_Type_vector(INTS / 2, 1, 2, MPI_INT, &evens);
    MPI_Type_commit(&evens);
    MPI_Win_lock_all(0, w.win);
    for (int requests = 0; requests < 2; requests++) {
        try_each_kind(&w, 1, 1, MPI_INT, requests ? &request : NULL);
        try_each_kind(&w, INTS / 2, 2, evens, requests ? &request : NULL);
    }
    MPI_Win_unlock_all(w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int counter = 0; counter < COUNTERS; counter++) EQUAL(value_of(&w, counter), 0);
    MPI_Type_free(&evens);
    close_window(&w);
}

/* A fetch with a short origin is two operations of the engine's. */
CASE(each_call_counts_once_in_a_fence) {
    Window w = open_counting(ALLOCATE);
    int five = 5, fetched[2] = {-1, -1};
    CHECK(farside_mpi_has_notify());
    MPI_Win_fence(MPI_MODE_NOPRECEDE, w.win);
    EQUAL(MPIX_Get_accumulate_notify(&five, 1, MPI_INT, fetched, 2, MPI_INT, right, 0, 2, MPI_INT,
                                     MPI_SUM, 0, w.win),
          MPI_SUCCESS);
    EQUAL(notify(&w, right, 1), MPI_SUCCESS);
    EQUAL(notify(&w, MPI_PROC_NULL, 2), MPI_SUCCESS);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    for (int counter = 0; counter < COUNTERS; counter++) EQUAL(value_of(&w, counter), counter < 2);
    CHECK(w.ints[0] == 5 && fetched[1] == 0);

    int number = -1;
    EQUAL(MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, 100 + rank), MPI_SUCCESS);
    EQUAL(MPIX_Win_get_num_notify(w.win, right, &number), MPI_SUCCESS);
    EQUAL(number, 100 + right);
    EQUAL(value_of(&w, 0), 0);
    close_window(&w);
}

CASE(thresholds_mix_with_messages) {
    Window w = open_counting(ALLOCATE);
    MPI_Request requests[3];
    int received = -1, index, is_done;
    EQUAL(MPIX_Win_notify_threshold(w.win, 2, 2, &requests[0]), MPI_SUCCESS);
    EQUAL(MPIX_Win_notify_threshold(w.win, 2, 1, &requests[1]), MPI_SUCCESS);
    MPI_Irecv(&received, 1, MPI_INT, left, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Testany(3, requests, &index, &is_done, MPI_STATUS_IGNORE);
    CHECK(!is_done);
    MPI_Win_lock_all(0, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPIX_Put_notify(&right, 1, MPI_INT, right, 0, 1, MPI_INT, 2, w.win);
    MPI_Waitany(3, requests, &index, MPI_STATUS_IGNORE);
    CHECK(index == 1 && w.ints[0] == rank);
    MPI_Barrier(MPI_COMM_WORLD);
    notify(&w, right, 2);
    MPI_Send(&rank, 1, MPI_INT, right, 0, MPI_COMM_WORLD);
    EQUAL(MPI_Waitall(3, requests, MPI_STATUSES_IGNORE), MPI_SUCCESS);
    CHECK(received == left && value_of(&w, 2) == 2);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

CASE(thresholds_end_with_their_counters) {
    Window w = open_counting(ALLOCATE);
    MPI_Request never, reached;
    int is_done;
    MPIX_Win_notify_threshold(w.win, 0, 1, &never);
    MPI_Cancel(&never);
    CHECK(ends_cancelled(&never));

    MPIX_Win_notify_threshold(w.win, 0, 1, &never);
    FAILS(MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, -1), MPI_ERR_ARG);
    MPI_Test(&never, &is_done, MPI_STATUS_IGNORE);
    CHECK(!is_done);
    MPIX_Win_notify_threshold(w.win, 0, 0, &reached);
    MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, 1);
    CHECK(ends_cancelled(&never) && !ends_cancelled(&reached));

    MPIX_Win_notify_threshold(w.win, 0, 1, &never);
    close_window(&w);
    CHECK(ends_cancelled(&never));
}

FLAVOURED(a_mistake_neither_writes_nor_notifies) {
    Window w = open_counting(flavour);
    int one = 1, fetched = 7, number;
    MPI_Count value;
    MPI_Request request;
    FAILS(notify(&w, right, 0), MPI_ERR_RMA_SYNC);
    FAILS(MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, rank ? 1 : -1), MPI_ERR_ARG);
    FAILS(MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, 16385), MPI_ERR_ARG);
    MPI_Win_lock_all(0, w.win);
    FAILS(MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, 1), MPI_ERR_RMA_SYNC);
    for (int counter = -1; counter <= COUNTERS; counter += COUNTERS + 1) {
        for (int form = 0; form < 2 * KINDS; form++) {
            MPI_Request *asked = form % 2 ? &request : NULL;
            FAILS(issue(&w, form / 2, &one, &fetched, 1, MPI_INT, counter, asked),
                  MPIX_ERR_RMA_NOTIFICATION);
        }
        FAILS(MPIX_Win_get_notify_value(w.win, counter, &value), MPIX_ERR_RMA_NOTIFICATION);
        FAILS(MPIX_Win_reset_notify_value(w.win, counter, &value), MPIX_ERR_RMA_NOTIFICATION);
        FAILS(MPIX_Win_notify_threshold(w.win, counter, 1, &request), MPIX_ERR_RMA_NOTIFICATION);
    }
    FAILS(MPIX_Put_notify(&one, 1, MPI_INT, right, at_int(&w, right, INTS), 1, MPI_INT, 0, w.win),
          MPI_ERR_RMA_RANGE);
    FAILS(notify(&w, ranks, 0), MPI_ERR_RANK);
    FAILS(MPIX_Win_get_num_notify(w.win, ranks, &number), MPI_ERR_RANK);
    FAILS(MPIX_Win_get_num_notify(w.win, 0, NULL), MPI_ERR_ARG);
    FAILS(MPIX_Win_get_notify_value(w.win, 0, NULL), MPI_ERR_ARG);
    FAILS(MPIX_Win_notify_threshold(w.win, 0, -1, &request), MPI_ERR_ARG);
    settle(&w);
    CHECK(w.ints[0] == 0 && fetched == 7);
    for (int counter = 0; counter < COUNTERS; counter++) EQUAL(value_of(&w, counter), 0);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}
