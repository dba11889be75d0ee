#include "check.h"

#include <sys/wait.h>
#include <unistd.h>

CASE(a_window_of_24_bytes) {
    double *base, fetched = -1;
    MPI_Win win;
    MPI_Win_allocate(24, sizeof(double), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    for (int i = 0; i < 3; i++) base[i] = 10 * rank + i;
    MPI_Win_fence(0, win);
    MPI_Get(&fetched, 1, MPI_DOUBLE, right, 0, 1, MPI_DOUBLE, win);
    MPI_Win_fence(0, win);
    CHECK(fetched == 10 * right);
    MPI_Win_free(&win);
}

CASE(only_one_rank_has_memory) {
    for (int allocated = 0; allocated < 2; allocated++) {
        int one = 1, cell, *base = rank == 0 ? &cell : NULL;
        MPI_Aint bytes = rank == 0 ? sizeof(int) : 0;
        MPI_Win win;
        if (allocated) MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
        else MPI_Win_create(base, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        if (rank == 0) *base = 0;
        MPI_Win_fence(0, win);
        MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
        MPI_Win_fence(0, win);
        if (rank == 0) EQUAL(*base, ranks);
        MPI_Win_free(&win);
    }
}

CASE(odd_sizes_are_aligned) {
    MPI_Info page = info_of("mpi_minimum_memory_alignment", "4096");
    for (int members = 1; members <= ranks; members++) {
        MPI_Comm comm;
        MPI_Comm_split(MPI_COMM_WORLD, rank < members, rank, &comm);
        for (int hinted = 0; hinted < 2; hinted++) {
            MPI_Info info = hinted ? page : MPI_INFO_NULL;
            void *base, *block;
            MPI_Win win;
            MPI_Win_allocate(13 + 2 * rank, 1, info, comm, &base, &win);
            MPI_Alloc_mem(13, info, &block);
            EQUAL((uintptr_t)base % (hinted ? 4096 : 16), 0);
            EQUAL((uintptr_t)block % (hinted ? 4096 : 16), 0);
            MPI_Free_mem(block);
            MPI_Win_free(&win);
        }
        MPI_Comm_free(&comm);
    }
    MPI_Info_free(&page);
}

CASE(many_blocks_from_alloc_mem) {
    enum { BLOCKS = 3000 };
    int *blocks[BLOCKS];
    void *empty;
    MPI_Alloc_mem(0, MPI_INFO_NULL, &empty);
    MPI_Free_mem(empty);
    for (int i = 0; i < BLOCKS; i++) {
        MPI_Alloc_mem(64 + i, MPI_INFO_NULL, &blocks[i]);
        blocks[i][0] = i;
    }
    /* A window on the inside of one block, and an origin in another. */
    MPI_Win win;
    MPI_Win_create(blocks[7] + 3, 32, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put(blocks[99], 1, MPI_INT, right, 1, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    EQUAL(blocks[7][4], 99);
    for (int i = 0; i < BLOCKS; i++) {
        EQUAL(blocks[i][0], i);
        MPI_Free_mem(blocks[i]);
    }
}

CASE(shared_parts_are_loaded_and_stored) {
    MPI_Comm node = node_comm();
    int me, size;
    MPI_Comm_rank(node, &me);
    MPI_Comm_size(node, &size);
    for (int apart = 0; apart < 2; apart++) {
        MPI_Info info = info_of("alloc_shared_noncontig", apart ? "true" : "false");
        int *base, *part, *end = NULL, unit;
        MPI_Aint bytes;
        MPI_Win win;
        MPI_Win_allocate_shared((me + 1) * sizeof(int), sizeof(int), info, node, &base, &win);
        MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
        base[me] = 100 + me;
        MPI_Win_sync(win);
        MPI_Barrier(node);
        MPI_Win_sync(win);
        for (int peer = 0; peer < size; peer++) {
            MPI_Win_shared_query(win, peer, &bytes, &unit, &part);
            EQUAL(bytes, (peer + 1) * sizeof(int));
            EQUAL(unit, sizeof(int));
            EQUAL(part[peer], 100 + peer);
            CHECK(apart || peer == 0 || part == end);
            end = part + peer + 1;
        }
        MPI_Win_unlock_all(win);
        MPI_Win_free(&win);
        MPI_Info_free(&info);
    }
    MPI_Comm_free(&node);
}

CASE(a_query_of_proc_null_gives_the_first_part_with_memory) {
    MPI_Comm node = node_comm();
    int me, size, unit;
    void *base, *first, *last;
    MPI_Aint bytes;
    MPI_Win win;
    MPI_Comm_rank(node, &me);
    MPI_Comm_size(node, &size);
    MPI_Win_allocate_shared(me == size - 1 ? 40 : 0, 1, MPI_INFO_NULL, node, &base, &win);
    MPI_Win_shared_query(win, size - 1, &bytes, &unit, &last);
    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
    CHECK(bytes == 40 && first == last);
    MPI_Win_free(&win);
    MPI_Comm_free(&node);
}

/* MPI 4.1 allows the query on these flavours too. A size of zero says that there is no mapping. */
CASE(farside_maps_allocated_memory_on_its_node) {
    MPI_Comm node = node_comm();
    int size;
    MPI_Comm_size(node, &size);
    for (Flavour flavour = ALLOC_MEM; flavour <= ALLOCATE; flavour++) {
        Window w = open_window(flavour, 64);
        w.ints[0] = rank + 1;
        MPI_Win_fence(0, w.win);
        int mapped = 0, unit, *part;
        for (int peer = 0; peer < ranks; peer++) {
            MPI_Aint bytes;
            MPI_Win_shared_query(w.win, peer, &bytes, &unit, &part);
            if (bytes) EQUAL(*part, peer + 1);
            mapped += bytes == 64;
        }
        EQUAL(mapped, size);
        MPI_Win_fence(0, w.win);
        close_window(&w);
    }
    MPI_Comm_free(&node);
}

static MPI_Aint address_on_right(const void *mine) {
    MPI_Aint here, there;
    MPI_Get_address(mine, &here);
    MPI_Sendrecv(&here, 1, MPI_AINT, left, 0, &there, 1, MPI_AINT, right, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    return there;
}

CASE(two_hundred_attachments) {
    int pieces[200][16] = {0}, one = 1;
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    for (int i = 0; i < 200; i++) MPI_Win_attach(win, pieces[i], sizeof pieces[i]);
    for (int i = 0; i < 200; i += 2) MPI_Win_detach(win, pieces[i]);
    MPI_Aint there = address_on_right(pieces);
    MPI_Win_fence(0, win);
    for (int i = 1; i < 200; i += 2)
        MPI_Put(&one, 1, MPI_INT, right, MPI_Aint_add(there, 64 * i), 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < 200; i++) EQUAL(pieces[i][0], i % 2);
    /* Freeing detaches the rest. */
    MPI_Win_free(&win);
}

CASE(a_shared_part_attached_to_a_dynamic_window) {
    MPI_Comm node = node_comm();
    MPI_Win shared, dynamic;
    int *base;
    MPI_Win_allocate_shared(64, 1, MPI_INFO_NULL, node, &base, &shared);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &dynamic);
    MPI_Win_attach(dynamic, base, 64);
    MPI_Aint there = address_on_right(base);
    MPI_Win_fence(0, dynamic);
    MPI_Put(&rank, 1, MPI_INT, right, there, 1, MPI_INT, dynamic);
    MPI_Win_fence(0, dynamic);
    EQUAL(*base, left);
    MPI_Win_detach(dynamic, base);
    MPI_Win_free(&dynamic);
    MPI_Win_free(&shared);
    MPI_Comm_free(&node);
}

/* A search through them for each would take minutes. */
CASE(a_million_empty_attachments) {
    static char places[1000000];
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    for (int i = 0; i < LENGTH(places); i++) EQUAL(MPI_Win_attach(win, &places[i], 0), MPI_SUCCESS);
    for (int i = LENGTH(places) / 2; i < LENGTH(places) * 3 / 2; i++)
        EQUAL(MPI_Win_detach(win, &places[i % LENGTH(places)]), MPI_SUCCESS);
    CHECK(MPI_Win_detach(win, places) != MPI_SUCCESS);
    MPI_Win_free(&win);
}

CASE(empty_and_adjacent_attachments) {
    int cells[4] = {0}, values[] = {1, 2, 3, 4};
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    for (int i = 0; i < 2; i++) MPI_Win_attach(win, cells, 0);
    for (int i = 0; i < 4; i += 2) MPI_Win_attach(win, &cells[i], 2 * sizeof(int));
    for (int i = 0; i < 2; i++) MPI_Win_detach(win, cells);
    MPI_Aint there = address_on_right(cells);
    MPI_Win_fence(0, win);
    MPI_Put(values, 4, MPI_INT, right, there, 4, MPI_INT, win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < 4; i++) EQUAL(cells[i], i + 1);
    MPI_Win_free(&win);
}

CASE(an_empty_part_that_lies_apart_has_no_address) {
    MPI_Info info = info_of("alloc_shared_noncontig", "true");
    void *base, *part;
    int unit;
    MPI_Aint bytes;
    MPI_Win win;
    MPI_Win_allocate_shared(0, 1, info, MPI_COMM_SELF, &base, &win);
    MPI_Win_shared_query(win, 0, &bytes, &unit, &part);
    CHECK(bytes == 0 && part == NULL);
    MPI_Win_free(&win);
    MPI_Info_free(&info);
}

CASE(a_forked_child_has_its_own_copy) {
    volatile int *block, *part;
    int gate[2], status;
    char byte;
    MPI_Win win;
    MPI_Alloc_mem(sizeof(int), MPI_INFO_NULL, (void *)&block);
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, (void *)&part, &win);
    *block = *part = 1;
    EQUAL(pipe(gate), 0);
    pid_t child = fork();
    if (child == 0) {
        bool is_as_at_the_fork = read(gate[0], &byte, 1) == 1 && *block == 1 && *part == 1;
        *block = *part = 3;
        MPI_Free_mem((void *)block);
        _exit(!is_as_at_the_fork);
    }
    *block = *part = 2;
    EQUAL(write(gate[1], "", 1), 1);
    EQUAL(waitpid(child, &status, 0), child);
    EQUAL(status, 0);
    CHECK(*block == 2 && *part == 2);
    for (int end = 0; end < 2; end++) close(gate[end]);
    MPI_Win_free(&win);
    MPI_Free_mem((void *)block);
}

/* MPICH has about 2,040 communicators to give. */
CASE(many_windows_are_alive_at_once) {
    enum { COUNT = 1900 };
    static MPI_Win windows[COUNT];
    static int cells[COUNT];
    for (int i = 0; i < COUNT; i++)
        MPI_Win_create(&cells[i], sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &windows[i]);
    MPI_Win_fence(0, windows[COUNT - 1]);
    MPI_Put(&rank, 1, MPI_INT, right, 0, 1, MPI_INT, windows[COUNT - 1]);
    MPI_Win_fence(0, windows[COUNT - 1]);
    EQUAL(cells[COUNT - 1], left);
    for (int i = 0; i < COUNT; i++) MPI_Win_free(&windows[i]);
}
