/* Every way to synchronise. */
#include "check.h"

static void put_right(const Window *w, const int *value, int index) {
    MPI_Put(value, 1, MPI_INT, right, at_int(w, right, index), 1, MPI_INT, w->win);
}

static void get_right(const Window *w, int *value, int index) {
    MPI_Get(value, 1, MPI_INT, right, at_int(w, right, index), 1, MPI_INT, w->win);
}

FLAVOURED(fences_with_assertions) {
    Window w = open_window(flavour, 64);
    int mine = rank + 1, fetched = 0;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, w.win);
    put_right(&w, &mine, 3);
    MPI_Win_fence(MPI_MODE_NOSTORE | MPI_MODE_NOPUT, w.win);
    EQUAL(w.ints[3], left + 1);
    get_right(&w, &fetched, 3);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    EQUAL(fetched, mine);
    close_window(&w);
}

/* A plain fence opens an epoch only if an operation follows it. */
FLAVOURED(other_epochs_may_follow_a_plain_fence) {
    Window w = open_window(flavour, 64);
    MPI_Group origin = group_of(left), target = group_of(right);
    int mine = rank + 1;
    MPI_Win_fence(0, w.win);
    put_right(&w, &mine, 0);
    MPI_Win_fence(0, w.win);
    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, w.win);
    put_right(&w, &mine, 1);
    MPI_Win_unlock(right, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_fence(0, w.win);
    MPI_Win_post(origin, 0, w.win);
    MPI_Win_start(target, 0, w.win);
    put_right(&w, &mine, 2);
    MPI_Win_complete(w.win);
    MPI_Win_wait(w.win);
    MPI_Win_fence(0, w.win);
    for (int i = 0; i < 3; i++) EQUAL(w.ints[i], left + 1);
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
    close_window(&w);
}

FLAVOURED(post_and_start) {
    Window w = open_window(flavour, 64);
    for (int round = 0; round < 8; round++) {
        int mine = 100 * round + rank, assertion = round & 2 ? MPI_MODE_NOCHECK : 0;
        MPI_Group origin = group_of(left), target = group_of(right);
        MPI_Win_post(origin, assertion, w.win);
        if (assertion) MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_start(target, assertion, w.win);
        /* The epoch outlives its groups, whose handles the next round reuses. */
        MPI_Group_free(&origin);
        MPI_Group_free(&target);
        put_right(&w, &mine, 0);
        MPI_Win_complete(w.win);
        if (round & 1) {
            for (int done = 0; !done;) MPI_Win_test(w.win, &done);
        } else {
            MPI_Win_wait(w.win);
        }
        EQUAL(w.ints[0], 100 * round + left);
    }
    close_window(&w);
}

CASE(a_test_fails_until_the_origin_completes) {
    Window w = open_window(ALLOCATE, 64);
    MPI_Group origin = group_of(left), target = group_of(right);
    int done = 1;
    MPI_Win_post(origin, 0, w.win);
    MPI_Win_test(w.win, &done);
    EQUAL(done, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_start(target, 0, w.win);
    MPI_Win_complete(w.win);
    while (!done) MPI_Win_test(w.win, &done);
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
    close_window(&w);
}

CASE(empty_groups) {
    Window w = open_window(CREATE, 64);
    MPI_Win_post(MPI_GROUP_EMPTY, 0, w.win);
    MPI_Win_start(MPI_GROUP_EMPTY, 0, w.win);
    MPI_Win_complete(w.win);
    MPI_Win_wait(w.win);
    close_window(&w);
}

FLAVOURED(an_exclusive_lock_guards_a_counter) {
    Window w = open_window(flavour, 64);
    for (int i = 0; i < 50; i++) {
        int count;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        MPI_Get(&count, 1, MPI_INT, 0, at(&w, 0, 0), 1, MPI_INT, w.win);
        MPI_Win_flush(0, w.win);
        count++;
        MPI_Put(&count, 1, MPI_INT, 0, at(&w, 0, 0), 1, MPI_INT, w.win);
        MPI_Win_unlock(0, w.win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w.win);
    EQUAL(w.ints[0], rank == 0 ? 50 * ranks : 0);
    MPI_Win_unlock(rank, w.win);
    close_window(&w);
}

FLAVOURED(shared_locks_on_several_targets) {
    Window w = open_window(flavour, 64);
    for (int unchecked = 0; unchecked < 2; unchecked++) {
        int mine = 10 * unchecked + rank + 1, fetched = 0;
        for (int target = 0; target < ranks; target++)
            MPI_Win_lock(MPI_LOCK_SHARED, target, unchecked ? MPI_MODE_NOCHECK : 0, w.win);
        /* All hold them at once. */
        MPI_Barrier(MPI_COMM_WORLD);
        put_right(&w, &mine, 0);
        MPI_Win_flush_all(w.win);
        get_right(&w, &fetched, 0);
        for (int target = 0; target < ranks; target++) MPI_Win_unlock(target, w.win);
        EQUAL(fetched, mine);
    }
    close_window(&w);
}

FLAVOURED(every_flush) {
    Window w = open_window(flavour, 64);
    int value = 1, fetched = 0;
    MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
    put_right(&w, &value, 0);
    MPI_Win_flush_local(right, w.win);
    value = 2;
    put_right(&w, &value, 1);
    MPI_Win_flush_local_all(w.win);
    value = 3;
    MPI_Win_flush(right, w.win);
    get_right(&w, &fetched, 0);
    MPI_Win_flush_local(right, w.win);
    EQUAL(fetched, 1);
    get_right(&w, &fetched, 1);
    MPI_Win_flush_local_all(w.win);
    EQUAL(fetched, 2);
    put_right(&w, &value, 2);
    settle(&w);
    EQUAL(w.ints[2], 3);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}
