/* Sends itself signals until its standard input ends, and exits 0 only if each arrived and no wait was cut short. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <unistd.h>

static volatile sig_atomic_t received;

static void count(int signal) { received++; }

static void *wait_for_ever(void *unused) {
    struct epoll_event event;
    epoll_wait(epoll_create1(0), &event, 1, -1);
    _exit(2);
}

int main(void) {
    struct pollfd input = {0, POLLIN};
    pthread_t thread;
    signal(SIGUSR1, count);
    pthread_create(&thread, NULL, wait_for_ever, NULL);
    usleep(100000);
    if (write(1, "\n", 1) != 1) return 3;
    for (int sent = 1; poll(&input, 1, 0) <= 0; sent++) {
        raise(SIGUSR1);
        if (received != sent) return 1;
    }
    return 0;
}
