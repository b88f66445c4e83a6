/* Multiplies for every bit, and keeps the product or not by a mask. */
#include "field.h"

uint64_t power(uint64_t base, const uint8_t exponent[EXPONENT_BYTES]) {
    uint64_t result = 1;
    for (int i = 0; i < 8 * EXPONENT_BYTES; i++) {
        result = square(result);
        uint64_t mask = -(uint64_t)(exponent[i / 8] >> (7 - i % 8) & 1);
        /* Hides the mask's two values from the compiler, which could bring the branch back. */
        __asm__("" : "+r"(mask));
        result ^= mask & (result ^ multiply(result, base));
    }
    return result;
}
