/* Giving a queue its strategy, steering it, and taking it away. */
#include <stdlib.h>

#include "engine/budget.h"
#include "engine/controller.h"
#include "engine/journal.h"
#include "engine/plugins.h"
#include "engine/spill.h"
#include "strategies/v1.h"

static void unstir(sq_state *state, const sq_residents *residents)
{
    sq_residents **link = &state->stirred;
    while (*link != residents)
        link = &(*link)->next_stirred;
    *link = residents->next_stirred;
}

static void detach(sq_store *store, sq_paged *paged)
{
    sq_paging *paging = &store->paging;
    sq_queue *queue = paged->residents.queue;
    sq_residents_clear(&store->state, &paged->residents, true);
    unstir(&store->state, &paged->residents);
    sq_budget_forget(store, paged);
    paging->queues[paged->place] = paging->queues[--paging->queue_count];
    paging->queues[paged->place]->place = paged->place;
    paged->residents.lane->residents = NULL;
    atomic_store(&queue->runtime.has_prefetching_plugin, false);
    paged->detached = true;
    if (paged->is_plugin) {
        sq_plugin_make_due(store, paged);
    } else {
        sq_paged_free(paged);
        paging->count--;
    }
}

static void detach_all(sq_store *store, sq_queue *queue)
{
    for (const sq_lane *lane = &queue->lanes.plain; lane; lane = lane->higher)
        if (lane->residents)
            detach(store, sq_paged_in(lane));
}

static bool reserve_place(sq_paging *paging)
{
    return sq_array_reserve((void *)&paging->queues, &paging->capacity, paging->queue_count + 1,
                            sizeof(sq_paged *));
}

static void attach(sq_store *store, sq_queue *queue, sq_lane *lane, sq_paged *paged)
{
    sq_paging *paging = &store->paging;
    paged->residents.queue = queue;
    paged->residents.lane = lane;
    paged->residents.view.priority = lane->number;
    paged->residents.view.stages[SQ_STAGE_DISK].messages = lane->ready;
    sq_control_begin(store, paged);
    paged->place = paging->queue_count++;
    paging->queues[paged->place] = paged;
    paging->count++;
    lane->residents = &paged->residents;
    atomic_store(&queue->runtime.has_prefetching_plugin,
                 paged->is_plugin && paged->strategy->prefetch);
    paged->urgent = true;
    sq_residents_stir(&store->state, &paged->residents);
}

/* Gives a further lane the plain one's strategy. Without memory for that it goes as under v2. */
static void extend_to(sq_store *store, sq_queue *queue, sq_lane *lane)
{
    const sq_paged *plain = sq_paged_of(queue);
    if (!plain || plain->strategy == &sq_strategy_v2 || !reserve_place(&store->paging))
        return;
    sq_setup setup = {.state = plain->state};
    sq_paged *paged = malloc(sizeof *paged);
    if (!paged || (!plain->is_plugin && plain->strategy->open(&plain->v1, &setup))) {
        free(paged);
        return;
    }
    *paged = (sq_paged){
        .residents = {.embed_below = plain->residents.embed_below,
                      .keep_arrivals = plain->residents.keep_arrivals},
        .strategy = plain->strategy,
        .close = plain->is_plugin ? NULL : plain->close,
        .state = setup.state,
        .is_plugin = plain->is_plugin,
        .batch = plain->batch,
    };
    attach(store, queue, lane, paged);
    paged->control.pinned = plain->control.pinned;
    paged->residents.view.ram_target =
        plain->control.pinned ? plain->residents.view.ram_target : SQ_UNLIMITED;
}

sq_status sq_open_lane(sq_store *store, sq_queue *queue, uint8_t number, sq_call *call)
{
    sq_lane *lane;
    SQ_TRY(sq_queue_open_lane(&store->state.queues, queue, number, &lane, call));
    if (!lane->residents && number > 0)
        extend_to(store, queue, lane);
    return SQ_OK;
}

void sq_paging_forget(sq_store *store, sq_queue *queue)
{
    store->paging.page_ins_of_deleted += sq_page_ins(queue);
    store->paging.page_outs_of_deleted += queue->runtime.bodies_released;
    detach_all(store, queue);
}

void sq_paging_close(sq_store *store)
{
    sq_paging *paging = &store->paging;
    for (; store->state.stirred; store->state.stirred = store->state.stirred->next_stirred)
        store->state.stirred->stirred = false;
    while (paging->queue_count > 0)
        detach(store, paging->queues[paging->queue_count - 1]);
    free((void *)paging->queues);
}

typedef struct steer {
    sq_queue *queue;
    sq_paged *successor; /* NULL for v2, and once it has been attached */
    uint64_t target;
} steer;

/* Those that are dying, or that a lack of memory once left out of the resident lists. */
static sq_status spill_strays(sq_store *store, sq_queue *queue, sq_call *call)
{
    sq_query query = sq_query_generation(queue->generation, SQ_MARK_ANY);
    while (queue->memory_only > 0) {
        sq_item *entry;
        SQ_TRY(sq_tree_find(&store->state.memory_only.tree, &store->state.memory_only.cursor,
                            &query, &entry, call));
        SQ_TRY(sq_spill(store, queue, sq_lane_of_entry(queue, entry), &(uint64_t){entry->key.minor},
                        1, call));
    }
    return SQ_OK;
}

static sq_status page_by_action(sq_store *store, void *arguments, sq_call *call)
{
    steer *s = arguments;
    sq_queue *queue = s->queue;
    SQ_TRY(sq_check_queue(queue, call));
    if (s->successor && !reserve_place(&store->paging))
        return SQ_FAIL_MEMORY(call);
    for (const sq_lane *lane = &queue->lanes.plain; lane; lane = lane->higher)
        if (lane->residents)
            SQ_TRY(sq_evict(store, sq_paged_in(lane), SQ_UNLIMITED, call));
    SQ_TRY(spill_strays(store, queue, call));
    detach_all(store, queue);
    if (s->successor)
        attach(store, queue, &queue->lanes.plain, s->successor);
    s->successor = NULL;
    for (sq_lane *lane = queue->lanes.plain.higher; lane; lane = lane->higher)
        extend_to(store, queue, lane);
    sq_rebalance(store, call);
    return SQ_OK;
}

static sq_status open_strategy(const sq_strategy *strategy, const void *settings, sq_paged **opened,
                               sq_call *call)
{
    bool is_plugin = strategy != &sq_strategy_v1;
    sq_setup setup = {0};
    if (strategy->version != SQ_STRATEGY_VERSION)
        return SQ_FAIL(call, SQ_INVALID,
                       "the strategy was built for version %u of the table, and this is version %d",
                       (unsigned)strategy->version, SQ_STRATEGY_VERSION);
    sq_paged *paged = malloc(sizeof *paged);
    if (!paged)
        return SQ_FAIL_MEMORY(call);
    if (is_plugin)
        sq_blocking(call);
    const char *error = strategy->open ? strategy->open(settings, &setup) : NULL;
    if (error) {
        free(paged);
        return is_plugin ? SQ_FAIL(call, SQ_INVALID, "the strategy did not open: %s", error)
                         : SQ_FAIL_MEMORY(call);
    }
    *paged = (sq_paged){
        .residents = {.embed_below = setup.embed_below, .keep_arrivals = setup.keep_arrivals},
        .strategy = strategy,
        .close = strategy->close,
        .state = setup.state,
        .is_plugin = is_plugin,
        .batch = setup.batch,
    };
    if (!is_plugin && setup.state)
        paged->v1 = ((const sq_v1 *)setup.state)->settings;
    *opened = paged;
    return SQ_OK;
}

sq_status sq_queue_page_by(sq_queue *queue, const sq_strategy *strategy, const void *settings,
                           sq_call *call)
{
    steer s = {.queue = queue};
    if (strategy != &sq_strategy_v2)
        SQ_TRY(open_strategy(strategy, settings, &s.successor, call));
    sq_status status = sq_run_action(queue->runtime.store, page_by_action, &s, call);
    if (s.successor)
        sq_paged_free(s.successor);
    return status;
}

static sq_status pin_action(sq_store *store, void *arguments, sq_call *call)
{
    const steer *s = arguments;
    SQ_TRY(sq_check_queue(s->queue, call));
    for (const sq_lane *lane = &s->queue->lanes.plain; lane; lane = lane->higher) {
        if (lane->residents) {
            sq_paged_in(lane)->control.pinned = true;
            sq_set_ram_target(store, sq_paged_in(lane), s->target);
        }
    }
    sq_rebalance(store, call);
    sq_budget_return_memory(store, call);
    return sq_check_healthy(store, call);
}

sq_status sq_queue_pin_ram_target(sq_queue *queue, uint64_t target, sq_call *call)
{
    return sq_run_action(queue->runtime.store, pin_action, &(steer){queue, .target = target}, call);
}

static sq_status settle_lane(sq_store *store, sq_paged *paged, sq_call *call)
{
    if (paged->is_plugin) {
        paged->urgent = paged->wants_settling = true;
        sq_residents_stir(&store->state, &paged->residents);
    }
    if (paged->is_plugin || !paged->strategy->settle)
        return SQ_OK;
    sq_visit visit = sq_visit_begin(store, paged, call);
    sq_visit_end(paged, paged->strategy->settle(paged->state, &visit.pager));
    return visit.failure;
}

static sq_status page_out_action(sq_store *store, void *arguments, sq_call *call)
{
    sq_queue *queue = arguments;
    SQ_TRY(sq_check_queue(queue, call));
    sq_tell_strategies(store, call);
    for (const sq_lane *lane = &queue->lanes.plain; lane; lane = lane->higher)
        if (lane->residents)
            SQ_TRY(settle_lane(store, sq_paged_in(lane), call));
    sq_budget_return_memory(store, call);
    return sq_check_healthy(store, call);
}

sq_status sq_queue_page_out(sq_queue *queue, sq_call *call)
{
    return sq_run_action(queue->runtime.store, page_out_action, queue, call);
}
