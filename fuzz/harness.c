/* libFuzzer's entry points. An input is a specimen's number, the user's habits, and then whatever
 * the target splices in. */
#include <stdio.h>
#include <stdlib.h>

#include "base/crc32c.h"
#include "fuzz.h"

enum {
    PREFIX = 2,
    WORD = sizeof(uint64_t),
    SEEDS_PER_SPECIMEN = 3,
    HABIT_INSPECT = 128, /* not always, because it takes several times as long as all the rest */
};

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

static specimen specimens[SPECIMENS];

static uint32_t constant_checksum(uint32_t crc, const void *data, size_t size)
{
    touch_last_byte(data, size);
    return crc;
}

static void run(const uint8_t *data, size_t size, bool sound)
{
    splice s = {.source = &specimens[data[0] % SPECIMENS]};
    s.disk = disk_copy(s.source->disk);
    s.input = sq_parse(data + PREFIX, size - PREFIX);
    target_splice(&s);
    if (data[1] & HABIT_INSPECT) {
        inspect(s.disk, sound);
        follow(s.disk, s.source, sound);
    }
    exercise(s.disk, data[1], sound);
    sim_disk_free(s.disk);
}

/* A seed that did not work would leave the fuzzer at the first error. */
static void write_seed(const char *folder, uint8_t number, uint8_t habits)
{
    char path[4096];
    sq_buffer seed = {0};
    sq_put_bytes(&seed, (uint8_t[]){number, habits}, PREFIX);
    target_splice(&(splice){.source = &specimens[number], .seed = &seed});
    SQ_ASSERT(!seed.failed);
    run(seed.data, seed.size, true);
    (void)snprintf(path, sizeof path, "%s/seed-%u-%u", folder, number, habits);
    FILE *file = fopen(path, "wb");
    SQ_ASSERT(file && fwrite(seed.data, seed.size, 1, file) == 1 && fclose(file) == 0);
    sq_buffer_free(&seed);
}

/* Writes seeds into the folder that SPILLQ_FUZZ_SEEDS names, if it is set. */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static const uint8_t habits[SEEDS_PER_SPECIMEN] = {0, 0x1b, 0x24 | HABIT_INSPECT};
    const char *folder = getenv("SPILLQ_FUZZ_SEEDS");
    (void)argc, (void)argv;
    sq_crc32c = constant_checksum;
    for (uint8_t number = 0; number < SPECIMENS; number++) {
        specimen_make(&specimens[number], number);
        for (unsigned i = 0; folder && i < SEEDS_PER_SPECIMEN; i++)
            write_seed(folder, number, habits[i]);
    }
    specimens_check(specimens);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size >= PREFIX)
        run(data, size, false);
    return 0;
}

/* ---- Mutations that leave every field in its place ---- */

static uint64_t edge_value(unsigned *random)
{
    static const uint64_t edges[] = {
        0,           SQ_PAGE_SIZE,    SQ_MAX_BODY,   SQ_MAX_SEGMENT, SQ_MAX_CAPACITY,
        SQ_MAX_TIME, SQ_MAX_POSITION, SQ_MAX_OBJECT, SQ_NEVER,       SQ_MAX_DEFINITION,
    };
    uint64_t edge = edges[(size_t)rand_r(random) % (sizeof edges / sizeof *edges)];
    return edge + (uint64_t)(rand_r(random) % 4 - 2);
}

static void mutate_field(uint8_t *fields, size_t size, unsigned *random)
{
    size_t places = (size - WORD) / 4 + 1;
    uint8_t *at = fields + (size_t)rand_r(random) % places * 4;
    uint64_t value = edge_value(random);
    size_t width = rand_r(random) % 2 ? WORD : 4;
    switch (rand_r(random) % 4) {
    case 0:
        memcpy(at, &value, width);
        break;
    case 1:
        memmove(at, fields + (size_t)rand_r(random) % places * 4, width);
        break;
    default:
        LLVMFuzzerMutate(at, WORD, WORD);
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned random)
{
    if (!target_has_fixed_layout || size < PREFIX + WORD)
        return LLVMFuzzerMutate(data, size, most);
    if (rand_r(&random) % 8 == 0)
        data[1] = (uint8_t)rand_r(&random);
    mutate_field(data + PREFIX, size - PREFIX, &random);
    return size;
}
