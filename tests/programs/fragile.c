/* A healthy program whose system calls fail if a thread is stopped in them: fragile error|finalize [MEGABYTES].
 * It gives a reason to be looked at, and works until the file "end" exists. */
#include <errno.h>
#include <mpi.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

static int pipe_ends[2];
static char block[4 << 20];
static struct timeval timeout = {0, 300000};

static void check(int holds, const char *call) {
    if (!holds) perror(call), _exit(1);
}

static void *reads(void *unused) {
    int pair[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    for (char byte;;) check(read(pair[0], &byte, 1) < 0 && errno == EAGAIN, "read");
    return unused;
}

static void *accepts(void *unused) {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    bind(listener, (void *)&(struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}}, sizeof(struct sockaddr_in));
    listen(listener, 1);
    setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    for (;;) check(accept(listener, NULL, NULL) < 0 && errno == EAGAIN, "accept");
    return unused;
}

static void *writes(void *unused) {
    for (;;) check(write(pipe_ends[1], block, sizeof block) == sizeof block, "write");
    return unused;
}

static void *drains(void *unused) {
    for (char some[1 << 16];; usleep(2000)) check(read(pipe_ends[0], some, sizeof some) > 0, "drain");
    return unused;
}

static void *computes_and_waits(void *unused) {
    for (int events = epoll_create1(0);;) {
        for (volatile int i = 0; i < 100000; i++) {}
        check(epoll_wait(events, &(struct epoll_event){}, 1, 1) == 0, "epoll_wait");
    }
    return unused;
}

int main(int argc, char **argv) {
    int rank, leaves = !strcmp(argv[1], "finalize");
    void *(*work[])(void *) = {reads, accepts, writes, drains, computes_and_waits};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (leaves) MPI_Finalize();
    if (rank == 0) {
        size_t bytes = (size_t)(argc > 2 ? atoi(argv[2]) : 1) << 20;
        memset(malloc(bytes), 1, bytes);
        check(!pipe(pipe_ends), "pipe");
        for (int i = 0; i < 5; i++) pthread_create(&(pthread_t){0}, NULL, work[i], NULL);
        if (!leaves) fputs("ERROR: cannot open file input.txt, using the defaults\n", stderr);
        puts("working");
        fflush(stdout);
    }
    while ((rank == 0 || !leaves) && access("end", F_OK)) usleep(50000);
    if (rank == 0) puts("done");
    return leaves ? 0 : MPI_Finalize();
}

#ifdef DEBUG_BYTES
__asm__(".section .debug_ranges\n.fill " DEBUG_BYTES "\n.text");
#endif
