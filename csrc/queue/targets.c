/* Putting a request's record and its targets, and claiming the pages that they will change. */
#include <stdlib.h>

#include "index/packing.h"
#include "queue/request.h"
#include "state/placements.h"

static inline sq_status claim_tail(sq_state *state, const sq_request *request, size_t i,
                                   sq_call *call)
{
    sq_lane *lane = sq_request_lane(request, i);
    sq_key key = sq_request_key(request, i, state->next_id);
    SQ_TRY(sq_tree_seek(&state->tree, &lane->tail, key, call));
    sq_tree_claim(&state->tree, &lane->tail);
    return SQ_OK;
}

/* Says whether a reopen will find its entries. */
static inline bool put_target(sq_engine *engine, const sq_request *request, size_t i,
                              const sq_publish *publish, sq_change *change)
{
    sq_target target = sq_request_target(request, i, publish->enqueued_at);
    sq_put_target(&engine->journal->records, publish, target);
    change->need.new_items += target.dying;
    return !target.transient;
}

static inline sq_status put_targets(sq_engine *engine, const sq_request *request,
                                    const sq_publish *publish, sq_change *change, bool *lasts,
                                    sq_call *call)
{
    const sq_node *leaf = NULL; /* of the last target */
    for (size_t i = 0; i < request->queue_count; i++) {
        sq_count_target(request, call);
        if (!sq_request_stores_on(request, i))
            continue;
        SQ_TRY_IO(call, claim_tail(engine->state, request, i, call));
        *lasts |= put_target(engine, request, i, publish, change);
        change->need.new_items += publish->count;
        const sq_node *before = leaf;
        leaf = sq_request_lane(request, i)->tail.leaf;
        change->need.places += leaf != before;
    }
    return SQ_OK;
}

/* ---- Targets of a bulk insertion ---- */

typedef struct ranked_target {
    uint64_t major;
    size_t i;
} ranked_target;

static int compare_targets(const void *a, const void *b)
{
    uint64_t left = ((const ranked_target *)a)->major, right = ((const ranked_target *)b)->major;
    return (left > right) - (left < right);
}

/* Returns how many there are. */
static size_t sort_targets(const sq_request *request, ranked_target *targets, sq_call *call)
{
    size_t count = 0;
    bool is_sorted = true;
    for (size_t i = 0; i < request->queue_count; i++, sq_count_target(request, call)) {
        if (!sq_request_stores_on(request, i))
            continue;
        targets[count] = (ranked_target){sq_request_key(request, i, 0).major, i};
        is_sorted &= count == 0 || targets[count - 1].major < targets[count].major;
        count++;
    }
    if (!is_sorted) {
        bool paused = sq_pause(call);
        qsort(targets, count, sizeof *targets, compare_targets);
        sq_resume(call, paused);
    }
    return count;
}

static sq_status put_sorted_targets(sq_engine *engine, const sq_request *request,
                                    const sq_publish *publish, ranked_target *targets,
                                    sq_change *change, bool *lasts, sq_call *call)
{
    sq_state *state = engine->state;
    sq_packer packer = {0};
    size_t count = sort_targets(request, targets, call);
    for (const ranked_target *target = targets; target < targets + count; target++) {
        bool packs = sq_packs(&request->queues[target->i]->state, publish);
        sq_count_target(request, call);
        SQ_TRY_IO(call, sq_packer_claim(
                            &state->tree, &packer, &sq_request_lane(request, target->i)->tail,
                            (sq_key){target->major, state->next_id}, publish->count, packs, call));
        *lasts |= put_target(engine, request, target->i, publish, change);
    }
    const sq_queue_table *queues = &state->queues;
    state->tree.claimed += sq_packer_pages(&packer);
    change->need.pages += sq_catalog_pages_for(queues, queues->unsaved_count + count) -
                          sq_catalog_pages_for(queues, queues->unsaved_count);
    return SQ_OK;
}

SQ_OUTLINED static sq_status put_bulk_targets(sq_engine *engine, const sq_request *request,
                                              const sq_publish *publish, sq_change *change,
                                              bool *lasts, sq_call *call)
{
    ranked_target *targets = malloc(request->queue_count * sizeof *targets);
    if (!targets)
        return SQ_FAIL_MEMORY(call);
    sq_status status = put_sorted_targets(engine, request, publish, targets, change, lasts, call);
    free(targets);
    return status;
}

/* ---- The record ---- */

sq_status sq_request_put(sq_engine *engine, const sq_request *request, const sq_record *record,
                         sq_change *change, sq_call *call)
{
    const sq_publish *publish = &record->publish;
    bool lasts = false;
    sq_put_record(&engine->journal->records, record);
    SQ_TRY(sq_is_bulk(publish) && record->type == SQ_RECORD_PUBLISH
               ? put_bulk_targets(engine, request, publish, change, &lasts, call)
               : put_targets(engine, request, publish, change, &lasts, call));
    change->need.new_items += publish->target_count > 1 ? publish->count : 0;
    if (!lasts)
        return SQ_OK;
    if (change->persistent_count == 0)
        change->first_persistent = publish->first_id;
    change->persistent_count += publish->count;
    change->durable = true;
    return SQ_OK;
}
