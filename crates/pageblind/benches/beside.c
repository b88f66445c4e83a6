// A counter in the same page as generated code.
#include <string.h>
#include <sys/mman.h>

enum { ROUNDS = 100000 };

int main(void) {
    int rights = PROT_READ | PROT_WRITE | PROT_EXEC, sum = 0;
    char *page = mmap(0, 4096, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, "\xb8\1\0\0\0\xc3", 6); // mov eax, 1; ret
    for (int round = 0; round < ROUNDS; round++) {
        ((volatile long *)page)[256]++;
        sum += ((int (*)(void))page)();
    }
    return sum != ROUNDS;
}
