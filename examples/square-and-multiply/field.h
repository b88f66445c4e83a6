/* Constant-time arithmetic modulo 2^61 - 1, and a main() that raises 3 to a secret power. */
#include <stdint.h>
#include <stdio.h>

#define MODULUS ((UINT64_C(1) << 61) - 1)
#define EXPONENT_BYTES 32

/* A real library's routines have other code between them, and so lie on different pages.
 * Alignment alone would not do: rewriting drops padding. */
#define OWN_PAGE __attribute__((noinline, no_reorder, aligned(4096)))
#define OTHER_CODE __asm__(".text; .rept 410; movabs $0, %rax; .endr; ret")

static inline uint64_t reduce(unsigned __int128 product) {
    uint64_t sum = ((uint64_t)product & MODULUS) + (uint64_t)(product >> 61);
    return (sum & MODULUS) + (sum >> 61);
}

OWN_PAGE uint64_t square(uint64_t a) {
    return reduce((unsigned __int128)a * a);
}

OTHER_CODE;

OWN_PAGE uint64_t multiply(uint64_t a, uint64_t b) {
    return reduce((unsigned __int128)a * b);
}

OTHER_CODE;

/* The exponent has its most significant byte first. */
OWN_PAGE uint64_t power(uint64_t base, const uint8_t exponent[EXPONENT_BYTES]);

int main(int argc, char **argv) {
    uint8_t exponent[EXPONENT_BYTES];
    FILE *input = argc > 1 ? fopen(argv[1], "rb") : stdin;
    if (!input || fread(exponent, sizeof exponent, 1, input) != 1) {
        fprintf(stderr, "expected an exponent of %d bytes\n", EXPONENT_BYTES);
        return 1;
    }
    /* Raw bytes: printf would branch on the digits. */
    uint64_t result = power(3, exponent);
    return fwrite(&result, sizeof result, 1, stdout) != 1;
}
