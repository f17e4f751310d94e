/* Ranks that wait or work until they are killed: waits HOW. Each first prints "RANK PID". */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

__attribute__((noinline)) static void *compute(void *unused) {
    for (volatile unsigned long turns = 0;; turns++) {}
    return unused;
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    int rank, provided, value = 0, sum;
    pthread_t worker;
    alarm(120);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("%d %d\n", rank, getpid());
    fflush(stdout);
    if (!strcmp(how, "chatter"))
        for (long turn = 0; turn < 1L << 60; turn++) MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 1) {
        if (!strcmp(how, "thread")) pthread_create(&worker, NULL, compute, NULL);
        MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (strcmp(how, "finalize")) {
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
