/* With LIBRARY defined, an MPI that nobody has heard of. Without, a program that uses it. */
#include <stdio.h>
#include <string.h>

int MPI_Init(int *argc, char ***argv);
int MPI_Win_create_dynamic(long info, long comm, long *win);

#ifdef LIBRARY

int PMPI_Init(int *argc, char ***argv) {
    (void)argc, (void)argv;
    return 0;
}

int PMPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    *provided = required;
    return PMPI_Init(argc, argv);
}

int PMPI_Get_library_version(char *version, int *length) {
    *length = strlen(strcpy(version, "Stranger MPI 1.0"));
    return 0;
}

int PMPI_Win_create_dynamic(long info, long comm, long *win) {
    *win = info + comm;
    puts("the host made a window");
    return 0;
}

#define ALIAS(name) extern __typeof__(P##name) name __attribute__((weak, alias("P" #name)))
ALIAS(MPI_Init);
ALIAS(MPI_Init_thread);
ALIAS(MPI_Get_library_version);
ALIAS(MPI_Win_create_dynamic);

#else

int main(int argc, char **argv) {
    long win;
    MPI_Init(&argc, &argv);
    MPI_Win_create_dynamic(0, 1, &win);
    puts("the program went on");
    return 0;
}

#endif
