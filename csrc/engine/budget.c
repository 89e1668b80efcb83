#include "engine/budget.h"

enum {
    MOST_OVERSHOOT = 4 << 20,
    MOST_HEADROOM = 256 << 10, /* shed beyond need, so that not every call has to */
    WORTH_RETURNING = 4 << 20,
};

/* ---- The ring of queues that hold memory ---- */

void sq_budget_note(sq_store *store, sq_paged *paged)
{
    sq_paging *paging = &store->paging;
    sq_view *view = &paged->residents.view;
    view->memory_used = sq_memory_in_stages(store);
    view->memory_limit = sq_room_for_stages(store);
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

void sq_budget_forget(sq_store *store, sq_paged *paged)
{
    sq_paging *paging = &store->paging;
    if (!paged->next)
        return;
    if (paging->hand == paged)
        paging->hand = paged->next == paged ? NULL : paged->next;
    paged->previous->next = paged->next;
    paged->next->previous = paged->previous;
    paged->previous = paged->next = NULL;
    paging->ring_size--;
}

static uint64_t mean_weight(const sq_store *store)
{
    uint64_t held = store->state.reader.shared.pinned_bytes + store->state.resident_list_bytes;
    return held / sq_max(store->paging.ring_size, 1);
}

bool sq_budget_is_heavy(const sq_store *store, const sq_paged *paged)
{
    return paged->residents.weight > 0 && paged->residents.weight >= mean_weight(store) / 2;
}

bool sq_budget_may_load(const sq_store *store, const sq_paged *paged, uint64_t size)
{
    uint64_t room = sq_room_for_stages(store), cost = sq_payload_cost(size);
    uint64_t after = sq_memory_in_stages(store) + cost;
    if (after <= room || after > room + sq_min(room / 4, MOST_OVERSHOOT))
        return after <= room;
    /* What it has at its tail can go, once its head is in. */
    const sq_stage_size *stages = paged->residents.view.stages;
    uint64_t at_head = stages[SQ_STAGE_Q3].bytes + stages[SQ_STAGE_Q4].bytes;
    return (paged->is_plugin ? paged->residents.weight : at_head) + cost <=
           room / sq_max(store->paging.ring_size, 1);
}

/* ---- Shedding ---- */

/* SQ_STAGE_DISK if nothing is in RAM. Held messages go last. */
static unsigned stage_with_newest(const sq_residents *residents)
{
    unsigned best =
        residents->resident_lists[SQ_STAGE_HELD].count > 0 ? SQ_STAGE_HELD : SQ_STAGE_DISK;
    uint64_t newest = 0;
    for (unsigned stage = SQ_STAGE_ARRIVED; stage < SQ_STAGES; stage++) {
        const sq_resident_list *resident_list = &residents->resident_lists[stage];
        sq_place last = {resident_list->count, 0};
        if (stage != SQ_STAGE_HELD && sq_resident_list_retreat(resident_list, &last) &&
            sq_resident_list_at(resident_list, last)->id >= newest) {
            newest = sq_resident_list_at(resident_list, last)->id;
            best = stage;
        }
    }
    return best;
}

sq_status sq_evict(sq_store *store, sq_paged *paged, uint64_t bytes, sq_call *call)
{
    sq_visit visit = sq_visit_begin(store, paged, call);
    for (unsigned stage; bytes > 0 && (stage = stage_with_newest(&paged->residents));) {
        sq_move move = {{stage, .newest_first = true, .most = SQ_UNLIMITED}, .most_freed = bytes};
        sq_moved moved = visit.pager.move(&visit.pager, &move);
        paged->residents.activity.evicted += moved.messages;
        sq_residents_stir(&store->state, &paged->residents);
        if (moved.messages == 0)
            break;
        bytes -= sq_min(bytes, moved.freed);
    }
    return visit.failure;
}

/* Returns whether that got anywhere. A plug-in cannot be asked, since the lock is held. */
static bool shed(sq_store *store, sq_paged *paged, uint64_t bytes, sq_call *call)
{
    const sq_residents *residents = &paged->residents;
    uint64_t weight = residents->weight, on_disk = residents->view.stages[SQ_STAGE_DISK].messages;
    if (paged->is_plugin || !paged->strategy->shed) {
        (void)sq_evict(store, paged, bytes, call);
    } else {
        sq_visit visit = sq_visit_begin(store, paged, call);
        sq_visit_end(paged, paged->strategy->shed(paged->state, &visit.pager, bytes));
    }
    return residents->weight < weight || residents->view.stages[SQ_STAGE_DISK].messages > on_disk;
}

static uint64_t shortfall(const sq_store *store, uint64_t bytes)
{
    uint64_t wanted = sq_memory_in_stages(store) + bytes;
    return wanted - sq_min(wanted, sq_room_for_stages(store));
}

/* A queue that was stripped of its share would at once read it in again, at another's cost. */
static uint64_t spare_weight(const sq_store *store, const sq_paged *paged)
{
    uint64_t mean = mean_weight(store), weight = paged->residents.weight;
    return weight - sq_min(weight, mean - mean / 8);
}

/* Until a turn of the ring gets nowhere, each queue gives only what it can spare. */
SQ_OUTLINED static void shed_until(sq_store *store, uint64_t bytes, sq_call *call)
{
    sq_paging *paging = &store->paging;
    uint64_t headroom = sq_min(sq_room_for_stages(store) / 64, MOST_HEADROOM);
    size_t passed = 0;
    while (paging->hand && passed < 2 * paging->ring_size && shortfall(store, bytes) > 0) {
        sq_paged *paged = paging->hand;
        paging->hand = paged->next;
        if (paged->residents.weight == 0) {
            sq_budget_forget(store, paged);
            continue;
        }
        uint64_t wanted = shortfall(store, bytes) + headroom;
        if (passed < paging->ring_size)
            wanted = sq_min(wanted, spare_weight(store, paged));
        passed = wanted > 0 && shed(store, paged, wanted, call) ? 0 : passed + 1;
    }
    sq_memory_only_tidy(&store->state, shortfall(store, bytes) > 0, call);
}

/* Payloads that are only cached give way first. */
static void limit_cache(sq_store *store, uint64_t bytes)
{
    sq_reader *reader = &store->state.reader;
    uint64_t room = sq_room_for_stages(store);
    reader->shared.budget =
        sq_min(reader->share, room - sq_min(room, sq_memory_in_stages(store) + bytes));
    if (reader->shared.bytes > reader->shared.budget)
        sq_payloads_trim(&reader->shared, 0, 8);
}

bool sq_budget_make_room(sq_store *store, uint64_t bytes, sq_call *call)
{
    if (bytes > sq_room_for_stages(store))
        return false;
    if (shortfall(store, bytes) > 0)
        shed_until(store, bytes, call);
    limit_cache(store, bytes);
    return shortfall(store, bytes) == 0;
}

void sq_budget_enforce(sq_store *store, sq_call *call)
{
    sq_paging *paging = &store->paging;
    if (shortfall(store, 0) > 0 && sq_memory_in_stages(store) > paging->stuck_at) {
        shed_until(store, 0, call);
        paging->stuck_at = shortfall(store, 0) > 0 ? sq_memory_in_stages(store) : 0;
    }
    limit_cache(store, 0);
    sq_memory_only_tidy(&store->state, false, call);
}

void sq_budget_return_memory(sq_store *store, sq_call *call)
{
    uint64_t used = sq_memory_in_stages(store);
    if (store->paging.high_water < used + WORTH_RETURNING)
        return;
    store->paging.high_water = used;
    sq_blocking(call);
    sq_unlock(store);
    sq_return_memory();
    sq_lock(store, call);
}
