#include "paging/strategy.h"

#include <stdlib.h>

#include "paging/controller.h"
#include "paging/pager.h"
#include "paging/plugins.h"
#include "paging/rebalance.h"
#include "paging/shedding.h"
#include "paging/spill.h"

static void unstir(sq_state *state, const sq_residents *residents)
{
    sq_residents **link = &state->stirred;
    while (*link != residents)
        link = &(*link)->next_stirred;
    *link = residents->next_stirred;
}

static void detach(sq_paging *paging, sq_paged *paged)
{
    sq_residents_clear(paging->state, &paged->residents, true, &(sq_call){0});
    unstir(paging->state, &paged->residents);
    sq_budget_forget(paging, paged);
    paging->lanes[paged->place] = paging->lanes[--paging->lane_count];
    paging->lanes[paged->place]->place = paged->place;
    paged->residents.lane->residents = NULL;
    paged->detached = true;
    if (paged->is_plugin)
        sq_plugin_make_due(paging, paged);
    else
        sq_paged_free(paged);
}

void sq_detach_strategy(sq_paging *paging, sq_queue_state *queue)
{
    for (const sq_lane *lane = &queue->lanes.plain; lane; lane = lane->higher)
        if (lane->residents)
            detach(paging, sq_paged_in(lane));
}

static bool reserve_place(sq_paging *paging)
{
    return sq_array_reserve((void *)&paging->lanes, &paging->capacity, paging->lane_count + 1,
                            sizeof(sq_paged *));
}

static void attach(sq_paging *paging, sq_queue_state *queue, sq_lane *lane, sq_paged *paged)
{
    paged->residents.queue = queue;
    paged->residents.lane = lane;
    paged->residents.view.priority = (uint8_t)lane->number;
    paged->residents.view.stages[SQ_STAGE_DISK].messages = lane->ready;
    sq_control_begin(paging, paged);
    paged->place = paging->lane_count++;
    paging->lanes[paged->place] = paged;
    lane->residents = &paged->residents;
    paged->urgent = true;
    sq_residents_stir(paging->state, &paged->residents);
}

/* Gives a further lane the plain one's strategy. Without memory for that it goes as under v2. */
static void extend_to(sq_paging *paging, sq_queue_state *queue, sq_lane *lane)
{
    const sq_paged *plain = sq_paged_of(queue);
    if (!plain || plain->strategy == &sq_strategy_v2 || !reserve_place(paging))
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
    attach(paging, queue, lane, paged);
    paged->control.pinned = plain->control.pinned;
    paged->residents.view.ram_target =
        plain->control.pinned ? plain->residents.view.ram_target : SQ_UNLIMITED;
}

sq_status sq_open_lane(sq_paging *paging, sq_queue_state *queue, int32_t number, sq_call *call)
{
    sq_lane *lane;
    SQ_TRY(sq_queue_open_lane(&paging->state->queues, queue, number, &lane, call));
    if (!lane->residents && number > 0)
        extend_to(paging, queue, lane);
    return SQ_OK;
}

void sq_paging_close(sq_paging *paging)
{
    for (; paging->state->stirred; paging->state->stirred = paging->state->stirred->next_stirred)
        paging->state->stirred->stirred = false;
    while (paging->lane_count > 0)
        detach(paging, paging->lanes[paging->lane_count - 1]);
    free((void *)paging->lanes);
}

static sq_status evict_all(sq_paging *paging, const sq_lane *lane, sq_call *call)
{
    return lane->residents ? sq_evict(paging, sq_paged_in(lane), SQ_UNLIMITED, call) : SQ_OK;
}

sq_status sq_replace_strategy(sq_paging *paging, sq_queue_state *queue, sq_paged **successor,
                              sq_call *call)
{
    SQ_TRY(evict_all(paging, &queue->lanes.plain, call));
    for (const sq_lane *lane = queue->lanes.plain.higher; lane; lane = lane->higher)
        SQ_TRY(evict_all(paging, lane, call));
    /* Those that are dying, or that a lack of memory once left out of the resident lists. */
    SQ_TRY(sq_spill_marked(paging->journal, queue, SQ_MARK_ANY, call));
    if (*successor && !reserve_place(paging))
        return SQ_FAIL_MEMORY(call);
    sq_detach_strategy(paging, queue);
    if (*successor)
        attach(paging, queue, &queue->lanes.plain, *successor);
    *successor = NULL;
    for (sq_lane *lane = queue->lanes.plain.higher; lane; lane = lane->higher)
        extend_to(paging, queue, lane);
    sq_rebalance(paging, call);
    return SQ_OK;
}

sq_status sq_strategy_open(const sq_strategy *strategy, const void *settings, sq_paged **opened,
                           sq_call *call)
{
    bool is_plugin = strategy != &sq_strategy_v1 && strategy != &sq_strategy_trickle;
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
    if (!is_plugin)
        paged->v1 = settings ? *(const sq_v1_settings *)settings : sq_v1_defaults;
    *opened = paged;
    return SQ_OK;
}

void sq_pin_ram_target(sq_paging *paging, sq_queue_state *queue, uint64_t target)
{
    for (const sq_lane *lane = &queue->lanes.plain; lane; lane = lane->higher) {
        if (lane->residents) {
            sq_paged_in(lane)->control.pinned = true;
            sq_set_ram_target(paging, sq_paged_in(lane), target);
        }
    }
}

static sq_status settle_lane(sq_paging *paging, sq_paged *paged, sq_call *call)
{
    if (paged->is_plugin) {
        paged->urgent = paged->wants_settling = true;
        sq_residents_stir(paging->state, &paged->residents);
    }
    if (paged->is_plugin || !paged->strategy->settle)
        return SQ_OK;
    sq_visit visit = sq_visit_begin(paging, paged, call);
    sq_visit_end(paged, paged->strategy->settle(paged->state, &visit.pager));
    return visit.failure;
}

sq_status sq_page_out(sq_paging *paging, sq_queue_state *queue, sq_call *call)
{
    SQ_TRY(sq_tell_strategies(paging, call));
    for (const sq_lane *lane = &queue->lanes.plain; lane; lane = lane->higher)
        if (lane->residents)
            SQ_TRY(settle_lane(paging, sq_paged_in(lane), call));
    return SQ_OK;
}
