#include "paging/budget.h"

enum {
    MOST_OVERSHOOT = 4 << 20,
    WORTH_RETURNING = 4 << 20,
};

/* ---- The ring of queues that hold memory ---- */

void sq_budget_note(sq_paging *paging, sq_paged *paged)
{
    sq_view *view = &paged->residents.view;
    view->memory_used = sq_memory_in_stages(paging);
    view->memory_limit = sq_room_for_stages(paging);
    paging->high_water = sq_max(paging->high_water, view->memory_used);
    if (paged->next || paged->residents.weight == 0)
        return;
    if (!paging->hand)
        paging->hand = paged->previous = paged;
    paged->next = paging->hand;
    paged->previous = paging->hand->previous;
    paged->previous->next = paged->next->previous = paged;
    paging->ring_size++;
}

void sq_budget_forget(sq_paging *paging, sq_paged *paged)
{
    if (!paged->next)
        return;
    if (paging->hand == paged)
        paging->hand = paged->next == paged ? NULL : paged->next;
    paged->previous->next = paged->next;
    paged->next->previous = paged->previous;
    paged->previous = paged->next = NULL;
    paging->ring_size--;
}

uint64_t sq_mean_weight(const sq_paging *paging)
{
    uint64_t held = paging->state->reader.shared.pinned_bytes + paging->state->resident_list_bytes;
    return held / sq_max(paging->ring_size, 1);
}

bool sq_budget_is_heavy(const sq_paging *paging, const sq_paged *paged)
{
    return paged->residents.weight > 0 && paged->residents.weight >= sq_mean_weight(paging) / 2;
}

bool sq_budget_may_load(const sq_paging *paging, const sq_paged *paged, uint64_t size)
{
    uint64_t room = sq_room_for_stages(paging), cost = sq_payload_cost(size);
    uint64_t after = sq_memory_in_stages(paging) + cost;
    if (after <= room || after > room + sq_min(room / 4, MOST_OVERSHOOT))
        return after <= room;
    /* What it has at its tail can go, once its head is in. */
    const sq_stage_size *stages = paged->residents.view.stages;
    uint64_t at_head = stages[SQ_STAGE_Q3].bytes + stages[SQ_STAGE_Q4].bytes;
    return (paged->is_plugin ? paged->residents.weight : at_head) + cost <=
           room / sq_max(paging->ring_size, 1);
}

void sq_budget_return_memory(sq_paging *paging, sq_call *call)
{
    uint64_t used = sq_memory_in_stages(paging);
    if (paging->high_water < used + WORTH_RETURNING)
        return;
    paging->high_water = used;
    sq_blocking(call);
    sq_drop_lock(paging->lock);
    sq_return_memory();
    sq_take_lock(paging->lock, call);
}
