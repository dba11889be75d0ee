/* Loads and stores obey epochs. On each node, the first rank points into the last one's part. */
#include "check.h"

#include <unistd.h>

typedef enum { ALLOCATED, SHARED_APART, CONTIGUOUS } Kind;
typedef enum { QUERIED_BEFORE, QUERIED_INSIDE, COUNTED, NONE } Pointer;

static volatile int *queried(MPI_Win win, int owner) {
    MPI_Aint bytes;
    int unit, *start;
    MPI_Win_shared_query(win, owner, &bytes, &unit, &start);
    EQUAL(bytes, sizeof(int));
    return start;
}

static void run_epoch(MPI_Comm node, Kind kind, Pointer pointer, bool by_fence) {
    context("kind %d, pointer %d, fence %d", kind, pointer, by_fence);
    int place, last, *base;
    MPI_Comm_rank(node, &place);
    MPI_Comm_size(node, &last);
    if (--last == 0) return;
    bool is_origin = place == 0, is_owner = place == last;
    MPI_Group partner = group_of(is_origin ? rank + last : rank - place);
    MPI_Info info = info_of("alloc_shared_noncontig", kind == SHARED_APART ? "true" : "false");
    MPI_Win win;
    if (kind == ALLOCATED)
        MPI_Win_allocate(sizeof(int), 1, info, node, &base, &win);
    else
        MPI_Win_allocate_shared(sizeof(int), 1, info, node, &base, &win);
    *base = 0;
    volatile int *word = pointer == COUNTED ? base + last : NULL;
    if (is_origin && pointer == QUERIED_BEFORE) word = queried(win, last);
    MPI_Barrier(node);

    /* An origin with no pointer must not wait, so there the owner waits for it. */
    if (is_owner && pointer == NONE) MPI_Recv(NULL, 0, MPI_INT, 0, 0, node, MPI_STATUS_IGNORE);
    if (is_owner) usleep(10000);
    if (is_owner) *base = 1;
    if (by_fence) MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    if (!by_fence && is_owner) MPI_Win_post(partner, 0, win);
    if (!by_fence && is_origin) MPI_Win_start(partner, 0, win);

    int two = 2;
    if (is_origin && pointer == NONE) {
        MPI_Put(&two, 1, MPI_INT, last, 0, 1, MPI_INT, win);
        MPI_Send(NULL, 0, MPI_INT, last, 0, node);
    } else if (is_origin) {
        if (pointer == QUERIED_INSIDE) word = queried(win, last);
        EQUAL(*word, 1);
        *word = two;
    }

    if (by_fence) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    if (!by_fence && is_origin) MPI_Win_complete(win);
    if (!by_fence && is_owner) MPI_Win_wait(win);
    if (is_owner) EQUAL(*base, two);
    MPI_Win_free(&win);
    MPI_Info_free(&info);
    MPI_Group_free(&partner);
}

static void run_epochs(Pointer pointer, Kind first, Kind last) {
    MPI_Comm node = node_comm();
    for (Kind kind = first; kind <= last; kind++) {
        run_epoch(node, kind, pointer, false);
        run_epoch(node, kind, pointer, true);
    }
    MPI_Comm_free(&node);
}

CASE(queried_before_the_epoch) { run_epochs(QUERIED_BEFORE, ALLOCATED, CONTIGUOUS); }

CASE(queried_inside_the_epoch) { run_epochs(QUERIED_INSIDE, ALLOCATED, CONTIGUOUS); }

CASE(counted_from_ones_own_base) { run_epochs(COUNTED, CONTIGUOUS, CONTIGUOUS); }

CASE(without_one_a_rank_opens_at_once) { run_epochs(NONE, ALLOCATED, SHARED_APART); }
