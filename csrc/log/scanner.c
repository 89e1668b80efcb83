#include "log/scanner.h"

#include <stdlib.h>

#include "base/crc32c.h"
#include "log/segments.h"

enum {
    WINDOW_SIZE = 128 * 1024,
    CHECK_CHUNK = 16 * 1024,
};

sq_status sq_scanner_open_named(sq_scanner *scanner, sq_disk *disk, const char *name, uint32_t salt,
                                sq_if_missing if_missing, sq_call *call)
{
    *scanner = (sq_scanner){.salt = salt, .epoch = SQ_ANY_EPOCH};
    SQ_TRY(sq_file_open(&scanner->file, disk, name, if_missing, call));
    if (!sq_file_is_open(&scanner->file))
        return SQ_OK;
    scanner->window = malloc(WINDOW_SIZE);
    if (!scanner->window)
        return SQ_FAIL_MEMORY(call);
    return sq_file_size(&scanner->file, &scanner->file_size, call);
}

sq_status sq_scanner_open(sq_scanner *scanner, sq_disk *disk, uint64_t start, uint32_t salt,
                          uint32_t epoch, sq_if_missing if_missing, sq_call *call)
{
    sq_status status =
        sq_scanner_open_named(scanner, disk, sq_segment_name(start).text, salt, if_missing, call);
    scanner->start = start;
    scanner->epoch = epoch;
    return status;
}

void sq_scanner_close(sq_scanner *scanner)
{
    sq_file_close(&scanner->file);
    free(scanner->window);
    sq_buffer_free(&scanner->contents);
    *scanner = (sq_scanner){0};
}

/* Makes the window hold `size` bytes from `position`. */
static sq_status slide_window(sq_scanner *scanner, uint64_t position, size_t size, sq_call *call)
{
    if (sq_scanner_has(scanner, position, size))
        return SQ_OK;
    uint64_t offset = position - scanner->start;
    uint64_t left = scanner->file_size - sq_min(offset, scanner->file_size);
    size_t length = sq_max(size, sq_min(left, WINDOW_SIZE));
    scanner->window_end = 0;
    SQ_TRY(sq_file_read(&scanner->file, scanner->window, length, offset, call));
    scanner->window_start = position;
    scanner->window_end = position + length;
    return SQ_OK;
}

static void apply_overlay(const sq_ring *ring, uint64_t position, uint8_t *data, size_t size)
{
    uint64_t written = sq_min(ring->header->written, SQ_MAX_POSITION);
    uint64_t from = sq_max(position, written), to = sq_min(position + size, written + ring->size);
    if (from < to)
        sq_ring_read(ring, from, data + (from - position), to - from);
}

sq_status sq_scanner_read(sq_scanner *scanner, uint64_t position, void *data, size_t size,
                          sq_call *call)
{
    if (size > WINDOW_SIZE) {
        SQ_TRY(sq_file_read(&scanner->file, data, size, position - scanner->start, call));
    } else if (size > 0) {
        SQ_TRY(slide_window(scanner, position, size, call));
        memcpy(data, scanner->window + (position - scanner->window_start), size);
    }
    if (scanner->overlay)
        apply_overlay(scanner->overlay, position, data, size);
    return SQ_OK;
}

static bool header_is_sound(const sq_scanner *scanner, uint64_t position,
                            const sq_frame_header *header)
{
    return (header->epoch == scanner->epoch || scanner->epoch == SQ_ANY_EPOCH) &&
           header->contents_size - 1 < SQ_MAX_CONTENTS &&
           header->check == sq_frame_check(scanner->salt, position, header);
}

bool sq_scanner_has_frame(const sq_scanner *scanner, uint64_t position)
{
    sq_frame_header header;
    if (!sq_scanner_has(scanner, position, sizeof header))
        return false;
    memcpy(&header, scanner->window + (position - scanner->window_start), sizeof header);
    return sq_scanner_has(scanner, position, sq_frame_size(&header));
}

sq_status sq_scanner_frame(sq_scanner *scanner, uint64_t position, uint64_t limit, sq_frame *frame,
                           bool *found, sq_call *call)
{
    sq_frame_header header;
    uint32_t trailer;
    *found = false;
    if (!sq_file_is_open(&scanner->file))
        return SQ_OK;
    SQ_TRY(sq_scanner_read(scanner, position, &header, sizeof header, call));
    /* Bounds what a header can make us allocate by the size of the files. */
    uint64_t stored = scanner->file_size + (scanner->overlay ? scanner->overlay->size : 0);
    uint64_t end = position + sq_frame_size(&header);
    if (!header_is_sound(scanner, position, &header) ||
        end > sq_min(limit, scanner->start + stored))
        return SQ_OK;

    sq_buffer *contents = &scanner->contents;
    size_t size = header.contents_size + sizeof trailer;
    sq_buffer_reset(contents);
    if (!sq_buffer_reserve(contents, size))
        return SQ_FAIL_MEMORY(call);
    SQ_TRY(sq_scanner_read(scanner, end - size, contents->data, size, call));
    memcpy(&trailer, contents->data + header.contents_size, sizeof trailer);
    *found = trailer == sq_crc32c(header.check, contents->data, header.contents_size) &&
             sq_frame_parse(frame, position, &header, contents->data);
    return SQ_OK;
}

sq_status sq_scanner_expect_frame(sq_scanner *scanner, uint64_t position, uint64_t limit,
                                  sq_frame *frame, sq_call *call)
{
    bool found;
    SQ_TRY(sq_scanner_frame(scanner, position, limit, frame, &found, call));
    if (found)
        return SQ_OK;
    return SQ_FAIL_DAMAGE(call, scanner->file.name.text, position - scanner->start,
                          "a frame of the log cannot be read");
}

sq_status sq_scanner_check_payload(sq_scanner *scanner, sq_extent payload, bool *intact,
                                   sq_call *call)
{
    uint8_t chunk[CHECK_CHUNK];
    uint32_t crc = 0;
    for (uint32_t done = 0; done < payload.size; done += CHECK_CHUNK) {
        size_t size = sq_min(CHECK_CHUNK, payload.size - done);
        SQ_TRY(sq_scanner_read(scanner, payload.position + done, chunk, size, call));
        crc = sq_crc32c(crc, chunk, size);
    }
    *intact = crc == payload.checksum;
    return SQ_OK;
}

sq_status sq_scanner_hunt(sq_scanner *scanner, uint64_t *position, sq_frame_header *header,
                          bool *found, sq_call *call)
{
    uint64_t at = *position, end = scanner->start + scanner->file_size;
    *found = false;
    while (at + sizeof *header <= end) {
        SQ_TRY(slide_window(scanner, at, sizeof *header, call));
        const uint8_t *bytes = scanner->window + (at - scanner->window_start);
        for (uint64_t last = scanner->window_end - sizeof *header; at <= last; at++, bytes++) {
            uint32_t epoch;
            memcpy(&epoch, bytes + offsetof(sq_frame_header, epoch), sizeof epoch);
            if (epoch != scanner->epoch && scanner->epoch != SQ_ANY_EPOCH)
                continue;
            memcpy(header, bytes, sizeof *header);
            if (header_is_sound(scanner, at, header)) {
                *position = at;
                *found = true;
                return SQ_OK;
            }
        }
    }
    return SQ_OK;
}
