#include "engine/repack.h"

#include <stdlib.h>

#include "engine/journal.h"
#include "engine/space.h"
#include "state/live_records.h"

enum {
    PAYLOAD_OVERHEAD = 40, /* at least what the log spends on a repacked payload */
    STEP_PAYLOADS = 1024,
    STEP_BYTES = 256 * 1024,
    STEP_EXAMINED = 8192,
    MAX_VICTIMS = 32,
};

typedef struct sq_repack {
    uint64_t start;
    sq_live_records walk;
    sq_buffer bytes;
    sq_bytes bodies[STEP_PAYLOADS];
    uint32_t checksums[STEP_PAYLOADS];
} sq_repack;

/* What the segment's live payloads would take once repacked. */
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
    return segment->start < before && segment->live_payloads > 0 && !segment->repacked;
}

/* The sparsest that starts before `before`, and is not one of the `count` already chosen. */
static sq_segment *sparsest(sq_store *store, uint64_t before, const uint64_t *chosen, size_t count)
{
    sq_segments *segments = &store->state.log.segments;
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
bool sq_repack_is_due(const sq_store *store, bool idle, uint64_t before)
{
    const sq_log *log = &store->state.log;
    uint64_t size = 0, weight = 0;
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

void sq_repack_stop(sq_store *store)
{
    sq_repack *repack = store->upkeep.repack;
    if (repack) {
        sq_live_records_close(&repack->walk);
        sq_buffer_free(&repack->bytes);
        free(repack);
    }
    store->upkeep.repack = NULL;
}

static sq_status start(sq_store *store, const sq_segment *victim, sq_call *call)
{
    sq_repack_stop(store);
    SQ_TRY(sq_log_flush(&store->state.log, call));
    sq_repack *repack = store->upkeep.repack = calloc(1, sizeof *repack);
    if (!repack)
        return SQ_FAIL_MEMORY(call);
    repack->start = victim->start;
    return sq_live_records_open(&repack->walk, &store->state, victim, call);
}

/* A damaged payload is copied as it is, with its old checksum, for a fetch to report. */
static sq_status gather(sq_store *store, sq_repack *repack, size_t *count, sq_call *call)
{
    sq_buffer *records = sq_journal_begin(store), *bytes = &repack->bytes;
    uint64_t most_bytes = sq_min(STEP_BYTES, store->config.segment_size / 16);
    sq_buffer_reset(bytes);
    for (unsigned examined = 0; examined < STEP_EXAMINED && !sq_live_records_done(&repack->walk);
         examined++) {
        sq_extent payload;
        sq_record record;
        bool found;
        SQ_TRY(sq_live_records_step(&repack->walk, &store->state, &found, &payload, &record, call));
        if (!found)
            continue;
        if (!sq_buffer_reserve(bytes, payload.size + (size_t)1))
            return SQ_FAIL_MEMORY(call);
        SQ_TRY(sq_scanner_read(&repack->walk.scanner, payload.position, bytes->data + bytes->size,
                               payload.size, call));
        bytes->size += payload.size;
        repack->bodies[*count].size = payload.size;
        repack->checksums[*count] = payload.checksum;
        sq_put_record(records, &record);
        if (++*count == STEP_PAYLOADS || bytes->size + *count * PAYLOAD_OVERHEAD >= most_bytes)
            break;
    }
    return SQ_OK;
}

static sq_status copy_some(sq_store *store, bool may_take_reserve, sq_call *call)
{
    sq_repack *repack = store->upkeep.repack;
    size_t count = 0, offset = 0;
    SQ_TRY(gather(store, repack, &count, call));
    if (count == 0)
        return SQ_OK;
    for (size_t i = 0; i < count; offset += repack->bodies[i++].size)
        repack->bodies[i].data = repack->bytes.data + offset;
    /* It need not be committed: the old copy stays until a checkpoint has synced this one. */
    sq_change change = {
        .draft = {.bodies = repack->bodies, .body_count = count, .checksums = repack->checksums},
        .adds = !may_take_reserve,
    };
    SQ_TRY(sq_journal_write(store, &change, call));
    store->upkeep.repacked_bytes += offset;
    store->state.changes += count;
    return SQ_OK;
}

static sq_segment *victim_of(sq_store *store, uint64_t start)
{
    sq_segment *victim = sq_segments_find(&store->state.log.segments, start);
    return victim && victim->live_payloads > 0 ? victim : NULL;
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
static bool choose_for_reserve(sq_store *store, victims *chosen)
{
    const sq_log *log = &store->state.log;
    uint64_t freed = 0, weight = log->segment_size / 8; /* for the frames around the copies */
    for (chosen->count = 0; freed < log->segment_size; chosen->count++) {
        const sq_segment *next =
            sparsest(store, sq_log_sealed_before(log), chosen->starts, chosen->count);
        if (!next || chosen->count == MAX_VICTIMS)
            return false;
        chosen->starts[chosen->count] = next->start;
        freed += next->capacity;
        weight += weight_of(next);
    }
    return weight <= log->segment_size &&
           (sq_spares_has_reserve(&log->spares) || sq_log_growth(log, weight) == 0);
}

static sq_status claim_some(sq_store *store, sq_call *call)
{
    sq_extent payload;
    sq_record record;
    bool found;
    return sq_live_records_step(&store->upkeep.repack->walk, &store->state, &found, &payload,
                                &record, call);
}

static sq_status copy_some_into_reserve(sq_store *store, sq_call *call)
{
    return copy_some(store, true, call);
}

static sq_status walk_all(sq_store *store, const victims *chosen,
                          sq_status (*step)(sq_store *, sq_call *), sq_call *call)
{
    for (size_t i = 0; i < chosen->count; i++) {
        sq_segment *victim = victim_of(store, chosen->starts[i]);
        sq_status status = start(store, victim, call);
        while (status == SQ_OK && !sq_live_records_done(&store->upkeep.repack->walk))
            status = step(store, call);
        victim = victim_of(store, chosen->starts[i]);
        if (victim && (status == SQ_CORRUPT || (status == SQ_OK && step == copy_some_into_reserve)))
            victim->repacked = true;
        SQ_TRY(status);
    }
    return SQ_OK;
}

static sq_status repack_into_reserve(sq_store *store, uint64_t victim_start, sq_call *call)
{
    const sq_call full = *call;
    victims chosen;
    sq_repack_stop(store);
    SQ_TRY(sq_free_dead_space(store, call));
    if (!victim_of(store, victim_start))
        return SQ_OK;
    if (!choose_for_reserve(store, &chosen)) {
        *call = full;
        return SQ_DISK_FULL;
    }
    sq_tree_forget_claims(&store->state.tree);
    SQ_TRY(walk_all(store, &chosen, claim_some, call));
    SQ_TRY(sq_ensure_pages(store, sq_pages_needed(store) + SQ_SLACK_PAGES, call));
    store->reclaimed = true;
    sq_status status = walk_all(store, &chosen, copy_some_into_reserve, call);
    store->reclaimed = false;
    sq_repack_stop(store);
    return status == SQ_OK ? sq_checkpoint(store, SQ_CHECKPOINT_TIDY, call) : status;
}

/* What a compaction waits for goes first, since there may always be a newer, sparser segment. */
static sq_segment *choose_victim(sq_store *store, bool idle)
{
    uint64_t sealed_before = sq_log_sealed_before(&store->state.log);
    uint64_t awaited = sq_min(store->upkeep.compact_before, sealed_before);
    if (!sq_repack_is_due(store, idle, sealed_before))
        return NULL;
    return sparsest(store, sq_repack_is_due(store, true, awaited) ? awaited : sealed_before, NULL,
                    0);
}

sq_status sq_repack_some(sq_store *store, bool idle, bool *worked, sq_call *call)
{
    sq_repack *running = store->upkeep.repack;
    sq_segment *victim = running ? victim_of(store, running->start) : NULL;
    sq_status status = SQ_OK;
    if (!victim) {
        sq_repack_stop(store);
        victim = choose_victim(store, idle);
        if (!victim)
            return SQ_OK;
        running = NULL;
    }
    uint64_t victim_start = victim->start;
    *worked = true;
    if (!running)
        status = start(store, victim, call);
    if (status == SQ_OK)
        status = copy_some(store, false, call);
    victim = victim_of(store, victim_start);
    bool finished = status == SQ_OK && sq_live_records_done(&store->upkeep.repack->walk);
    if (victim && (finished || status == SQ_CORRUPT))
        victim->repacked = true;
    if (status == SQ_DISK_FULL)
        status = repack_into_reserve(store, victim_start, call);
    if (finished || status != SQ_OK)
        sq_repack_stop(store);
    return status;
}
