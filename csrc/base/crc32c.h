/* CRC32C (Castagnoli), on the processor's own instruction where it has one. */
#ifndef SQ_CRC32C_H
#define SQ_CRC32C_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Extends `crc`, which is 0 for no bytes. */
extern uint32_t (*sq_crc32c)(uint32_t crc, const void *data, size_t size);

/* The same for a copy that it makes. The checksum is that of the copy, even if the original changes
 * meanwhile. */
uint32_t sq_crc32c_copy(uint32_t crc, void *to, const void *from, size_t size);

/* The checksum of two runs of bytes, from that of each. Its cost grows with the logarithm of the
 * size. */
uint32_t sq_crc32c_combine(uint32_t first, uint32_t second, uint64_t second_size);

/* The fallback, which tests compare with the hardware. */
uint32_t sq_crc32c_by_table(uint32_t crc, const void *data, size_t size);

/* What a processor without wide carry-less multiplication uses, which tests compare too. It exists
 * only where there may be an instruction. */
uint32_t sq_crc32c_by_streams(uint32_t crc, const void *data, size_t size);

/* The same as sq_crc32c of three words, for which a call would cost more than the work. */
#if defined(__x86_64__)
uint32_t sq_crc32c_by_hardware(uint32_t crc, const void *data, size_t size);

static inline uint32_t sq_crc32c_words(uint32_t crc, uint64_t first, uint64_t second,
                                       uint64_t third)
{
    if (sq_crc32c != sq_crc32c_by_hardware)
        return sq_crc32c(crc, (const uint64_t[]){first, second, third}, 3 * sizeof first);
    uint64_t state = ~crc;
    __asm__("crc32q %1, %0\n\tcrc32q %2, %0\n\tcrc32q %3, %0"
            : "+&r"(state)
            : "r"(first), "r"(second), "r"(third));
    return ~(uint32_t)state;
}
#else
static inline uint32_t sq_crc32c_words(uint32_t crc, uint64_t first, uint64_t second,
                                       uint64_t third)
{
    return sq_crc32c(crc, (const uint64_t[]){first, second, third}, 3 * sizeof first);
}
#endif

#endif
