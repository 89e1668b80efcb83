/* Finds where the log ends, whatever is broken before that.
 *
 * All that lies below the highest stamp was written to the segments. So the ordinary recovery is
 * run from that stamp, rather than from the checkpoint, and it meets no confirmed damage. */
#include "inspect/survey.h"
#include "log/recovery.h"

static sq_status raise_to_stamps(sq_survey *survey, sq_scanner *scanner, uint64_t *stamp, bool *any)
{
    sq_frame_header header;
    for (uint64_t position = scanner->start;; position += sizeof header) {
        bool found;
        SQ_TRY(sq_scanner_hunt(scanner, &position, &header, &found, survey->call));
        if (!found)
            return SQ_OK;
        /* A body can pass for a header by chance, once in four billion places. */
        sq_frame frame;
        SQ_TRY(sq_scanner_frame(scanner, position, SQ_MAX_POSITION, &frame, &found, survey->call));
        if (found) {
            *any = true;
            *stamp = sq_max(*stamp, frame.synced);
            position = frame.end - sizeof header;
        }
    }
}

/* Stamps only grow, so the last file that has a frame has the highest. */
static sq_status find_stamp(sq_survey *survey, uint64_t *stamp)
{
    bool any = false;
    for (size_t i = survey->stretch_count; !any && i-- > 0 && survey->stretches[i].end > *stamp;) {
        sq_scanner scanner;
        sq_status status =
            sq_scanner_open(&scanner, survey->source.disk, survey->stretches[i].start, survey->salt,
                            survey->root.epoch, SQ_SKIP, survey->call);
        if (status == SQ_OK)
            status = raise_to_stamps(survey, &scanner, stamp, &any);
        sq_scanner_close(&scanner);
        SQ_TRY(status);
    }
    return SQ_OK;
}

static sq_status recover_from(sq_survey *survey, sq_log *log, uint64_t stamp)
{
    const sq_stretch *last = sq_stretch_at(survey, stamp - (stamp > 0));
    uint64_t size = stamp - last->start, file_size = 0;
    if (last->has_file)
        SQ_TRY(sq_source_file_size(&survey->source, sq_segment_name(last->start).text, &file_size));
    if (size > 0 && size <= file_size) {
        SQ_TRY(sq_segments_reserve(&log->segments, survey->call));
        sq_segments_add(&log->segments,
                        (sq_segment){.start = last->start, .size = size, .capacity = file_size});
    }
    uint64_t end = stamp;
    sq_status status = sq_log_recover(log, stamp, survey->root.epoch, &end, survey->call);
    survey->end = sq_max(stamp, end);
    if (status != SQ_CORRUPT)
        return status;
    return sq_report_call(&survey->source, (sq_finding){.harm = SQ_HARM_HISTORY});
}

static sq_status recover_tail(sq_survey *survey, const sq_ring *ring)
{
    sq_log log;
    uint64_t stamp = sq_ring_last_stamp(ring);
    /* Only a new store has a stamp of 0. A ring has room for frames unless it was opened without.
     */
    bool stamped = stamp > 0 || (survey->root.position == 0 && ring->header->stamps[0].check != 0);
    bool whole = stamped && (ring->size > 0 || !survey->source.facts.has_ring);
    if (!whole && survey->has_root)
        SQ_TRY(sq_report(&survey->source,
                         (sq_finding){.harm = SQ_HARM_HISTORY, .file = SQ_RING_FILE},
                         "the file is missing or unreadable; any changes that were not yet "
                         "confirmed are lost"));
    stamp = sq_max(stamp < SQ_MAX_POSITION ? stamp : 0, survey->root.position);
    SQ_TRY(find_stamp(survey, &stamp));
    sq_log_init(&log, survey->source.disk, survey->root.store_id, SQ_MIN_SEGMENT);
    sq_status status = recover_from(survey, &log, stamp);
    sq_log_close(&log);
    return status;
}

/* ---- The ring's copy of the newest frames ---- */

/* Two laps are laid out around the end. Checksums tell which of them a byte belongs to. */
static sq_status copy_ring(sq_survey *survey, const sq_ring *ring)
{
    sq_disk *disk = survey->ledger.disk;
    uint64_t start = survey->end - sq_min(survey->end, ring->size);
    sq_file file;
    SQ_TRY(sq_file_open(&file, disk, sq_segment_name(start).text, SQ_CREATE, survey->call));
    sq_status status =
        sq_ring_write_out(ring, start, survey->end + ring->size, &file, start, survey->call);
    sq_file_close(&file);
    SQ_TRY(status);
    return sq_scanner_open(&survey->ring_copy, disk, start, survey->salt, SQ_ANY_EPOCH, SQ_DAMAGE,
                           survey->call);
}

/* Recovery stops early if the segment that the ring's frames belong in is missing or cut. */
static sq_status follow_ring(sq_survey *survey)
{
    sq_scanner *ring = &survey->ring_copy;
    ring->epoch = survey->root.epoch;
    for (bool whole = true; whole;) {
        sq_frame frame;
        SQ_TRY(sq_scanner_frame(ring, survey->end, SQ_MAX_POSITION, &frame, &whole, survey->call));
        while (whole && sq_frame_payloads_left(&frame) > 0)
            SQ_TRY(sq_scanner_check_payload(ring, sq_frame_take_payload(&frame), &whole,
                                            survey->call));
        if (whole)
            survey->end = frame.end;
    }
    ring->epoch = SQ_ANY_EPOCH;
    return SQ_OK;
}

static sq_status find_end(sq_survey *survey, const sq_ring *ring)
{
    survey->end = survey->root.position;
    if (!survey->root.closed)
        SQ_TRY(recover_tail(survey, ring));
    if (survey->purpose != SQ_FOR_SALVAGE || ring->size == 0)
        return SQ_OK;
    SQ_TRY(copy_ring(survey, ring));
    return survey->root.closed ? SQ_OK : follow_ring(survey);
}

sq_status sq_survey_find_end(sq_survey *survey)
{
    sq_ring ring;
    sq_status status = sq_ring_load(&ring, survey->source.disk, survey->salt, survey->call);
    if (status == SQ_OK)
        status = find_end(survey, &ring);
    sq_ring_close(&ring);
    return status;
}
