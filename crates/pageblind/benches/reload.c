// Loads and unloads modules, and prints for each the median milliseconds and the mean switches of
// level. Its first argument is the simulator's MSR that counts those.
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define ROUNDS 21
#define IS_COMPRESSED 4

static double now(void) {
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static int compare(const void *one, const void *other) {
    return (*(double *)one > *(double *)other) - (*(double *)one < *(double *)other);
}

static long switches(const char *counter) {
    long count = 0;

    pread(open("/dev/cpu/0/msr", O_RDONLY), &count, sizeof(count), atol(counter));
    return count;
}

int main(int count, char **paths) {
    for (int index = 2; index < count; index++) {
        int file = open(paths[index], O_RDONLY);
        char *name = strtok(basename(paths[index]), ".");
        long before = switches(paths[1]);
        double times[ROUNDS];

        for (int round = 0; round < ROUNDS; round++) {
            double start = now();

            if (syscall(SYS_finit_module, file, "", IS_COMPRESSED) ||
                syscall(SYS_delete_module, name, 0))
                return perror(name), 1;
            times[round] = now() - start;
        }
        qsort(times, ROUNDS, sizeof(*times), compare);
        // The last module's start is released a moment later.
        usleep(200000);
        printf("%s %.2f %.1f\n", name, times[ROUNDS / 2],
               (switches(paths[1]) - before) / (double)ROUNDS);
    }
}
