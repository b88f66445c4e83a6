// Ways to use memory: `shapes WAY COUNT`.
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, MIB = 1 << 20 };

static volatile char *map(long size, int file) {
    int flags = MAP_PRIVATE | MAP_NORESERVE | (file < 0 ? MAP_ANONYMOUS : 0);
    void *start = mmap(0, size, PROT_READ | (file < 0 ? PROT_WRITE : 0), flags, file, 0);
    return start == MAP_FAILED ? exit(1), NULL : start;
}

static void read_each(volatile char *memory, long size, long stride) {
    for (long at = 0; at < size; at += stride)
        memory[at];
}

static void leave(int signal) {
    _exit(0);
}

int main(int, char **words) {
    long count = atol(words[2]), size = count * MIB;
    if (!strcmp(words[1], "sparse")) {
        volatile char *memory = map(size / 4, -1);
        for (long at = 0; at < size / 4; at += MIB / 4)
            memory[at] = 1;
        read_each(memory, size / 4, MIB / 4);
    } else if (!strcmp(words[1], "file")) {
        read_each(map(size, open("weights", O_RDONLY)), size, 16 * MIB);
    } else if (!strcmp(words[1], "zeros")) {
        read_each(map(size, -1), size, PAGE);
    } else if (!strcmp(words[1], "dense")) {
        read_each(memset((char *)map(size, -1), 1, size), size, PAGE);
    } else if (!strcmp(words[1], "guard")) {
        while (count--) {
            volatile char *memory = map(5 * PAGE, -1);
            if (mprotect((char *)memory, PAGE, PROT_NONE))
                return 1;
            memory[PAGE] = 1;
        }
    } else {
        signal(SIGINT, leave);
        for (write(1, "\n", 1);;)
            memset((char *)map(size, -1), 1, size);
    }
}
