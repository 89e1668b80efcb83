#include "base/crc32c.h"

#include "base/bytes.h"

#if defined(__x86_64__)
#include <immintrin.h>
#if __has_include(<vpclmulqdqintrin.h>) /* which GCC before 8 lacks */
#define FOLDING __attribute__((target("sse4.2,avx512f,vpclmulqdq")))
#endif
#define HARDWARE __attribute__((target("sse4.2")))
#define HARDWARE_PRESENT() (__builtin_cpu_init(), __builtin_cpu_supports("sse4.2"))
#define STEP_WORD(state, word) _mm_crc32_u64(state, word)
#define STEP_HALF(state, half) _mm_crc32_u32((uint32_t)(state), half)
#define STEP_BYTE(state, byte) _mm_crc32_u8((uint32_t)(state), byte)
#elif defined(__aarch64__) && (defined(__linux__) || defined(__APPLE__))
#ifdef __clang__
#define HARDWARE __attribute__((target("crc")))
#define STEP_WORD(state, word) __builtin_arm_crc32cd((uint32_t)(state), word)
#define STEP_HALF(state, half) __builtin_arm_crc32cw((uint32_t)(state), half)
#define STEP_BYTE(state, byte) __builtin_arm_crc32cb((uint32_t)(state), byte)
#else
#define HARDWARE __attribute__((target("+crc")))
#define STEP_WORD(state, word) __builtin_aarch64_crc32cx((uint32_t)(state), word)
#define STEP_HALF(state, half) __builtin_aarch64_crc32cw((uint32_t)(state), half)
#define STEP_BYTE(state, byte) __builtin_aarch64_crc32cb((uint32_t)(state), byte)
#endif
#ifdef __APPLE__
#define HARDWARE_PRESENT() true
#else
#include <sys/auxv.h>
#define HARDWARE_PRESENT() ((getauxval(AT_HWCAP) & HWCAP_CRC32) != 0)
#endif
#endif

#define REFLECTED_POLYNOMIAL 0x82f63b78U

uint32_t (*sq_crc32c)(uint32_t, const void *, size_t) = sq_crc32c_by_table;

/* by_distance[n][b] is the state left by byte b and then n zero bytes. */
static uint32_t by_distance[8][256];

static uint64_t load_word(const uint8_t *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

static uint32_t step_bit(uint32_t state)
{
    return (state >> 1) ^ ((state & 1) ? REFLECTED_POLYNOMIAL : 0);
}

static uint32_t step_byte(uint32_t state, uint8_t byte)
{
    return by_distance[0][(state ^ byte) & 0xff] ^ (state >> 8);
}

uint32_t sq_crc32c_by_table(uint32_t crc, const void *data, size_t size)
{
    const uint8_t *at = data;
    uint32_t state = ~crc;
    for (; size >= 8; at += 8, size -= 8) {
        uint64_t word = load_word(at) ^ state;
        state = 0;
        for (unsigned i = 0; i < 8; i++)
            state ^= by_distance[7 - i][(word >> (8 * i)) & 0xff];
    }
    for (; size > 0; size--)
        state = step_byte(state, *at++);
    return ~state;
}

/* Of two polynomials, modulo the CRC's. The top bit is the constant term. */
static uint32_t product(uint32_t a, uint32_t b)
{
    uint32_t sum = 0;
    for (; a != 0; a <<= 1, b = step_bit(b))
        sum ^= (a >> 31) ? b : 0;
    return sum;
}

/* Each byte that follows multiplies the first checksum by x to the eighth. */
uint32_t sq_crc32c_combine(uint32_t first, uint32_t second, uint64_t second_size)
{
    for (uint32_t factor = 1U << (31 - 8); second_size > 0; second_size >>= 1) {
        if (second_size & 1)
            first = product(first, factor);
        factor = product(factor, factor);
    }
    return first ^ second;
}

#ifdef HARDWARE
/* The instruction takes three cycles but can start every cycle, so three streams run side by
 * side. A CRC is linear: they are joined by advancing each over the length of the next. */
enum {
    LONG_STREAM = 1344, /* three fill most of a page */
    SHORT_STREAM = 80,
    LONG_ROUND = 3 * LONG_STREAM,
    SHORT_ROUND = 3 * SHORT_STREAM,
};

typedef uint32_t advance_table[4][256];
static advance_table over_long, over_short;

static void fill_advance_table(advance_table table, size_t zeros)
{
    for (unsigned bit = 0; bit < 32; bit++) {
        uint32_t state = 1U << bit;
        for (size_t i = 0; i < zeros; i++)
            state = step_byte(state, 0);
        for (unsigned byte = 0; byte < 256; byte++)
            if (byte & (1U << (bit % 8)))
                table[bit / 8][byte] ^= state;
    }
}

static inline uint64_t advance(advance_table table, uint64_t state)
{
    return table[0][state & 0xff] ^ table[1][(state >> 8) & 0xff] ^ table[2][(state >> 16) & 0xff] ^
           table[3][(state >> 24) & 0xff];
}

HARDWARE static inline uint64_t three_streams(uint64_t first, const uint8_t *at, size_t length,
                                              advance_table table)
{
    uint64_t second = 0, third = 0;
#pragma GCC unroll 10
    for (size_t i = 0; i < length / 8; i++, at += 8) {
        first = STEP_WORD(first, load_word(at));
        second = STEP_WORD(second, load_word(at + length));
        third = STEP_WORD(third, load_word(at + 2 * length));
    }
    return advance(table, advance(table, first) ^ second) ^ third;
}

/* Takes so many bytes, at most a word. `copy` may be NULL. */
static inline uint64_t take_bytes(uint8_t *copy, const uint8_t *data, size_t at, size_t size)
{
    uint64_t word = 0;
    memcpy(&word, data + at, size);
    if (copy) {
        __asm__("" : "+r"(word)); /* or else the compiler might load them again */
        memcpy(copy + at, &word, size);
    }
    return word;
}

/* From `at` on, which is a multiple of 8. */
HARDWARE __attribute__((always_inline)) static inline uint32_t
one_stream(uint64_t state, uint8_t *copy, const uint8_t *data, size_t at, size_t size)
{
    for (size_t words = size & ~(size_t)7; at < words; at += 8)
        state = STEP_WORD(state, take_bytes(copy, data, at, 8));
    if (size & 4) {
        state = STEP_HALF(state, (uint32_t)take_bytes(copy, data, at, 4));
        at += 4;
    }
    for (; at < size; at++)
        state = STEP_BYTE(state, (uint8_t)take_bytes(copy, data, at, 1));
    return ~(uint32_t)state;
}

HARDWARE __attribute__((noinline)) static uint32_t in_rounds(uint64_t state, const uint8_t *at,
                                                             size_t size)
{
    for (; size >= LONG_ROUND; at += LONG_ROUND, size -= LONG_ROUND)
        state = three_streams(state, at, LONG_STREAM, over_long);
    for (; size >= SHORT_ROUND; at += SHORT_ROUND, size -= SHORT_ROUND)
        state = three_streams(state, at, SHORT_STREAM, over_short);
    return one_stream(state, NULL, at, 0, size);
}

#ifdef FOLDING
/* A carry-less multiplication carries 16 bytes forward, to where they are added to later ones, and
 * leaves the checksum as it was. Four vectors of four such lanes run side by side. */
enum {
    LANE = 16,
    VECTOR = 64,
    FOLD_ROUND = 4 * VECTOR,
};

static bool can_fold;
/* For each lane, a pair of factors: to the next round, and to the last lane of the last round. */
static _Alignas(VECTOR) uint64_t to_next_round[2 * VECTOR / LANE], to_end[2 * FOLD_ROUND / LANE];

static uint32_t power_of_x(size_t exponent)
{
    uint32_t state = 1U << 31;
    while (exponent-- > 0)
        state = step_bit(state);
    return state;
}

/* The product of two reflected numbers comes out 33 bits further on. */
static void fill_factors(uint64_t *pair, size_t distance)
{
    pair[0] = power_of_x(8 * distance + 64 - 33);
    pair[1] = power_of_x(8 * distance - 33);
}

static void prepare_to_fold(void)
{
    for (size_t lane = 0; lane < VECTOR / LANE; lane++)
        fill_factors(to_next_round + 2 * lane, FOLD_ROUND);
    for (size_t lane = 0; lane < FOLD_ROUND / LANE - 1; lane++)
        fill_factors(to_end + 2 * lane, FOLD_ROUND - (lane + 1) * LANE);
    can_fold = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq");
}

FOLDING static inline __m512i fold(__m512i from, const uint64_t *factors, __m512i onto)
{
    __m512i by = _mm512_load_si512(factors);
    return _mm512_clmulepi64_epi128(from, by, 0x00) ^ _mm512_clmulepi64_epi128(from, by, 0x11) ^
           onto;
}

/* As take_bytes. */
FOLDING static inline __m512i take_vector(uint8_t *copy, const uint8_t *data, size_t at)
{
    __m512i vector = _mm512_loadu_si512(data + at);
    if (copy) {
        __asm__("" : "+v"(vector));
        _mm512_storeu_si512(copy + at, vector);
    }
    return vector;
}

FOLDING __attribute__((always_inline)) static inline uint32_t
in_folds(uint32_t state, uint8_t *copy, const uint8_t *data, size_t size)
{
    __m512i sums[FOLD_ROUND / VECTOR];
    size_t at = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < FOLD_ROUND / VECTOR; i++, at += VECTOR)
        sums[i] = take_vector(copy, data, at);
    sums[0] ^= _mm512_maskz_set1_epi32(1, (int)state);
    while (size - at >= FOLD_ROUND) {
#pragma GCC unroll 4
        for (size_t i = 0; i < FOLD_ROUND / VECTOR; i++, at += VECTOR)
            sums[i] = fold(sums[i], to_next_round, take_vector(copy, data, at));
    }

    __m512i all = _mm512_maskz_mov_epi64(0xc0, sums[3]); /* the last lane stays where it is */
#pragma GCC unroll 4
    for (size_t i = 0; i < FOLD_ROUND / VECTOR; i++)
        all = fold(sums[i], to_end + i * 2 * VECTOR / LANE, all);
    __m256i half = _mm512_castsi512_si256(all) ^ _mm512_extracti64x4_epi64(all, 1);
    __m128i last = _mm256_castsi256_si128(half) ^ _mm256_extracti128_si256(half, 1);
    uint64_t folded = STEP_WORD(STEP_WORD(0, (uint64_t)last[0]), (uint64_t)last[1]);
    return one_stream(folded, copy, data, at, size);
}

FOLDING __attribute__((noinline)) static uint32_t by_folding(uint32_t state, const uint8_t *data,
                                                             size_t size)
{
    return in_folds(state, NULL, data, size);
}

FOLDING __attribute__((noinline, nonnull)) static uint32_t
copy_by_folding(uint32_t state, uint8_t *copy, const uint8_t *data, size_t size)
{
    return in_folds(state, copy, data, size);
}
#endif

HARDWARE uint32_t sq_crc32c_by_hardware(uint32_t crc, const void *data, size_t size)
{
#ifdef FOLDING
    if (size >= FOLD_ROUND && can_fold)
        return by_folding(~crc, data, size);
#endif
    return sq_crc32c_by_streams(crc, data, size);
}

HARDWARE uint32_t sq_crc32c_by_streams(uint32_t crc, const void *data, size_t size)
{
    return size < SHORT_ROUND ? one_stream(~crc, NULL, data, 0, size) : in_rounds(~crc, data, size);
}

HARDWARE __attribute__((noinline, nonnull)) static uint32_t
copy_in_one_stream(uint32_t state, uint8_t *copy, const uint8_t *data, size_t size)
{
    return one_stream(state, copy, data, 0, size);
}
#endif

uint32_t sq_crc32c_copy(uint32_t crc, void *to, const void *from, size_t size)
{
#ifdef FOLDING
    if (size >= FOLD_ROUND && can_fold && sq_crc32c == sq_crc32c_by_hardware)
        return copy_by_folding(~crc, to, from, size);
#endif
    if (size == 0)
        return crc;
#ifdef HARDWARE
    if (size < SHORT_ROUND && sq_crc32c == sq_crc32c_by_hardware)
        return copy_in_one_stream(~crc, to, from, size);
#endif
    return sq_crc32c(crc, memcpy(to, from, size), size);
}

__attribute__((constructor)) static void choose_implementation(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t state = byte;
        for (unsigned bit = 0; bit < 8; bit++)
            state = step_bit(state);
        by_distance[0][byte] = state;
    }
    for (unsigned distance = 1; distance < 8; distance++)
        for (unsigned byte = 0; byte < 256; byte++)
            by_distance[distance][byte] = step_byte(by_distance[distance - 1][byte], 0);
#ifdef HARDWARE
    if (HARDWARE_PRESENT()) {
        fill_advance_table(over_long, LONG_STREAM);
        fill_advance_table(over_short, SHORT_STREAM);
        sq_crc32c = sq_crc32c_by_hardware;
    }
#endif
#ifdef FOLDING
    prepare_to_fold();
#endif
}
