#include "store/compaction.h"

#include <stdlib.h>

#include "state/live_records.h"
#include "wal/pause.h"

enum {
    PAYLOAD_OVERHEAD = 40, /* at least what the log spends on a compacted payload */
    STEP_PAYLOADS = 1024,
    STEP_BYTES = 256 * 1024,
    STEP_EXAMINED = 8192,
    MAX_VICTIMS = 32,
};

/* It counts as a reader of its segment, which is therefore kept through any pause. */
typedef struct sq_victim {
    uint64_t start;
    uint64_t live_at_first; /* payloads */
    sq_live_records walk;
    size_t count; /* of the copies that have been gathered */
    sq_buffer bytes;
    sq_bytes bodies[STEP_PAYLOADS];
    uint32_t checksums[STEP_PAYLOADS];
} sq_victim;

/* What the segment's live payloads would take once compacted. */
static uint64_t weight_of(const sq_segment *segment)
{
    return segment->live_bytes + segment->live_payloads * PAYLOAD_OVERHEAD;
}

static double density_of(const sq_segment *segment)
{
    return (double)weight_of(segment) / (double)segment->capacity;
}

static bool is_candidate(const sq_segment *segment, uint64_t before)
{
    return segment->start < before && segment->live_payloads > 0 && !segment->compacted;
}

/* The sparsest that starts before `before`, and is not one of the `count` already chosen. */
static sq_segment *sparsest(const sq_log *log, uint64_t before, const uint64_t *chosen,
                            size_t count)
{
    const sq_segments *segments = &log->segments;
    sq_segment *best = NULL;
    for (size_t i = 0; i < segments->count; i++) {
        sq_segment *segment = &segments->items[i];
        bool better =
            is_candidate(segment, before) && (!best || density_of(segment) < density_of(best));
        for (size_t j = 0; better && j < count; j++)
            better = chosen[j] != segment->start;
        if (better)
            best = segment;
    }
    return best;
}

/* Busy, the log may be twice its weight and four segments more; idle, a third and one more. */
static bool is_too_large(const sq_log *log, bool idle, uint64_t before, uint64_t added_weight)
{
    uint64_t size = 0, weight = added_weight;
    before = sq_min(before, sq_log_sealed_before(log));
    for (size_t i = 0; i < log->segments.count; i++) {
        const sq_segment *segment = &log->segments.items[i];
        if (is_candidate(segment, before)) {
            size += segment->capacity;
            weight += weight_of(segment);
        }
    }
    return size >
           (idle ? weight + weight / 3 + log->segment_size : 2 * weight + 4 * log->segment_size);
}

bool sq_compaction_is_due(const sq_log *log, bool idle, uint64_t before)
{
    return is_too_large(log, idle, before, 0);
}

static sq_log *log_of(const sq_compactor *compactor)
{
    return &compactor->journal->state->log;
}

/* NULL once it is dead. */
static sq_segment *live_segment(const sq_compactor *compactor, uint64_t start)
{
    sq_segment *segment = sq_segments_find(&log_of(compactor)->segments, start);
    return segment && segment->live_payloads > 0 ? segment : NULL;
}

void sq_compactor_stop(sq_compactor *compactor)
{
    sq_victim *victim = compactor->victim;
    if (victim) {
        sq_segments_find(&log_of(compactor)->segments, victim->start)->readers--;
        sq_live_records_close(&victim->walk);
        sq_buffer_free(&victim->bytes);
        free(victim);
    }
    compactor->victim = NULL;
}

static sq_status start(sq_compactor *compactor, sq_segment *segment, sq_call *call)
{
    const sq_segment sealed = *segment;
    sq_compactor_stop(compactor);
    sq_victim *victim = compactor->victim = calloc(1, sizeof *victim);
    if (!victim)
        return SQ_FAIL_MEMORY(call);
    victim->start = segment->start;
    victim->live_at_first = segment->live_payloads;
    segment->readers++;
    bool paused = sq_pause(call);
    sq_status status = sq_log_flush(log_of(compactor), call);
    if (status == SQ_OK)
        status = sq_live_records_open(&victim->walk, compactor->journal->state, &sealed, call);
    sq_resume(call, paused);
    return status;
}

/* Reading the victim needs no lock. A damaged payload is copied as it is, with its old checksum,
 * for a fetch to report. */
static sq_status copy_payload(sq_victim *victim, sq_extent payload, sq_call *call)
{
    sq_buffer *bytes = &victim->bytes;
    sq_scanner *scanner = &victim->walk.scanner;
    bool paused = !sq_scanner_has(scanner, payload.position, payload.size) && sq_pause(call);
    sq_status status = sq_buffer_reserve(bytes, payload.size + (size_t)1)
                           ? sq_scanner_read(scanner, payload.position, bytes->data + bytes->size,
                                             payload.size, call)
                           : SQ_FAIL_MEMORY(call);
    sq_resume(call, paused);
    SQ_TRY(status);
    sq_count_work(call, payload.size / SQ_BYTES_TO_A_UNIT);
    bytes->size += payload.size;
    victim->bodies[victim->count].size = payload.size;
    victim->checksums[victim->count++] = payload.checksum;
    return SQ_OK;
}

static sq_status gather(sq_compactor *compactor, sq_call *call)
{
    sq_victim *victim = compactor->victim;
    sq_buffer *records = sq_journal_begin(compactor->journal);
    uint64_t most_bytes = sq_min(STEP_BYTES, log_of(compactor)->segment_size / 16);
    sq_buffer_reset(&victim->bytes);
    victim->count = 0;
    for (unsigned examined = 0; examined < STEP_EXAMINED && !sq_live_records_done(&victim->walk);
         examined++) {
        sq_extent payload;
        sq_record record;
        bool found;
        sq_count_work(call, 1);
        SQ_TRY_IO(call, sq_live_records_step(&victim->walk, compactor->journal->state, &found,
                                             &payload, &record, call));
        if (!found)
            continue;
        SQ_TRY(copy_payload(victim, payload, call));
        sq_put_record(records, &record);
        if (victim->count == STEP_PAYLOADS ||
            victim->bytes.size + victim->count * PAYLOAD_OVERHEAD >= most_bytes)
            break;
    }
    return SQ_OK;
}

/* A frame in progress may have made entries whose payloads it has yet to count. */
static bool await_whole_frames(void *context, sq_call *call)
{
    const sq_journal *journal = context;
    while (journal->state->frames_in_progress > 0 && !journal->lock->failed) {
        bool paused = sq_pause(call); /* and not a wait, which would lose the records */
        SQ_ASSERT(paused);
        sq_sleep(SQ_MILLISECOND);
        sq_resume(call, paused);
    }
    return true;
}

static sq_status copy_some(sq_compactor *compactor, bool may_take_reserve, sq_call *call)
{
    sq_victim *victim = compactor->victim;
    size_t offset = 0;
    SQ_TRY(gather(compactor, call));
    if (victim->count == 0)
        return SQ_OK;
    for (size_t i = 0; i < victim->count; offset += victim->bodies[i++].size)
        victim->bodies[i].data = victim->bytes.data + offset;
    /* It need not be committed: the old copy stays until a checkpoint has synced this one. */
    sq_change change = {
        .draft = {.bodies = victim->bodies,
                  .body_count = victim->count,
                  .checksums = victim->checksums},
        .need.adds = !may_take_reserve,
        .outlasts_pauses = true,
        .still_holds = await_whole_frames,
        .context = compactor->journal,
    };
    await_whole_frames(compactor->journal, call);
    SQ_TRY(sq_journal_write(compactor->journal, &change, call));
    compactor->copied_bytes += offset;
    compactor->journal->state->changes += victim->count;
    return SQ_OK;
}

/* ---- On a full disk ----
 *
 * The copies go into the reserve, and the victims' space must then become the reserve. So it is
 * done only if it is sure to fit, and in one go, before acks can use up the room. */

typedef struct victims {
    uint64_t starts[MAX_VICTIMS];
    size_t count;
} victims;

/* Chooses enough to free a whole segment. False if their copies would not fit. */
static bool choose_for_reserve(sq_compactor *compactor, victims *chosen)
{
    const sq_log *log = &compactor->journal->state->log;
    uint64_t freed = 0, weight = log->segment_size / 8; /* for the frames around the copies */
    for (chosen->count = 0; freed < log->segment_size; chosen->count++) {
        const sq_segment *next =
            sparsest(log_of(compactor), sq_log_sealed_before(log), chosen->starts, chosen->count);
        if (!next || chosen->count == MAX_VICTIMS)
            return false;
        chosen->starts[chosen->count] = next->start;
        freed += next->capacity;
        weight += weight_of(next);
    }
    return weight <= log->segment_size &&
           (sq_spares_has_reserve(&log->spares) || sq_log_growth(log, weight) == 0);
}

static sq_status claim_some(sq_compactor *compactor, sq_call *call)
{
    sq_extent payload;
    sq_record record;
    bool found;
    return sq_live_records_step(&compactor->victim->walk, compactor->journal->state, &found,
                                &payload, &record, call);
}

static sq_status copy_some_into_reserve(sq_compactor *compactor, sq_call *call)
{
    return copy_some(compactor, true, call);
}

static sq_status walk_all(sq_compactor *compactor, const victims *chosen,
                          sq_status (*step)(sq_compactor *, sq_call *), sq_call *call)
{
    for (size_t i = 0; i < chosen->count; i++) {
        sq_segment *victim = live_segment(compactor, chosen->starts[i]);
        sq_status status = start(compactor, victim, call);
        while (status == SQ_OK && !sq_live_records_done(&compactor->victim->walk))
            status = step(compactor, call);
        victim = live_segment(compactor, chosen->starts[i]);
        if (victim && (status == SQ_CORRUPT || (status == SQ_OK && step == copy_some_into_reserve)))
            victim->compacted = true;
        SQ_TRY(status);
    }
    return SQ_OK;
}

static sq_status copy_all_into_reserve(sq_compactor *compactor, const victims *chosen,
                                       sq_call *call)
{
    sq_journal_task *task = sq_task_of(call);
    sq_tree_forget_claims(&compactor->journal->state->tree);
    SQ_TRY(walk_all(compactor, chosen, claim_some, call));
    SQ_TRY(sq_ensure_pages(compactor->journal->space, SQ_SLACK_PAGES, call));
    task->reclaimed = true;
    sq_status status = walk_all(compactor, chosen, copy_some_into_reserve, call);
    task->reclaimed = false;
    return status;
}

static sq_status compact_into_reserve(sq_compactor *compactor, uint64_t victim_start, sq_call *call)
{
    sq_journal *journal = compactor->journal;
    sq_call full = *call;
    victims chosen;
    sq_compactor_stop(compactor);
    SQ_TRY(sq_free_dead_space(journal->space, call));
    SQ_TRY(sq_await_whole_frames(journal->checkpoints, call));
    if (!live_segment(compactor, victim_start))
        return SQ_OK;
    if (!choose_for_reserve(compactor, &chosen)) {
        sq_end_inner_call(&full, call); /* its error, with what has become of the call since */
        *call = full;
        return SQ_DISK_FULL;
    }
    bool allowed = sq_allow_pauses(call, false);
    sq_status status = copy_all_into_reserve(compactor, &chosen, call);
    sq_allow_pauses(call, allowed);
    sq_compactor_stop(compactor);
    return status == SQ_OK ? sq_checkpoint(journal->checkpoints, SQ_CHECKPOINT_TIDY, call) : status;
}

/* ---- Choosing ---- */

void sq_compactor_tick(sq_compactor *compactor)
{
    uint64_t live = log_of(compactor)->segments.live_bytes;
    if (live >= compactor->live_before)
        compactor->live_at_peak = live;
    compactor->live_before = live;
}

static void note_peak(sq_compactor *compactor)
{
    uint64_t live = log_of(compactor)->segments.live_bytes;
    if (live > compactor->live_at_peak)
        compactor->live_at_peak = compactor->live_before = live;
}

/* A drain by priority thins every segment at once, and what is left in them is soon gone too. So
 * while a busy store drains, the log may stay as large as it might be before, if the disk has ample
 * room and no limit. */
static bool can_wait_for_drain(const sq_compactor *compactor, uint64_t before)
{
    const sq_log *log = log_of(compactor);
    const sq_space *space = compactor->journal->space;
    uint64_t drained = compactor->live_at_peak - log->segments.live_bytes, free_bytes;
    sq_call unheard = {0};
    return !is_too_large(log, false, before, drained) &&
           (space->disk_limit | space->min_free_disk) == 0 &&
           sq_disk_free_space(log->disk, &free_bytes, &unheard) == SQ_OK &&
           free_bytes > log->segments.file_bytes;
}

/* What a compaction waits for goes first, since there may always be a newer, sparser segment. */
static sq_segment *choose_victim(sq_compactor *compactor, bool idle)
{
    uint64_t sealed_before = sq_log_sealed_before(log_of(compactor));
    uint64_t awaited = sq_min(compactor->awaited_before, sealed_before);
    note_peak(compactor);
    if (!sq_compaction_is_due(log_of(compactor), idle, sealed_before) ||
        (!idle && can_wait_for_drain(compactor, sealed_before)))
        return NULL;
    return sparsest(
        log_of(compactor),
        sq_compaction_is_due(log_of(compactor), true, awaited) ? awaited : sealed_before, NULL, 0);
}

sq_status sq_compact_some(sq_compactor *compactor, bool idle, bool *worked, sq_call *call)
{
    sq_victim *running = compactor->victim;
    sq_segment *victim = running ? live_segment(compactor, running->start) : NULL;
    sq_status status = SQ_OK;
    if (!victim) {
        sq_compactor_stop(compactor);
        victim = choose_victim(compactor, idle);
        if (!victim)
            return SQ_OK;
        running = NULL;
    }
    uint64_t victim_start = victim->start;
    *worked = true;
    if (!running)
        status = start(compactor, victim, call);
    if (status == SQ_OK)
        status = copy_some(compactor, false, call);
    victim = live_segment(compactor, victim_start);
    bool finished = status == SQ_OK && sq_live_records_done(&compactor->victim->walk);
    /* A payload that changed owners during a pause was missed, so a walk that got anywhere may be
     * made again. */
    if (victim && (status == SQ_CORRUPT ||
                   (finished && victim->live_payloads >= compactor->victim->live_at_first)))
        victim->compacted = true;
    if (status == SQ_DISK_FULL)
        status = compact_into_reserve(compactor, victim_start, call);
    if (finished || status != SQ_OK)
        sq_compactor_stop(compactor);
    return status;
}
