/* MPI ranks that leave the CPUs to the watcher that is being measured: sleeper SECONDS. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    puts("started");
    fflush(stdout);
    sleep(atoi(argv[1]));
    return MPI_Finalize();
}
