/* Multiplies only for a one bit, so the pages that run spell out the exponent. */
#include "field.h"

uint64_t power(uint64_t base, const uint8_t exponent[EXPONENT_BYTES]) {
    uint64_t result = 1;
    for (int i = 0; i < 8 * EXPONENT_BYTES; i++) {
        result = square(result);
        if (exponent[i / 8] >> (7 - i % 8) & 1)
            result = multiply(result, base);
    }
    return result;
}
