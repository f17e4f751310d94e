/* MPI programs that go wrong, or only seem to, in the ways that real ones do: applications CASE [RANK]. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

__attribute__((noinline)) static void compute(int seconds) {
    for (time_t end = time(NULL) + seconds; time(NULL) < end;)
        for (volatile int i = 0; i < 1000000; i++) {}
}

__attribute__((noinline)) static int recurse(int depth) {
    volatile char frame[1 << 16];
    frame[0] = (char)depth;
    return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}

int main(int argc, char **argv) {
    int rank, size, numbers[8] = {0};
    MPI_Comm own;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *name = argv[1];
    int chosen = rank == (argc > 2 ? atoi(argv[2]) : size - 1);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) { puts("started"); fflush(stdout); }

    if (!strcmp(name, "deadlock")) MPI_Recv(numbers, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (!strcmp(name, "compute")) compute(60);
    if (!strcmp(name, "overflow") && chosen) recurse(0);
    if (!strcmp(name, "truncate") && rank == 0) MPI_Send(numbers, 8, MPI_INT, size - 1, 0, MPI_COMM_WORLD);
    if (!strcmp(name, "truncate") && chosen) MPI_Recv(numbers, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (!strcmp(name, "warn")) fputs("ERROR: cannot open file input.txt, using the defaults\n", stderr), compute(4);
    if (!strcmp(name, "dapl") && chosen) {
        fprintf(stderr, "[%d:n2] unexpected DAPL event 0x4003\n", rank);
        for (;;) pause();
    }
    if (!strcmp(name, "abandon") && chosen) exit(3);
    if (!strcmp(name, "abandon")) compute(7), puts("own work done"), exit(0);
    if (!strncmp(name, "restart", 7) && rank == 0) fputs("ERROR: no restart file\n", stderr);
    if (!strncmp(name, "restart", 7)) MPI_Barrier(MPI_COMM_WORLD);
    if (!strcmp(name, "restart-abort") && chosen) MPI_Abort(MPI_COMM_WORLD, 7);
    if (!strcmp(name, "restart")) pause();
    if (!strcmp(name, "unset") && chosen) MPI_Send(numbers, 1, MPI_INT, 0, 0, (MPI_Comm)0);
    if (!strcmp(name, "split")) MPI_Comm_split(MPI_COMM_WORLD, rank, 0, &own);
    if (!strcmp(name, "split") && chosen) MPI_Send(numbers, 1, MPI_INT, 1, 0, own);
    if (!strcmp(name, "litter") && chosen) fclose(fopen("/dev/shm/litter", "w")), raise(SIGKILL);

    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    if (!strcmp(name, "postprocess") && chosen) compute(5), puts("postprocessed");
    return !strcmp(name, "return2") && chosen ? 2 : 0;
}
