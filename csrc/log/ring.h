/* The newest bytes of the log. Mapped from a file, they survive a kill without a system call.
 * The byte at log position p is at p modulo the size. */
#ifndef SQ_RING_H
#define SQ_RING_H

#include "base/format.h"
#include "os/file.h"

typedef struct sq_ring {
    sq_file file;
    sq_ring_header *header;
    uint8_t *data;
    uint64_t size;
    uint32_t salt;
    unsigned stamps_written;
    bool mapped;
} sq_ring;

sq_status sq_ring_check_size(uint64_t size, sq_call *call);

/* Starts an empty ring, for a log that is synced up to `position`. */
sq_status sq_ring_open(sq_ring *ring, sq_disk *disk, uint64_t size, bool map, uint32_t salt,
                       uint64_t position, sq_call *call);

/* For a ring that is written out, and that no other thread is using. It forgets its frames. Since
 * recovery needs none of them, a crash may leave the file at any size. After any error but
 * SQ_FAILED the ring is as it was. */
sq_status sq_ring_resize(sq_ring *ring, uint64_t size, sq_call *call);

/* Reads what the last owner left. A missing or misshapen file gives a ring of size 0. */
sq_status sq_ring_load(sq_ring *ring, sq_disk *disk, uint32_t salt, sq_call *call);

void sq_ring_close(sq_ring *ring);

/* Leaves word for recovery that the log is on disk up to `synced`. */
void sq_ring_stamp(sq_ring *ring, uint64_t synced, sq_call *call);
uint64_t sq_ring_last_stamp(const sq_ring *ring);

/* The longest unbroken run of up to `size` bytes at `position`. */
static inline sq_bytes sq_ring_run(const sq_ring *ring, uint64_t position, uint64_t size)
{
    uint64_t offset = position & (ring->size - 1);
    return (sq_bytes){ring->data + offset, sq_min(size, ring->size - offset)};
}

/* For a payload that is one of many side by side, here or in a window. The processor fetches what
 * lies a few small ones further on, which it would not do in time by itself. That need not exist.
 */
static inline void sq_expect_more_after(const void *payload)
{
    const uintptr_t line = 64, ahead = (uintptr_t)payload + 16 * line;
    for (uintptr_t at = 0; at < 6 * line; at += line)
        __builtin_prefetch((const void *)(ahead + at)); /* NOLINT(performance-no-int-to-ptr) */
}

void sq_ring_read(const sq_ring *ring, uint64_t position, void *data, size_t size);

/* Copies [from, to) into the segment that starts at `start`. */
sq_status sq_ring_write_out(const sq_ring *ring, uint64_t from, uint64_t to, const sq_file *segment,
                            uint64_t start, sq_call *call);

#endif
