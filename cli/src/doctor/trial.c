/* The job of `mpi-check doctor --run`: the ranks count each other. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int one = 1, ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("trial %s.%s %d\n", getenv("SLURM_JOB_ID"), getenv("SLURM_STEP_ID"), ranks);
    return MPI_Finalize();
}
