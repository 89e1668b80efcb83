#include "inspect/shadow.h"

#include <errno.h>
#include <unistd.h>

#include "base/call.h"
#include "os/posix.h"

enum {
    BLOCK = 4096
};

static uint32_t block_at(const sq_shadow *shadow, uint64_t offset)
{
    return offset / BLOCK < shadow->count ? shadow->blocks[offset / BLOCK] : 0;
}

static off_t scratch_offset(uint32_t block, uint64_t offset)
{
    return (off_t)((uint64_t)(block - 1) * BLOCK + offset % BLOCK);
}

static size_t within_block(size_t size, uint64_t offset)
{
    return sq_min(size, BLOCK - offset % BLOCK);
}

static int64_t read_real(const sq_shadow *shadow, void *data, size_t size, uint64_t offset)
{
    size_t first = within_block(size, offset), run = first;
    if (offset < shadow->visible) {
        while (run < size && block_at(shadow, offset + run) == 0)
            run += within_block(size - run, offset + run);
        run = sq_min(run, shadow->visible - offset);
        first = sq_min(first, run);
        int64_t done = sq_or_errno(pread(shadow->real, data, run, (off_t)offset));
        if (done == -EIO)
            done = sq_or_errno(pread(shadow->real, data, first, (off_t)offset));
        if (done != -EIO && done != 0)
            return done;
    }
    memset(data, 0, first);
    return (int64_t)first;
}

int64_t sq_shadow_read(const sq_shadow *shadow, const sq_scratch *scratch, void *data, size_t size,
                       uint64_t offset)
{
    if (offset >= shadow->size)
        return 0;
    size = sq_min(size, shadow->size - offset);
    uint32_t block = block_at(shadow, offset);
    if (block == 0)
        return read_real(shadow, data, size, offset);
    return sq_or_errno(pread(scratch->descriptor, data, within_block(size, offset),
                             scratch_offset(block, offset)));
}

/* Copies the block that holds `offset` into the scratch file. */
static int64_t take_block(sq_shadow *shadow, sq_scratch *scratch, uint64_t offset)
{
    uint8_t bytes[BLOCK];
    size_t index = offset / BLOCK;
    if (scratch->blocks == UINT32_MAX)
        return -EFBIG;
    if (!sq_array_reserve((void *)&shadow->blocks, &shadow->capacity, index + 1, sizeof(uint32_t)))
        return -ENOMEM;
    while (shadow->count <= index)
        shadow->blocks[shadow->count++] = 0;
    for (size_t at = 0; at < BLOCK;) {
        int64_t done = read_real(shadow, bytes + at, BLOCK - at, (uint64_t)index * BLOCK + at);
        if (done < 0)
            return done;
        at += (size_t)done;
    }
    int64_t done = sq_or_errno(
        pwrite(scratch->descriptor, bytes, BLOCK, scratch_offset(scratch->blocks + 1, 0)));
    if (done != BLOCK)
        return done < 0 ? done : -ENOSPC;
    shadow->blocks[index] = ++scratch->blocks;
    return 0;
}

int64_t sq_shadow_write(sq_shadow *shadow, sq_scratch *scratch, const void *data, size_t size,
                        uint64_t offset)
{
    int64_t done = block_at(shadow, offset) ? 0 : take_block(shadow, scratch, offset);
    if (done == 0)
        done = sq_or_errno(pwrite(scratch->descriptor, data, within_block(size, offset),
                                  scratch_offset(block_at(shadow, offset), offset)));
    if (done > 0)
        shadow->size = sq_max(shadow->size, offset + (uint64_t)done);
    return done;
}

int sq_shadow_resize(sq_shadow *shadow, sq_scratch *scratch, uint64_t size)
{
    static const uint8_t zeros[BLOCK];
    shadow->count = sq_min(shadow->count, (size + BLOCK - 1) / BLOCK);
    if (block_at(shadow, size) != 0) {
        int64_t done = sq_shadow_write(shadow, scratch, zeros, BLOCK, size);
        if (done < 0)
            return (int)done;
    }
    shadow->visible = sq_min(shadow->visible, size);
    shadow->size = size;
    return 0;
}
