/* usage: cases plain|single|funneled|serialized|multiple [all | PREFIX | -PREFIX]...
 *
 * Starts MPI at that thread level, and runs the cases whose names start with a PREFIX and with no
 * -PREFIX. The first wrong result ends the job. */
#include "check.h"

#include <stdarg.h>
#include <stdio.h>

int rank, ranks, left, right;

static Case cases[256];
static int case_count;
static char current[200], detail[200];

void add_case(Case added) {
    if (case_count == LENGTH(cases)) abort();
    cases[case_count++] = added;
}

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

void context(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
}

void check_equal(long long found, long long expected, const char *what, const char *file,
                 int line) {
    if (found == expected) return;
    fprintf(stderr, "%s [%s], rank %d, %s:%d: %s is %lld, not %lld\n", current, detail, rank,
            base_name(file), line, what, found, expected);
    /* MPI_Abort can end the launcher before it has passed the line on. */
    _Exit(1);
}

static void start(const char *level) {
    const char *names[] = {"single", "funneled", "serialized", "multiple"};
    int levels[] = {MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED,
                    MPI_THREAD_MULTIPLE};
    for (int i = 0; i < LENGTH(names); i++) {
        if (strcmp(level, names[i])) continue;
        int provided, queried;
        MPI_Init_thread(NULL, NULL, levels[i], &provided);
        MPI_Query_thread(&queried);
        CHECK(provided >= levels[i]);
        EQUAL(queried, provided);
        return;
    }
    CHECK(!strcmp(level, "plain"));
    MPI_Init(NULL, NULL);
}

static bool is_chosen(char **filters) {
    bool chosen = false;
    for (; *filters; filters++) {
        bool excludes = **filters == '-';
        const char *prefix = *filters + excludes;
        if (strcmp(prefix, "all") && strncmp(current, prefix, strlen(prefix))) continue;
        if (excludes) return false;
        chosen = true;
    }
    return chosen;
}

static void run(const Case *chosen, bool one_node) {
    const char *names[] = {"create", "alloc_mem", "allocate", "shared", "dynamic"};
    size_t length = strlen(current);
    /* The last line printed names the case that hangs. */
    if (rank == 0) puts(current);
    fflush(stdout);
    *detail = 0;
    if (chosen->once) chosen->once();
    for (Flavour flavour = 0; chosen->flavoured && flavour < FLAVOURS; flavour++) {
        snprintf(current + length, sizeof current - length, " on %s", names[flavour]);
        if (flavour != SHARED || one_node) chosen->flavoured(flavour);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    CHECK(argc > 2);
    start(argv[1]);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(ranks >= 2);
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;

    int neighbours, ran = 0;
    MPI_Comm node = node_comm();
    MPI_Comm_size(node, &neighbours);
    MPI_Comm_free(&node);

    for (const Case *next = cases; next < cases + case_count; next++) {
        const char *file = base_name(next->file);
        snprintf(current, sizeof current, "%.*s/%s", (int)strcspn(file, "."), file, next->name);
        if (!is_chosen(argv + 2)) continue;
        run(next, neighbours == ranks);
        ran++;
    }
    CHECK(ran > 0);
    MPI_Finalize();
    if (rank == 0) puts("all right");
    return 0;
}
