/* Dies in the way that is asked for, once its standard input ends: crashes HOW. */
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int *volatile nowhere;
static void (*volatile no_function)(void);

__attribute__((always_inline)) static inline void store(void) { *nowhere = 1; }
__attribute__((noinline)) static void *crash(void *unused) { store(); return unused; }
__attribute__((noinline)) static int recurse(volatile int depth) { return depth < 0 ? 0 : recurse(depth + 1) + depth; }

static void print_and_abort(int signal) {
    void *frames[32];
    backtrace_symbols_fd(frames, backtrace(frames, 32), 2);
    abort();
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    pthread_t thread;
    char byte;
    if (!strcmp(how, "handler")) signal(SIGSEGV, print_and_abort);
    if (read(0, &byte, 1) < 0) return 1;
    if (!strcmp(how, "thread")) pthread_create(&thread, NULL, crash, NULL), pthread_join(thread, NULL);
    if (!strcmp(how, "child") && fork()) return wait(NULL), 3;
    if (!strcmp(how, "overflow")) return recurse(0);
    if (!strcmp(how, "jump")) no_function();
    crash(NULL);
    return 0;
}
