// Prints the nanoseconds that one call takes, in the fastest of many short bursts.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { BURSTS = 300, CALLS = 1000 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void *wait_for_ever(void *unused) {
    int ends[2];
    return pipe(ends) || read(ends[0], ends, 1) ? unused : 0;
}

int main(int count, char **words) {
    char buffer[64];
    long zero = open("/dev/zero", O_RDWR), call[4] = {SYS_getppid};
    if (!strcmp(words[1], "read"))
        memcpy(call, (long[]){SYS_read, zero, (long)buffer, sizeof buffer}, sizeof call);
    if (!strcmp(words[1], "write"))
        memcpy(call, (long[]){SYS_write, zero, (long)buffer, sizeof buffer}, sizeof call);
    int is_clock = !strcmp(words[1], "clock_gettime");
    if (!strcmp(words[1], "flock"))
        memcpy(call, (long[]){SYS_flock, zero, LOCK_SH, 0}, sizeof call);
    if (!strcmp(words[1], "fsync"))
        memcpy(call, (long[]){SYS_fsync, syscall(SYS_memfd_create, "", 0), 0, 0}, sizeof call);
    // These may wait, which matters only with another thread.
    if (*call == SYS_flock || *call == SYS_fsync)
        pthread_create(&(pthread_t){0}, 0, wait_for_ever, 0);
    double best = 1e18;
    for (int burst = 0; burst < BURSTS; burst++) {
        double started = now();
        for (int i = 0; i < CALLS; i++)
            if ((is_clock ? now() : syscall(call[0], call[1], call[2], call[3])) < 0)
                return 1;
        double each = (now() - started) / CALLS;
        if (each < best)
            best = each;
    }
    printf("%f\n", best);
}
