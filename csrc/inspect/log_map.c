#include "inspect/log_map.h"

#include <stdlib.h>

#include "log/recovery.h"

static sq_status raise_to_stamps(sq_log_map *map, sq_scanner *scanner, uint64_t *stamp, bool *any)
{
    sq_frame_header header;
    for (uint64_t position = scanner->start;; position += sizeof header) {
        bool found;
        SQ_TRY(sq_scanner_hunt(scanner, &position, &header, &found, map->source->call));
        if (!found)
            return SQ_OK;
        /* A body can pass for a header by chance, once in four billion places. */
        sq_frame frame;
        SQ_TRY(sq_scanner_frame(scanner, position, SQ_MAX_POSITION, &frame, &found,
                                map->source->call));
        if (found) {
            *any = true;
            *stamp = sq_max(*stamp, frame.synced);
            position = frame.end - sizeof header;
        }
    }
}

/* Stamps only grow, so the last file that has a frame has the highest. */
static sq_status find_stamp(sq_log_map *map, uint64_t *stamp)
{
    bool any = false;
    for (size_t i = map->ranges.count; !any && i-- > 0 && map->ranges.items[i].end > *stamp;) {
        sq_scanner scanner;
        sq_status status = sq_scanner_open(&scanner, map->source->disk, map->ranges.items[i].start,
                                           map->salt, map->root->epoch, SQ_SKIP, map->source->call);
        if (status == SQ_OK)
            status = raise_to_stamps(map, &scanner, stamp, &any);
        sq_scanner_close(&scanner);
        SQ_TRY(status);
    }
    return SQ_OK;
}

static sq_status recover_from(sq_log_map *map, sq_log *log, uint64_t stamp)
{
    const sq_segment_range *last = sq_segment_range_at(&map->ranges, stamp - (stamp > 0));
    uint64_t size = stamp - last->start, file_size = 0;
    if (last->has_file)
        SQ_TRY(sq_source_file_size(map->source, sq_segment_name(last->start).text, &file_size));
    if (size > 0 && size <= file_size) {
        SQ_TRY(sq_segments_reserve(&log->segments, map->source->call));
        sq_segments_add(&log->segments,
                        (sq_segment){.start = last->start, .size = size, .capacity = file_size});
    }
    uint64_t end = stamp;
    sq_status status = sq_log_recover(log, stamp, map->root->epoch, &end, map->source->call);
    map->end = sq_max(stamp, end);
    if (status != SQ_CORRUPT)
        return status;
    return sq_report_call(map->source, (sq_finding){.harm = SQ_HARM_HISTORY});
}

static sq_status recover_tail(sq_log_map *map, const sq_ring *ring)
{
    sq_log log;
    uint64_t stamp = sq_ring_last_stamp(ring);
    /* Only a new store has a stamp of 0. A ring has room for frames unless the store was opened
     * without one. */
    bool stamped = stamp > 0 || (map->root->position == 0 && ring->header->stamps[0].check != 0);
    bool whole = stamped && (ring->size > 0 || !map->source->facts.has_ring);
    if (!whole && map->has_root)
        SQ_TRY(sq_report(map->source, (sq_finding){.harm = SQ_HARM_HISTORY, .file = SQ_RING_FILE},
                         "the file is missing or unreadable; any changes that were not yet "
                         "confirmed are lost"));
    stamp = sq_max(stamp < SQ_MAX_POSITION ? stamp : 0, map->root->position);
    SQ_TRY(find_stamp(map, &stamp));
    sq_log_init(&log, map->source->disk, map->root->store_id, SQ_MIN_SEGMENT);
    sq_status status = recover_from(map, &log, stamp);
    sq_log_close(&log);
    return status;
}

/* ---- The ring's copy of the newest frames ---- */

/* Two laps are laid out around the end. Checksums tell which of them a byte belongs to. */
static sq_status copy_ring(sq_log_map *map, const sq_ring *ring, sq_disk *disk)
{
    uint64_t start = map->end - sq_min(map->end, ring->size);
    sq_file file;
    SQ_TRY(sq_file_open(&file, disk, sq_segment_name(start).text, SQ_CREATE, map->source->call));
    sq_status status =
        sq_ring_write_out(ring, start, map->end + ring->size, &file, start, map->source->call);
    sq_file_close(&file);
    SQ_TRY(status);
    return sq_scanner_open(&map->ring_copy, disk, start, map->salt, SQ_ANY_EPOCH, SQ_DAMAGE,
                           map->source->call);
}

/* Recovery stops early if the segment that the ring's frames belong in is missing or cut. */
static sq_status follow_ring(sq_log_map *map)
{
    sq_scanner *ring = &map->ring_copy;
    ring->epoch = map->root->epoch;
    for (bool whole = true; whole;) {
        sq_frame frame;
        SQ_TRY(
            sq_scanner_frame(ring, map->end, SQ_MAX_POSITION, &frame, &whole, map->source->call));
        while (whole && sq_frame_payloads_left(&frame) > 0)
            SQ_TRY(sq_scanner_check_payload(ring, sq_frame_take_payload(&frame), &whole,
                                            map->source->call));
        if (whole)
            map->end = frame.end;
    }
    ring->epoch = SQ_ANY_EPOCH;
    return SQ_OK;
}

static sq_status find_end(sq_log_map *map, const sq_ring *ring, sq_disk *scratch)
{
    map->end = map->root->position;
    if (!map->root->closed)
        SQ_TRY(recover_tail(map, ring));
    if (!scratch || ring->size == 0)
        return SQ_OK;
    SQ_TRY(copy_ring(map, ring, scratch));
    return map->root->closed ? SQ_OK : follow_ring(map);
}

sq_status sq_log_map_fill(sq_log_map *map, sq_segments *listed, sq_disk *scratch)
{
    sq_ring ring;
    SQ_TRY(sq_lay_out_segments(&map->ranges, map->source, map->root, listed, map->holes));
    sq_status status = sq_ring_load(&ring, map->source->disk, map->salt, map->source->call);
    if (status == SQ_OK)
        status = find_end(map, &ring, scratch);
    sq_ring_close(&ring);
    return status;
}

void sq_log_map_close(sq_log_map *map)
{
    sq_scanner_close(&map->ring_copy);
    free(map->ranges.items);
}
