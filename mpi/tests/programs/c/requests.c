/* One-sided requests among the host's, in every call that completes requests. */
#include "check.h"

enum { GET, RECEIVE, PUT, INACTIVE, FETCH, SEND, ADD, REQUESTS, LOAD = 100 };

typedef struct {
    Window w;
    MPI_Request requests[REQUESTS];
    bool reported[REQUESTS];
    int got[LOAD], received, fetched;
} Mixture;

static void start(Mixture *m, Flavour flavour) {
    static const int five = 5;
    *m = (Mixture){.w = open_window(flavour, (LOAD + 4) * sizeof(int)), .received = -1};
    const Window *w = &m->w;
    MPI_Request *r = m->requests;
    MPI_Win_lock_all(0, w->win);
    for (int i = 0; i <= LOAD; i++) w->ints[i] = 1000 * right + i;
    settle(w);
    MPI_Rget(m->got, LOAD, MPI_INT, left, at(w, left, 0), LOAD, MPI_INT, w->win, &r[GET]);
    MPI_Irecv(&m->received, 1, MPI_INT, left, 9, MPI_COMM_WORLD, &r[RECEIVE]);
    MPI_Rput(&five, 1, MPI_INT, left, at_int(w, left, LOAD + 1), 1, MPI_INT, w->win, &r[PUT]);
    r[INACTIVE] = MPI_REQUEST_NULL;
    MPI_Rget_accumulate(&five, 1, MPI_INT, &m->fetched, 1, MPI_INT, left, at_int(w, left, LOAD), 1,
                        MPI_INT, MPI_SUM, w->win, &r[FETCH]);
    MPI_Isend(&rank, 1, MPI_INT, right, 9, MPI_COMM_WORLD, &r[SEND]);
    MPI_Raccumulate(&five, 1, MPI_INT, left, at_int(w, left, LOAD + 2), 1, MPI_INT, MPI_SUM, w->win,
                    &r[ADD]);
}

/* What a request brings must be there as soon as it is reported, with no flush. */
static void has_arrived(const Mixture *m, int index, const MPI_Status *status) {
    for (int i = 0; index == GET && i < LOAD; i++) EQUAL(m->got[i], 1000 * rank + i);
    if (index == FETCH) EQUAL(m->fetched, 1000 * rank + LOAD);
    if (index == RECEIVE)
        CHECK(m->received == left && status->MPI_SOURCE == left && status->MPI_TAG == 9);
}

static void report(Mixture *m, int index, const MPI_Status *status) {
    CHECK(index >= 0 && index < REQUESTS && !m->reported[index]);
    CHECK(m->requests[index] == MPI_REQUEST_NULL);
    has_arrived(m, index, status);
    m->reported[index] = true;
}

static void finish(Mixture *m) {
    for (int i = 0; i < REQUESTS; i++) CHECK(i == INACTIVE || m->reported[i]);
    settle(&m->w);
    EQUAL(m->w.ints[LOAD], 1000 * right + LOAD + 5);
    EQUAL(m->w.ints[LOAD + 1], 5);
    EQUAL(m->w.ints[LOAD + 2], 5);
    MPI_Win_unlock_all(m->w.win);
    close_window(&m->w);
}

FLAVOURED(one_by_one) {
    for (int waits = 0; waits < 2; waits++) {
        Mixture m;
        MPI_Status status;
        start(&m, flavour);
        for (int i = 0; i < REQUESTS; i++) {
            if (waits) MPI_Wait(&m.requests[i], &status);
            for (int done = waits; !done;) MPI_Test(&m.requests[i], &done, &status);
            report(&m, i, &status);
        }
        finish(&m);
    }
}

FLAVOURED(all) {
    for (int waits = 0; waits < 2; waits++) {
        Mixture m;
        MPI_Status statuses[REQUESTS];
        start(&m, flavour);
        if (waits) EQUAL(MPI_Waitall(REQUESTS, m.requests, statuses), MPI_SUCCESS);
        for (int done = waits; !done;)
            EQUAL(MPI_Testall(REQUESTS, m.requests, &done, statuses), MPI_SUCCESS);
        for (int i = 0; i < REQUESTS; i++) report(&m, i, &statuses[i]);
        finish(&m);
    }
}

FLAVOURED(any) {
    for (int waits = 0; waits < 2; waits++) {
        Mixture m;
        MPI_Status status;
        start(&m, flavour);
        for (;;) {
            int index, done = 1;
            if (waits) MPI_Waitany(REQUESTS, m.requests, &index, &status);
            else MPI_Testany(REQUESTS, m.requests, &index, &done, &status);
            if (done && index == MPI_UNDEFINED) break;
            if (done) report(&m, index, &status);
        }
        finish(&m);
    }
}

FLAVOURED(some) {
    for (int waits = 0; waits < 2; waits++) {
        Mixture m;
        MPI_Status statuses[REQUESTS];
        start(&m, flavour);
        for (int count = 0, indices[REQUESTS]; count != MPI_UNDEFINED;) {
            (waits ? MPI_Waitsome : MPI_Testsome)(REQUESTS, m.requests, &count, indices, statuses);
            for (int i = 0; i < count; i++) report(&m, indices[i], &statuses[i]);
        }
        finish(&m);
    }
}

FLAVOURED(a_status_leaves_the_request_alive) {
    Mixture m;
    MPI_Status status;
    start(&m, flavour);
    for (int i = 0; i < REQUESTS; i++) {
        for (int done = 0; !done;) MPI_Request_get_status(m.requests[i], &done, &status);
        has_arrived(&m, i, &status);
        CHECK(i == INACTIVE || m.requests[i] != MPI_REQUEST_NULL);
        MPI_Wait(&m.requests[i], &status);
        report(&m, i, &status);
    }
    finish(&m);
}

#if MPI_VERSION > 4 || (MPI_VERSION == 4 && MPI_SUBVERSION >= 1)
CASE(statuses_of_several) {
    for (int call = 0; call < 3; call++) {
        Mixture m;
        MPI_Status statuses[REQUESTS];
        int done = 0, indices[REQUESTS];
        start(&m, CREATE);
        while (call == 0 && !done)
            MPI_Request_get_status_all(REQUESTS, m.requests, &done, statuses);
        while (call == 1 && !done)
            MPI_Request_get_status_any(1, m.requests, indices, &done, statuses);
        while (call == 2 && !done) {
            int count;
            MPI_Request_get_status_some(REQUESTS, m.requests, &count, indices, statuses);
            for (int i = 0; i < count; i++) done |= indices[i] == GET;
        }
        has_arrived(&m, GET, statuses);
        MPI_Waitall(REQUESTS, m.requests, statuses);
        for (int i = 0; i < REQUESTS; i++) report(&m, i, &statuses[i]);
        finish(&m);
    }
}
#endif

CASE(a_failed_test_of_all_completes_none) {
    Window w = open_window(CREATE, 64);
    MPI_Request requests[2];
    int got, received, done;
    MPI_Win_lock_all(0, w.win);
    MPI_Rget(&got, 1, MPI_INT, right, 0, 1, MPI_INT, w.win, &requests[0]);
    MPI_Irecv(&received, 1, MPI_INT, left, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Win_flush(right, w.win);
    MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
    CHECK(!done && requests[0] != MPI_REQUEST_NULL);

    /* Nor does the receive, which cannot complete yet, hold the get up. */
    int index;
    MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    EQUAL(index, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Send(&rank, 1, MPI_INT, right, 0, MPI_COMM_WORLD);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

FLAVOURED(thousands_outlive_their_epoch) {
    enum { N = 2000 };
    Window w = open_window(flavour, N * sizeof(int));
    MPI_Request requests[N];
    int got[N];
    for (int i = 0; i < N; i++) w.ints[i] = i;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, w.win);
    for (int i = 0; i < N; i++)
        MPI_Rget(&got[i], 1, MPI_INT, right, at_int(&w, right, i), 1, MPI_INT, w.win, &requests[i]);
    MPI_Win_unlock(right, w.win);
    MPI_Waitall(N, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < N; i++) CHECK(got[i] == i && requests[i] == MPI_REQUEST_NULL);
    close_window(&w);
}
