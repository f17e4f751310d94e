/* MPI ranks for the watcher that is being measured: sleeper SECONDS [waiting].
 * All sleep; or only rank 0 does, and the others wait for it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    puts("started");
    fflush(stdout);
    if (argc < 3 || rank == 0) sleep(atoi(argv[1]));
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
