/* MPI ranks for the watcher that is being measured: sleeper SECONDS [waiting | working].
 * All sleep; or only rank 0 does, and the others wait for it; or all compute and reduce in turns. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void work(int seconds) {
    for (double started = MPI_Wtime(), spent = 0; spent < seconds;) {
        for (volatile int turn = 0; turn < 1000000; turn++) {}
        spent = MPI_Wtime() - started;
        MPI_Allreduce(MPI_IN_PLACE, &spent, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    puts("started");
    fflush(stdout);
    if (argc > 2 && !strcmp(argv[2], "working")) work(atoi(argv[1]));
    else if (argc < 3 || rank == 0) sleep(atoi(argv[1]));
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
