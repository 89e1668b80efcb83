#include "log/ring.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/crc32c.h"

#define MAX_RING_SIZE (UINT64_C(1) << 26)
#define ZEROS_SIZE ((size_t)1 << 18)

static void use_memory(sq_ring *ring, void *memory, uint64_t size)
{
    ring->header = memory;
    ring->data = (uint8_t *)memory + SQ_RING_HEADER_SIZE;
    ring->size = size;
}

static sq_status use_heap(sq_ring *ring, uint64_t size, sq_call *call)
{
    SQ_ASSERT(size <= MAX_RING_SIZE);
    void *memory = calloc(1, SQ_RING_HEADER_SIZE + size);
    if (!memory)
        return SQ_FAIL_MEMORY(call);
    use_memory(ring, memory, size);
    return SQ_OK;
}

static sq_status write_zeros(const sq_file *file, uint64_t size, sq_call *call)
{
    void *zeros = calloc(1, ZEROS_SIZE);
    sq_status status = zeros ? SQ_OK : SQ_FAIL_MEMORY(call);
    for (uint64_t at = 0; status == SQ_OK && at < size; at += ZEROS_SIZE)
        status = sq_file_write(file, zeros, sq_min(ZEROS_SIZE, size - at), at, call);
    free(zeros);
    return status;
}

/* A store into a hole would lose the mapping on a full disk, so there must be none. */
static sq_status shape_file(const sq_file *file, uint64_t wanted, sq_call *call)
{
    uint64_t size;
    SQ_TRY(sq_file_size(file, &size, call));
    if (size > wanted)
        SQ_TRY(sq_file_truncate(file, wanted, call));
    SQ_TRY(sq_file_allocate(file, wanted, call));
    return size == wanted ? SQ_OK : write_zeros(file, wanted, call);
}

static sq_status use_mapping(sq_ring *ring, uint64_t size, sq_call *call)
{
    void *memory;
    SQ_TRY(shape_file(&ring->file, SQ_RING_HEADER_SIZE + size, call));
    SQ_TRY(sq_file_map(&ring->file, SQ_RING_HEADER_SIZE + size, &memory, call));
    use_memory(ring, memory, size);
    ring->mapped = true;
    return SQ_OK;
}

/* A full disk must open even if a power cut took the file's space, so it does without the mapping,
 * and if need be without the stamps. */
static sq_status find_memory(sq_ring *ring, uint64_t size, bool map, sq_call *call)
{
    if (map) {
        sq_status status = use_mapping(ring, size, call);
        if (status != SQ_DISK_FULL)
            return status;
    }
    sq_status status = shape_file(&ring->file, SQ_RING_HEADER_SIZE, call);
    return status == SQ_OK || status == SQ_DISK_FULL ? use_heap(ring, size, call) : status;
}

sq_status sq_ring_check_size(uint64_t size, sq_call *call)
{
    if (size < SQ_RING_HEADER_SIZE || size > MAX_RING_SIZE || (size & (size - 1)) != 0)
        return SQ_FAIL(call, SQ_INVALID, "ring_size must be a power of two from 4 KiB to 64 MiB");
    return SQ_OK;
}

sq_status sq_ring_open(sq_ring *ring, sq_disk *disk, uint64_t size, bool map, uint32_t salt,
                       uint64_t position, sq_call *call)
{
    *ring = (sq_ring){.salt = salt};
    SQ_TRY(sq_file_open(&ring->file, disk, SQ_RING_FILE, SQ_CREATE, call));
    SQ_TRY(find_memory(ring, size, map && disk->map, call));
    ring->header->written = position;
    sq_ring_stamp(ring, position, call);
    sq_ring_stamp(ring, position, call);
    return sq_disk_check_mapping(disk, call);
}

sq_status sq_ring_load(sq_ring *ring, sq_disk *disk, uint32_t salt, sq_call *call)
{
    uint64_t size = 0;
    *ring = (sq_ring){.salt = salt};
    SQ_TRY(sq_file_open(&ring->file, disk, SQ_RING_FILE, SQ_SKIP, call));
    if (sq_file_is_open(&ring->file))
        SQ_TRY(sq_file_size(&ring->file, &size, call));
    size -= SQ_RING_HEADER_SIZE;
    if (size > MAX_RING_SIZE || (size & (size - 1)) != 0)
        size = 0;
    SQ_TRY(use_heap(ring, size, call));
    if (!sq_file_is_open(&ring->file))
        return SQ_OK;
    return sq_file_read(&ring->file, ring->header, SQ_RING_HEADER_SIZE + size, 0, call);
}

static void release_memory(const sq_ring *ring)
{
    if (ring->mapped)
        ring->file.disk->unmap(ring->file.disk, ring->header, SQ_RING_HEADER_SIZE + ring->size);
    else
        free(ring->header);
}

/* Recovery takes the ring's size from its file, so no frame may go in while the two differ. */
static sq_status remap(sq_ring *ring, uint64_t size, sq_call *call)
{
    const sq_ring old = *ring;
    void *memory;
    sq_status status = sq_file_allocate(&ring->file, SQ_RING_HEADER_SIZE + size, call);
    if (status == SQ_OK)
        status = sq_file_map(&ring->file, SQ_RING_HEADER_SIZE + size, &memory, call);
    if (status == SQ_OK) {
        use_memory(ring, memory, size);
        release_memory(&old);
    }
    if (ring->size > old.size)
        return SQ_OK;
    return sq_file_truncate(&ring->file, SQ_RING_HEADER_SIZE + ring->size, call) == SQ_OK
               ? status
               : SQ_FAILED;
}

sq_status sq_ring_resize(sq_ring *ring, uint64_t size, sq_call *call)
{
    const sq_ring old = *ring;
    if (ring->mapped)
        return remap(ring, size, call);
    SQ_TRY(use_heap(ring, size, call));
    *ring->header = *old.header;
    release_memory(&old);
    return SQ_OK;
}

void sq_ring_close(sq_ring *ring)
{
    release_memory(ring);
    sq_file_close(&ring->file);
    *ring = (sq_ring){0};
}

static uint32_t stamp_check(const sq_ring *ring, uint64_t synced)
{
    return sq_crc32c(ring->salt, &synced, sizeof synced);
}

void sq_ring_stamp(sq_ring *ring, uint64_t synced, sq_call *call)
{
    unsigned which = ring->stamps_written++ % 2;
    sq_stamp stamp = {.synced = synced, .check = stamp_check(ring, synced)};
    ring->header->stamps[which] = stamp;
    if (!ring->mapped) {
        /* Without it the data is as safe: later damage to it could only pass for a torn tail. */
        sq_call aside = sq_aside(call);
        (void)sq_file_write(&ring->file, &stamp, sizeof stamp, which * sizeof stamp, &aside);
    }
}

uint64_t sq_ring_last_stamp(const sq_ring *ring)
{
    uint64_t last = 0;
    for (unsigned i = 0; i < 2; i++) {
        const sq_stamp *stamp = &ring->header->stamps[i];
        if (stamp->check == stamp_check(ring, stamp->synced))
            last = sq_max(last, stamp->synced);
    }
    return last;
}

void sq_ring_read(const sq_ring *ring, uint64_t position, void *data, size_t size)
{
    sq_bytes run = sq_ring_run(ring, position, size);
    memcpy(data, run.data, run.size);
    if (run.size < size)
        memcpy((uint8_t *)data + run.size, ring->data, size - run.size);
}

sq_status sq_ring_write_out(const sq_ring *ring, uint64_t from, uint64_t to, const sq_file *segment,
                            uint64_t start, sq_call *call)
{
    while (from < to) {
        sq_bytes run = sq_ring_run(ring, from, to - from);
        sq_status status = sq_file_write(segment, run.data, run.size, from - start, call);
        if (status == SQ_IO && call->os_error == EFAULT) { /* the kernel met the fault itself */
            sq_describe_lost_mapping(call);
            return SQ_FAILED;
        }
        SQ_TRY(status);
        SQ_TRY(sq_disk_check_mapping(segment->disk, call));
        from += run.size;
    }
    return SQ_OK;
}
