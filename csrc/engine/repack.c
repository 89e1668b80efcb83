#include "engine/repack.h"

#include <stdlib.h>

#include "engine/journal.h"
#include "engine/space.h"
#include "state/survivors.h"

enum {
    PAYLOAD_OVERHEAD = 40, /* at least what the log spends on a repacked payload */
    STEP_PAYLOADS = 1024,
    STEP_BYTES = 256 * 1024,
    STEP_EXAMINED = 8192,
};

typedef struct sq_repack {
    uint64_t start;
    sq_survivors walk;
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

/* Busy, the log may be twice its weight and four segments more; idle, a third and one more. */
static sq_segment *choose_victim(sq_store *store, bool idle)
{
    sq_log *log = &store->state.log;
    uint64_t sealed_before = sq_log_sealed_before(log), size = 0, weight = 0;
    sq_segment *sparsest = NULL;
    for (size_t i = 0; i < log->segments.count; i++) {
        sq_segment *segment = &log->segments.items[i];
        if (segment->start >= sealed_before || segment->live_payloads == 0 || segment->repacked)
            continue;
        size += segment->capacity;
        weight += weight_of(segment);
        if (!sparsest || density_of(segment) < density_of(sparsest))
            sparsest = segment;
    }
    uint64_t allowed =
        idle ? weight + weight / 3 + log->segment_size : 2 * weight + 4 * log->segment_size;
    return size > allowed ? sparsest : NULL;
}

void sq_repack_stop(sq_store *store)
{
    sq_repack *repack = store->upkeep.repack;
    if (repack) {
        sq_survivors_close(&repack->walk);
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
    return sq_survivors_open(&repack->walk, &store->state, victim, call);
}

/* A damaged payload is copied as it is, with its old checksum, for a fetch to report. */
static sq_status gather(sq_store *store, sq_repack *repack, size_t *count, sq_call *call)
{
    sq_buffer *records = sq_journal_begin(store), *bytes = &repack->bytes;
    uint64_t most_bytes = sq_min(STEP_BYTES, store->config.segment_size / 16);
    sq_buffer_reset(bytes);
    for (unsigned examined = 0; examined < STEP_EXAMINED && !sq_survivors_done(&repack->walk);
         examined++) {
        sq_extent payload;
        sq_record record;
        bool found;
        SQ_TRY(sq_survivors_step(&repack->walk, &store->state, &found, &payload, &record, call));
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

/* On a full disk the copy goes into the reserve, and the victim must then become the reserve. So
 * it is done only if it is sure to fit, and in one go, before acks can use up the room. */
static bool fits_in_reserve(sq_store *store, const sq_segment *victim)
{
    const sq_log *log = &store->state.log;
    const sq_pages *pages = &store->state.tree.nodes.pages;
    uint64_t weight = weight_of(victim) + log->segment_size / 8;
    uint64_t dirtied = sq_min(2 * victim->live_payloads, pages->live_count);
    sq_tree_forget_claims(&store->state.tree);
    return victim->capacity >= log->segment_size && weight <= log->segment_size &&
           (sq_spares_has_reserve(&log->spares) || sq_log_growth(log, weight) == 0) &&
           pages->free_count >= sq_pages_needed(store) + dirtied;
}

static sq_status repack_into_reserve(sq_store *store, uint64_t victim_start, sq_call *call)
{
    const sq_call full = *call;
    sq_repack_stop(store);
    SQ_TRY(sq_make_room(store, call));
    const sq_segment *victim = victim_of(store, victim_start);
    if (!victim)
        return SQ_OK;
    if (!fits_in_reserve(store, victim)) {
        *call = full;
        return SQ_DISK_FULL;
    }
    sq_status status = start(store, victim, call);
    store->reclaimed = true;
    while (status == SQ_OK && victim_of(store, victim_start) &&
           !sq_survivors_done(&store->upkeep.repack->walk))
        status = copy_some(store, true, call);
    store->reclaimed = false;
    return status;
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
    bool crowded = status == SQ_DISK_FULL;
    if (crowded)
        status = repack_into_reserve(store, victim_start, call);

    running = store->upkeep.repack;
    bool finished = status == SQ_OK && running && sq_survivors_done(&running->walk);
    victim = victim_of(store, victim_start);
    if (victim && (finished || status == SQ_CORRUPT))
        victim->repacked = true;
    if (finished || status != SQ_OK)
        sq_repack_stop(store);
    return crowded && status == SQ_OK ? sq_checkpoint(store, SQ_CHECKPOINT_TIDY, call) : status;
}
