/* CRC32C (Castagnoli), on the processor's own instruction where it has one. */
#ifndef SQ_CRC32C_H
#define SQ_CRC32C_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Extends `crc`, which is 0 for no bytes. */
extern uint32_t (*sq_crc32c)(uint32_t crc, const void *data, size_t size);

/* The fallback, which tests compare with the hardware. */
uint32_t sq_crc32c_by_table(uint32_t crc, const void *data, size_t size);

#endif
