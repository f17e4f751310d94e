/* Ranks that wait for the next one until they are killed: peers SHAPE..., one shape for each rank. The tag is 70 + rank. */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

#define IS(name) (!strcmp(argv[1 + rank], name))

static int value, large[1 << 20];

__attribute__((noinline)) void fetch_halo(int peer, int tag, MPI_Comm group) {
    MPI_Recv(&value, 1, MPI_INT, peer, tag, group, MPI_STATUS_IGNORE);
    value++;
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Comm world = MPI_COMM_WORLD, reversed;
    alarm(120);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &size);
    MPI_Comm_split(world, 0, -rank, &reversed);
    int next = (rank + 1) % size, tag = 70 + rank;

    if (IS("recv")) fetch_halo(next, tag, world);
    if (IS("reversed")) fetch_halo(size - 1 - next, tag, reversed);
    if (IS("anyone")) fetch_halo(MPI_ANY_SOURCE, tag, world);
    if (IS("anytag")) fetch_halo(next, MPI_ANY_TAG, world);
    if (IS("send")) MPI_Send(large, 1 << 20, MPI_INT, next, tag, world);
    if (IS("ssend")) MPI_Ssend(&value, 1, MPI_INT, next, tag, world);
    if (IS("probe")) MPI_Probe(next, tag, world, MPI_STATUS_IGNORE);
    if (IS("sendrecv")) MPI_Sendrecv(&size, 1, MPI_INT, next, tag, &value, 1, MPI_INT, next, tag, world, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
