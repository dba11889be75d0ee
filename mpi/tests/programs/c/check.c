#include "check.h"

int class_of(int code) {
    int class;
    MPI_Error_class(code, &class);
    return class;
}

Window open_window(Flavour flavour, MPI_Aint bytes) {
    Window w = {.flavour = flavour, .starts = calloc(ranks, sizeof(MPI_Aint))};
    MPI_Aint start = 0;
    switch (flavour) {
    case CREATE:
        w.base = malloc(bytes);
        MPI_Win_create(w.base, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
        break;
    case ALLOC_MEM:
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &w.base);
        MPI_Win_create(w.base, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
        break;
    case ALLOCATE:
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.base, &w.win);
        break;
    case SHARED:
        MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.base, &w.win);
        break;
    default:
        w.base = malloc(bytes);
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
        MPI_Win_attach(w.win, w.base, bytes);
        MPI_Get_address(w.base, &start);
    }
    memset(w.base, 0, bytes);
    /* Also keeps every origin back until its target is zeroed. */
    MPI_Allgather(&start, 1, MPI_AINT, w.starts, 1, MPI_AINT, MPI_COMM_WORLD);
    return w;
}

void close_window(Window *window) {
    if (window->flavour == DYNAMIC) {
        MPI_Barrier(MPI_COMM_WORLD);
        EQUAL(MPI_Win_detach(window->win, window->base), MPI_SUCCESS);
    }
    EQUAL(MPI_Win_free(&window->win), MPI_SUCCESS);
    CHECK(window->win == MPI_WIN_NULL);
    if (window->flavour == ALLOC_MEM) MPI_Free_mem(window->base);
    if (window->flavour == CREATE || window->flavour == DYNAMIC) free(window->base);
    free(window->starts);
}

MPI_Aint at(const Window *window, int target, MPI_Aint byte) {
    return MPI_Aint_add(window->starts[target], byte);
}

MPI_Aint at_int(const Window *window, int target, MPI_Aint index) {
    return at(window, target, index * (MPI_Aint)sizeof(int));
}

void settle(const Window *window) {
    MPI_Win_flush_all(window->win);
    MPI_Win_sync(window->win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(window->win);
}

MPI_Comm node_comm(void) {
    const char *per_node = getenv("FARSIDE_RANKS_PER_NODE");
    MPI_Comm node;
    MPI_Comm_split(MPI_COMM_WORLD, per_node ? rank / atoi(per_node) : 0, rank, &node);
    return node;
}

MPI_Group group_of(int world_rank) {
    MPI_Group world, group;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &world_rank, &group);
    MPI_Group_free(&world);
    return group;
}

MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

MPI_Info info_of(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}
