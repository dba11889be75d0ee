/* How operations pair their datatypes, and how long those live. */
#include "check.h"

#include <malloc.h>
#include <unistd.h>

static MPI_Datatype only_int(int index) {
    MPI_Datatype type;
    MPI_Type_create_indexed_block(1, 1, &index, MPI_INT, &type);
    return committed(type);
}

static MPI_Datatype strided(int count, int stride) {
    MPI_Datatype type;
    MPI_Type_vector(count, 1, stride, MPI_INT, &type);
    return committed(type);
}

FLAVOURED(a_sum_of_one_element_keeps_both_offsets) {
    Window w = open_window(flavour, 8 * sizeof(int));
    MPI_Datatype origin = only_int(2), target = only_int(5);
    int values[] = {0, 0, 7};
    MPI_Win_fence(0, w.win);
    MPI_Accumulate(values, 1, origin, right, at(&w, right, 0), 1, target, MPI_SUM, w.win);
    MPI_Win_fence(0, w.win);
    for (int i = 0; i < 8; i++) EQUAL(w.ints[i], i == 5 ? 7 : 0);
    MPI_Type_free(&origin);
    MPI_Type_free(&target);
    close_window(&w);
}

FLAVOURED(a_fetch_into_a_derived_type_then_a_replace_from_one) {
    Window w = open_window(flavour, 64);
    MPI_Datatype second = only_int(1);
    MPI_Aint there = at(&w, right, 0);
    int result[] = {-1, -1}, values[] = {-2, 9};
    w.ints[0] = 11;
    MPI_Win_fence(0, w.win);
    /* With MPI_NO_OP the origin's three arguments are ignored. */
    MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, result, 1, second, right, there, 1, MPI_INT,
                       MPI_NO_OP, w.win);
    MPI_Accumulate(values, 1, second, right, there, 1, MPI_INT, MPI_REPLACE, w.win);
    MPI_Win_fence(0, w.win);
    EQUAL(result[0], -1);
    EQUAL(result[1], 11);
    EQUAL(w.ints[0], 9);
    MPI_Type_free(&second);
    close_window(&w);
}

FLAVOURED(many_irregular_blocks) {
    const int counts[] = {256, 4096, 131072};
    for (int c = 0; c < LENGTH(counts); c++) {
        int count = counts[c], *places = malloc(count * sizeof(int));
        double *ones = malloc(count * sizeof(double));
        Window w = open_window(flavour, 4 * count * sizeof(double));
        MPI_Datatype type;
        for (int i = 0; i < count; i++) {
            places[i] = 4 * i + __builtin_popcount(i) % 3;
            ones[i] = 1;
        }
        MPI_Type_create_indexed_block(count, 1, places, MPI_DOUBLE, &type);
        MPI_Type_commit(&type);
        MPI_Win_fence(0, w.win);
        MPI_Accumulate(ones, count, MPI_DOUBLE, right, at(&w, right, 0), 1, type, MPI_SUM, w.win);
        MPI_Win_fence(0, w.win);
        for (int i = 0; i < 4 * count; i++) CHECK(w.doubles[i] == (i == places[i / 4]));
        MPI_Type_free(&type);
        free(places);
        free(ones);
        close_window(&w);
    }
}

FLAVOURED(absolute_addresses_from_bottom) {
    static int far = 5;
    Window w = open_window(flavour, 64);
    int near = 6;
    MPI_Aint addresses[2];
    MPI_Datatype both;
    MPI_Get_address(&far, &addresses[0]);
    MPI_Get_address(&near, &addresses[1]);
    MPI_Type_create_hindexed_block(2, 1, addresses, MPI_INT, &both);
    MPI_Type_commit(&both);
    MPI_Win_fence(0, w.win);
    MPI_Put(MPI_BOTTOM, 1, both, right, at(&w, right, 0), 2, MPI_INT, w.win);
    MPI_Win_fence(0, w.win);
    MPI_Accumulate(MPI_BOTTOM, 1, both, right, at(&w, right, 0), 2, MPI_INT, MPI_SUM, w.win);
    MPI_Win_fence(0, w.win);
    MPI_Get(MPI_BOTTOM, 1, both, right, at(&w, right, 0), 2, MPI_INT, w.win);
    MPI_Win_fence(0, w.win);
    EQUAL(far, 10);
    /* The compiler cannot see that the call reaches this one. */
    EQUAL(*(volatile int *)&near, 12);
    far = 5;
    MPI_Type_free(&both);
    close_window(&w);
}

CASE(absolute_addresses_in_a_dynamic_window) {
    Window w = open_window(DYNAMIC, 64);
    MPI_Aint addresses[] = {at_int(&w, right, 9), at_int(&w, right, 2)};
    MPI_Datatype both;
    MPI_Type_create_hindexed_block(2, 1, addresses, MPI_INT, &both);
    MPI_Type_commit(&both);
    int values[] = {3, 4};
    MPI_Win_fence(0, w.win);
    MPI_Put(values, 2, MPI_INT, right, 0, 1, both, w.win);
    MPI_Win_fence(0, w.win);
    EQUAL(w.ints[9], 3);
    EQUAL(w.ints[2], 4);
    MPI_Type_free(&both);
    close_window(&w);
}

CASE(a_negative_displacement_in_a_dynamic_window) {
    Window w = open_window(DYNAMIC, 64);
    MPI_Aint beyond = at_int(&w, right, 2) + 4096;
    MPI_Datatype absolute;
    MPI_Type_create_hindexed_block(1, 1, &beyond, MPI_INT, &absolute);
    MPI_Type_commit(&absolute);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    int seven = 7, fetched = 0, got = 0;
    MPI_Win_fence(0, w.win);
    EQUAL(MPI_Put(&seven, 1, MPI_INT, right, -4096, 1, absolute, w.win), MPI_SUCCESS);
    EQUAL(MPI_Put(&seven, 0, MPI_INT, right, -4096, 0, absolute, w.win), MPI_SUCCESS);
    FAILS(MPI_Put(&seven, 1, MPI_INT, right, -4108, 1, absolute, w.win), MPI_ERR_RMA_RANGE);
    FAILS(MPI_Put(&seven, 1, MPI_INT, right, -4096, 1, MPI_INT, w.win), MPI_ERR_DISP);
    MPI_Win_fence(0, w.win);
    MPI_Accumulate(&seven, 1, MPI_INT, right, -4096, 1, absolute, MPI_SUM, w.win);
    MPI_Get_accumulate(&seven, 1, MPI_INT, &fetched, 1, MPI_INT, right, -4096, 1, absolute, MPI_SUM,
                       w.win);
    MPI_Win_fence(0, w.win);
    MPI_Get(&got, 1, MPI_INT, right, -4096, 1, absolute, w.win);
    MPI_Win_fence(0, w.win);
    EQUAL(fetched, 14);
    EQUAL(got, 21);
    for (int i = 0; i < 16; i++) EQUAL(w.ints[i], i == 2 ? 21 : 0);
    MPI_Type_free(&absolute);
    close_window(&w);
}

static long allocated_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* Written out, the blocks of each of these types would take over 3 MiB. */
CASE(memory_follows_the_description_of_a_type) {
    enum { SIDE = 256, ITEMS = SIDE * SIDE };
    typedef struct {
        char tag;
        double x;
        short kind;
        int id;
    } Item;
    MPI_Datatype item, row, types[6];
    MPI_Type_create_struct(4, (int[]){1, 1, 1, 1}, (MPI_Aint[]){0, 8, 16, 20},
                           (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_SHORT, MPI_INT}, &item);
    MPI_Type_contiguous(ITEMS / 2, item, &row);
    int sides[] = {SIDE, SIDE}, zeros[] = {0, 0}, ones[] = {1, 1};
    int cyclic[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_CYCLIC};
    MPI_Type_contiguous(ITEMS, item, &types[0]);
    MPI_Type_vector(SIDE, SIDE, SIDE, item, &types[1]);
    MPI_Type_create_subarray(2, sides, sides, zeros, MPI_ORDER_C, item, &types[2]);
    MPI_Type_create_darray(1, 0, 2, sides, cyclic, ones, ones, MPI_ORDER_C, item, &types[3]);
    MPI_Type_create_indexed_block(2, 1, (int[]){1, 0}, row, &types[4]);
    MPI_Type_create_struct(2, (int[]){ITEMS / 2, 1}, (MPI_Aint[]){0, ITEMS / 2 * sizeof(Item)},
                           (MPI_Datatype[]){item, row}, &types[5]);
    Window w = open_window(ALLOCATE, ITEMS * sizeof(Item));
    Item *sent = calloc(ITEMS, sizeof(Item)), *received = w.base;
    for (int t = 0; t < LENGTH(types); t++) {
        for (int i = 0; i < ITEMS; i++) sent[i].id = i + t, sent[i].tag = t + 1;
        MPI_Type_commit(&types[t]);
        MPI_Win_fence(0, w.win);
        long before = allocated_bytes();
        MPI_Put(sent, 1, types[t], rank, 0, 1, types[t], w.win);
        context("type %d took %ld bytes", t, allocated_bytes() - before);
        CHECK(allocated_bytes() - before < 1 << 20);
        MPI_Win_fence(0, w.win);
        for (int i = 0; i < ITEMS; i++) CHECK(received[i].id == i + t && received[i].tag == t + 1);
        MPI_Type_free(&types[t]);
    }
    MPI_Type_free(&item);
    MPI_Type_free(&row);
    free(sent);
    close_window(&w);
}

CASE(nesting_has_no_limit) {
    enum { DEPTH = 600 };
    MPI_Datatype nested[DEPTH] = {MPI_INT};
    int values[DEPTH];
    for (int i = 0; i < DEPTH; i++) values[i] = i + 1;
    /* Each level has one int, and then the level below at an uneven distance. */
    for (int i = 1; i < DEPTH; i++)
        MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8 + 4 * (i % 2)},
                               (MPI_Datatype[]){MPI_INT, nested[i - 1]}, &nested[i]);
    MPI_Type_commit(&nested[DEPTH - 1]);
    Window w = open_window(ALLOCATE, 3 * sizeof values);
    MPI_Win_fence(0, w.win);
    MPI_Put(values, DEPTH, MPI_INT, right, 0, 1, nested[DEPTH - 1], w.win);
    MPI_Win_fence(0, w.win);
    for (int i = DEPTH - 1, place = 0; i >= 0; place += 2 + i-- % 2) EQUAL(w.ints[place], DEPTH - i);
    for (int i = DEPTH - 1; i > 0; i--) MPI_Type_free(&nested[i]);
    close_window(&w);
}

/* As in a message, the side that receives may have room to spare. */
FLAVOURED(a_receiving_side_longer_than_the_data) {
    Window w = open_window(flavour, 16 * sizeof(int));
    MPI_Datatype roomy = strided(5, 2);
    int values[] = {1, 2, 3, 4}, fetched[9] = {0};
    MPI_Win_fence(0, w.win);
    MPI_Put(values, 3, MPI_INT, right, at(&w, right, 0), 1, roomy, w.win);
    MPI_Put(values, 2, MPI_INT, right, at_int(&w, right, 12), 4, MPI_INT, w.win);
    MPI_Win_fence(0, w.win);
    CHECK(!memcmp(w.ints, (int[16]){1, 0, 2, 0, 3, [12] = 1, 2}, 16 * sizeof(int)));
    MPI_Get(fetched, 1, roomy, right, at(&w, right, 0), 3, MPI_INT, w.win);
    MPI_Win_fence(0, w.win);
    CHECK(!memcmp(fetched, (int[9]){1, [4] = 2}, sizeof fetched));
    MPI_Type_free(&roomy);
    close_window(&w);
}

CASE(a_reused_handle_means_the_new_type) {
    enum { TYPES = 200 };
    Window w = open_window(ALLOCATE, TYPES * sizeof(int));
    int values[TYPES];
    MPI_Win_fence(0, w.win);
    for (int i = 0; i < TYPES; i++) {
        MPI_Datatype inner = only_int(i), outer;
        MPI_Type_dup(inner, &outer);
        values[i] = i + 1;
        MPI_Accumulate(values, 1, inner, right, 0, 1, outer, MPI_SUM, w.win);
        MPI_Type_free(&inner);
        MPI_Type_free(&outer);
    }
    MPI_Win_fence(0, w.win);
    for (int i = 0; i < TYPES; i++) EQUAL(w.ints[i], i + 1);
    close_window(&w);
}

FLAVOURED(a_type_freed_while_its_operation_is_pending) {
    enum { N = 3000 };
    Window w = open_window(flavour, 2 * N * sizeof(int));
    int *fetched = calloc(3 * N, sizeof(int));
    for (int i = 0; i < 2 * N; i++) w.ints[i] = i;
    /* The get stays pending until rank 1, which is late, has posted. */
    MPI_Group peer = group_of(rank == 0);
    if (rank == 0) {
        MPI_Datatype origin = strided(N, 3), target = strided(N, 2);
        MPI_Win_start(peer, 0, w.win);
        MPI_Get(fetched, 1, origin, 1, at(&w, 1, 0), 1, target, w.win);
        MPI_Type_free(&origin);
        MPI_Type_free(&target);
        MPI_Datatype successor = strided(7, 5);
        MPI_Win_complete(w.win);
        MPI_Type_free(&successor);
        for (int i = 0; i < 3 * N; i++) EQUAL(fetched[i], i % 3 ? 0 : i / 3 * 2);
    } else if (rank == 1) {
        usleep(10000);
        MPI_Win_post(peer, 0, w.win);
        MPI_Win_wait(w.win);
    }
    MPI_Group_free(&peer);
    free(fetched);
    close_window(&w);
}

FLAVOURED(a_short_origin_still_fetches_the_whole_target) {
    Window w = open_window(flavour, 3 * sizeof(int));
    int ten = 10, fetched[3] = {0};
    for (int i = 0; i < 3; i++) w.ints[i] = i + 1;
    MPI_Win_fence(0, w.win);
    MPI_Get_accumulate(&ten, 1, MPI_INT, fetched, 3, MPI_INT, right, at(&w, right, 0), 3, MPI_INT,
                       MPI_SUM, w.win);
    MPI_Win_fence(0, w.win);
    for (int i = 0; i < 3; i++) EQUAL(fetched[i], i + 1);
    for (int i = 0; i < 3; i++) EQUAL(w.ints[i], i ? i + 1 : 11);
    close_window(&w);
}

/* Open MPI has taken a type apart by the time of this callback. */
#ifndef OPEN_MPI
static int put_once_more(MPI_Datatype type, int key, void *window, void *state) {
    static const int values[] = {1, 2};
    const Window *w = window;
    (void)key, (void)state;
    return MPI_Put(values, 2, MPI_INT, right, at(w, right, 0), 1, type, w->win);
}

CASE(a_type_used_while_it_is_freed_is_forgotten) {
    Window w = open_window(ALLOCATE, 4 * sizeof(int));
    int key, values[] = {3, 4};
    MPI_Datatype type = strided(2, 2);
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, put_once_more, &key, NULL);
    MPI_Type_set_attr(type, key, &w);
    MPI_Win_fence(0, w.win);
    MPI_Type_free(&type);
    type = strided(2, 3);
    MPI_Win_fence(0, w.win);
    MPI_Put(values, 2, MPI_INT, right, 0, 1, type, w.win);
    MPI_Win_fence(0, w.win);
    CHECK(w.ints[0] == 3 && w.ints[2] == 2 && w.ints[3] == 4);
    MPI_Type_free(&type);
    MPI_Type_free_keyval(&key);
    close_window(&w);
}
#endif
