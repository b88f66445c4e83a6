/* embedding MODE IDS: a table of 30,522 rows of 384 floats, as a small language model has.
 * Each 16-bit number in IDS copies a row ("memory", "file") or counts itself ("count").
 * With "large", the table is four times as long. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ROWS 30522L
#define ROW 1536

static uint16_t ids[1 << 15];
static uint32_t counts[ROWS];
static volatile size_t length = ROW;
static char row[ROW] __attribute__((aligned(4096)));

static char *made(long size) {
    char *table = malloc(size);
    for (long at = 0; at < size; at += 512)
        table[at] = at >> 9;
    return table;
}

static char *from_file(void) {
    return mmap(0, ROWS * ROW, PROT_READ, MAP_PRIVATE | MAP_POPULATE, open("table", O_RDONLY), 0);
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    int tallies = !strcmp(argv[1], "count");
    long size = ROWS * ROW * (strcmp(argv[1], "large") ? 1 : 4);
    char *table = !strcmp(argv[1], "file") ? from_file() : tallies ? 0 : made(size);
    long count = read(open(argv[2], O_RDONLY), ids, sizeof ids) / 2;
    for (long i = 0; i < count; i++) {
        if (tallies)
            counts[ids[i] % ROWS]++;
        else if (write(1, memmove(row, table + ids[i] % ROWS * ROW, length), 8) != 8)
            return 1;
    }
    return tallies && write(1, counts, sizeof counts) != sizeof counts;
}
