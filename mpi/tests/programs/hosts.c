/* usage: hosts sessions | shared | spawned FARSIDE
 *
 * Windows that Farside leaves to the host, beside those that it serves. */
#include <farside_mpi.h>
#include <stdlib.h>

#define CHECK(condition)                                                                           \
    ((condition) ? 0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _Exit(1), 0))

/* As mpi4py's wheels find them, on a host that has none. */
#if MPI_VERSION < 4
int MPI_Get_c(void *, MPI_Count, MPI_Datatype, int, MPI_Aint, MPI_Count, MPI_Datatype, MPI_Win)
    __attribute__((weak));
int MPI_Win_shared_query_c(MPI_Win, int, MPI_Aint *, MPI_Aint *, void *) __attribute__((weak));
#endif

/* MPICH has no room for UCX's address in the name of a port. */
#ifdef OPEN_MPI
#define HAS_PORTS 1
#else
#define HAS_PORTS 0
#endif

enum { INTS = 8 };
typedef enum { HOST, FARSIDE } Owner;

/* One of Farside's, if there is one, whose requests mix with the host's. */
static MPI_Win served = MPI_WIN_NULL;

static void check_owner(MPI_Win win, Owner owner) {
    int number, class, length;
    char text[MPI_MAX_ERROR_STRING];
    if (!farside_mpi_has_notify()) return;
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    int code = MPIX_Win_get_num_notify(win, 0, &number);
    MPI_Win_set_errhandler(win, MPI_ERRORS_ARE_FATAL);
    MPI_Error_class(code, &class);
    MPI_Error_string(code, text, &length);
    CHECK(class == (owner == HOST ? MPI_ERR_UNSUPPORTED_OPERATION : MPI_SUCCESS));
    CHECK(owner == FARSIDE || strstr(text, "left this window to the MPI library"));
}

/* Makes every kind of call on a window of INTS ints at each of two ranks, and frees it. */
static void use(MPI_Win win, MPI_Comm comm, int *mine, Owner owner) {
    int me, flag, one = 1, two = 2, got[6] = {0}, unused;
    MPI_Aint *bytes;
    MPI_Group all, other;
    MPI_Info info;
    MPI_Request requests[5] = {[4] = MPI_REQUEST_NULL};
    check_owner(win, owner);
    MPI_Comm_rank(comm, &me);
    int peer = 1 - me;
    memset(mine, 0, INTS * sizeof(int));
    MPI_Win_get_attr(win, MPI_WIN_SIZE, &bytes, &flag);
    CHECK(flag && *bytes == INTS * sizeof(int));
    MPI_Win_get_info(win, &info);
    MPI_Win_set_info(win, info);
    MPI_Info_free(&info);
    MPI_Win_get_group(win, &all);
    MPI_Group_incl(all, 1, &peer, &other);

    MPI_Win_fence(0, win);
    MPI_Put(&one, 1, MPI_INT, peer, 0, 1, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (int tests = 0; tests < 2; tests++) {
        MPI_Win_post(other, 0, win);
        MPI_Win_start(other, 0, win);
        MPI_Accumulate(&one, 1, MPI_INT, peer, 1, 1, MPI_INT, MPI_SUM, win);
        MPI_Win_complete(win);
        if (!tests) MPI_Win_wait(win);
        for (flag = !tests; !flag;) MPI_Win_test(win, &flag);
    }
    MPI_Barrier(comm);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, win);
    MPI_Get(&got[0], 1, MPI_INT, peer, 0, 1, MPI_INT, win);
    MPI_Win_flush_local(peer, win);
    MPI_Fetch_and_op(&one, &got[1], MPI_INT, peer, 1, MPI_SUM, win);
    MPI_Win_flush(peer, win);
    MPI_Compare_and_swap(&two, &one, &got[2], MPI_INT, peer, 0, win);
    MPI_Get_accumulate(&one, 1, MPI_INT, &got[3], 1, MPI_INT, peer, 1, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_unlock(peer, win);
    MPI_Barrier(comm);

    MPI_Win_lock_all(0, win);
    MPI_Rput(&two, 1, MPI_INT, peer, 2, 1, MPI_INT, win, &requests[0]);
    MPI_Raccumulate(&two, 1, MPI_INT, peer, 3, 1, MPI_INT, MPI_SUM, win, &requests[1]);
    MPI_Rget(&got[4], 1, MPI_INT, peer, 0, 1, MPI_INT, win, &requests[2]);
    MPI_Rget_accumulate(&one, 1, MPI_INT, &got[5], 1, MPI_INT, peer, 1, 1, MPI_INT, MPI_SUM, win,
                        &requests[3]);
    if (served != MPI_WIN_NULL) MPI_Rget(&unused, 1, MPI_INT, 0, 0, 1, MPI_INT, served, &requests[4]);
    MPI_Waitall(5, requests, MPI_STATUSES_IGNORE);
    MPI_Win_flush_local_all(win);
    MPI_Win_flush_all(win);
    if (farside_mpi_has_notify()) {
        MPI_Get_c(&flag, 1, MPI_INT, peer, 1, 1, MPI_INT, win);
        MPI_Win_flush(peer, win);
        CHECK(flag == 5);
    }
    MPI_Barrier(comm);
    MPI_Win_sync(win);
    CHECK(!memcmp(got, (int[]){1, 2, 1, 3, 2, 4}, sizeof got));
    CHECK(!memcmp(mine, (int[INTS]){2, 5, 2, 2}, INTS * sizeof(int)));
    MPI_Win_unlock_all(win);

    MPI_Group_free(&all);
    MPI_Group_free(&other);
    MPI_Win_free(&win);
    CHECK(win == MPI_WIN_NULL);
}

static void use_each_flavour(MPI_Comm comm, Owner owner) {
    int *mine;
    MPI_Win win;
    MPI_Win_allocate(INTS * sizeof(int), sizeof(int), MPI_INFO_NULL, comm, &mine, &win);
    use(win, comm, mine, owner);
    MPI_Alloc_mem(INTS * sizeof(int), MPI_INFO_NULL, &mine);
    MPI_Win_create(mine, INTS * sizeof(int), sizeof(int), MPI_INFO_NULL, comm, &win);
    use(win, comm, mine, owner);
    MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &win);
    check_owner(win, owner);
    MPI_Win_attach(win, mine, sizeof(int));
    MPI_Win_detach(win, mine);
    MPI_Win_free(&win);
    MPI_Free_mem(mine);
}

static void start(void) {
    static int cell;
    MPI_Init(NULL, NULL);
    MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &served);
    check_owner(served, FARSIDE);
    MPI_Win_lock_all(0, served);
}

static void finish(void) {
    MPI_Win_unlock_all(served);
    MPI_Win_free(&served);
    MPI_Finalize();
}

#ifdef MPI_SESSION_NULL
/* Before MPI_Init, beside it and after MPI_Finalize. */
static void sessions(void) {
    int *mine;
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm, copy;
    MPI_Win lasting;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "hosts", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    use_each_flavour(comm, HOST);
    start();
    use_each_flavour(comm, HOST);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    use_each_flavour(copy, FARSIDE);
    MPI_Comm_free(&copy);
    MPI_Win_allocate(INTS * sizeof(int), sizeof(int), MPI_INFO_NULL, comm, &mine, &lasting);
    finish();
    use(lasting, comm, mine, HOST);
    use_each_flavour(comm, HOST);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}
#endif

/* The host sees one node, and Farside two. */
static void shared(void) {
    int *mine, *first, me;
    MPI_Aint bytes, unit = -1;
    MPI_Win win;
    start();
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Win_allocate_shared(INTS * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &mine,
                            &win);
    MPI_Win_shared_query_c(win, 0, &bytes, &unit, &first);
    CHECK(first + INTS * me == mine && unit == sizeof(int));
    use(win, MPI_COMM_WORLD, mine, HOST);
    use_each_flavour(MPI_COMM_WORLD, FARSIDE);
    finish();
}

static void use_merged(MPI_Comm other, int is_child) {
    MPI_Comm both;
    MPI_Intercomm_merge(other, is_child, &both);
    use_each_flavour(both, HOST);
    MPI_Comm_free(&both);
}

/* One child is started as programs do it, and one as a job of Farside's, which also connects. */
static void spawned(char *program, char *farside) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm other, connected;
    start();
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        use_merged(other, 1);
        MPI_Bcast(port, sizeof port, MPI_CHAR, 0, other);
        if (*port) {
            MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &connected);
            use_merged(connected, 1);
            MPI_Comm_disconnect(&connected);
        }
        MPI_Comm_disconnect(&other);
        finish();
        exit(0);
    }
    char *arguments[] = {"mpi", program, "spawned", farside, NULL};
    for (int is_job = 0; is_job < 2; is_job++) {
        int connects = is_job && HAS_PORTS;
        MPI_Comm_spawn(is_job ? farside : program, is_job ? arguments : arguments + 2, 1,
                       MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
        use_merged(other, 0);
        if (connects) MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Bcast(port, sizeof port, MPI_CHAR, MPI_ROOT, other);
        if (connects) {
            MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &connected);
            use_merged(connected, 0);
            MPI_Comm_disconnect(&connected);
            MPI_Close_port(port);
        }
        MPI_Comm_disconnect(&other);
    }
    finish();
}

int main(int argc, char **argv) {
    if (argc > 2)
        spawned(argv[0], argv[2]);
    else if (!strcmp(argv[1], "shared"))
        shared();
    else
#ifdef MPI_SESSION_NULL
        sessions();
#else
        return 1;
#endif
    puts("all right");
}
