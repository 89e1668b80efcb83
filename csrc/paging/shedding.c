#include "paging/shedding.h"

#include "paging/budget.h"
#include "paging/pager.h"

enum {
    MOST_HEADROOM = 256 << 10 /* shed beyond need, so that not every call has to */
};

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

sq_status sq_evict(sq_paging *paging, sq_paged *paged, uint64_t bytes, sq_call *call)
{
    sq_visit visit = sq_visit_begin(paging, paged, call);
    for (unsigned stage; bytes > 0 && (stage = stage_with_newest(&paged->residents));) {
        sq_move move = {{stage, .newest_first = true, .most = SQ_UNLIMITED}, .most_freed = bytes};
        sq_moved moved = visit.pager.move(&visit.pager, &move);
        paged->residents.activity.evicted += moved.messages;
        sq_residents_stir(paging->state, &paged->residents);
        if (moved.messages == 0)
            break;
        bytes -= sq_min(bytes, moved.freed);
    }
    return visit.failure;
}

/* Of which its strategy must hear first. */
static bool has_untold_arrivals(const sq_residents *residents)
{
    return residents->activity.arrived + residents->activity.requeued > 0;
}

/* Returns whether that got anywhere. A plug-in cannot be asked, since the lock is held. */
static bool shed(sq_paging *paging, sq_paged *paged, uint64_t bytes, sq_call *call)
{
    const sq_residents *residents = &paged->residents;
    uint64_t weight = residents->weight, on_disk = residents->view.stages[SQ_STAGE_DISK].messages;
    sq_queue_state *queue = residents->queue;
    uint64_t user = queue->user;
    if (sq_is_held(paging->lock, queue) || has_untold_arrivals(residents))
        return false;
    queue->user = call->task->serial;
    if (paged->is_plugin || !paged->strategy->shed) {
        (void)sq_evict(paging, paged, bytes, call);
    } else {
        sq_visit visit = sq_visit_begin(paging, paged, call);
        sq_visit_end(paged, paged->strategy->shed(paged->state, &visit.pager, bytes));
    }
    queue->user = user;
    return residents->weight < weight || residents->view.stages[SQ_STAGE_DISK].messages > on_disk;
}

static uint64_t shortfall(const sq_paging *paging, uint64_t bytes)
{
    uint64_t wanted = sq_memory_in_stages(paging) + bytes;
    return wanted - sq_min(wanted, sq_room_for_stages(paging));
}

/* A queue that was stripped of its share would at once read it in again, at another's cost. */
static uint64_t spare_weight(const sq_paging *paging, const sq_paged *paged)
{
    uint64_t mean = sq_mean_weight(paging), weight = paged->residents.weight;
    return weight - sq_min(weight, mean - mean / 8);
}

/* Until a turn of the ring gets nowhere, each queue gives only what it can spare. */
SQ_OUTLINED static void shed_until(sq_paging *paging, uint64_t bytes, sq_call *call)
{
    uint64_t headroom = sq_min(sq_room_for_stages(paging) / 64, MOST_HEADROOM);
    size_t passed = 0;
    while (paging->hand && passed < 2 * paging->ring_size && shortfall(paging, bytes) > 0) {
        sq_paged *paged = paging->hand;
        paging->hand = paged->next;
        if (paged->residents.weight == 0) {
            sq_budget_forget(paging, paged);
            continue;
        }
        uint64_t wanted = shortfall(paging, bytes) + headroom;
        if (passed < paging->ring_size)
            wanted = sq_min(wanted, spare_weight(paging, paged));
        passed = wanted > 0 && shed(paging, paged, wanted, call) ? 0 : passed + 1;
    }
    sq_memory_only_tidy(paging->state, shortfall(paging, bytes) > 0, call);
}

/* Payloads that are only cached give way first. */
static void limit_cache(sq_paging *paging, uint64_t bytes)
{
    uint64_t room = sq_room_for_stages(paging);
    sq_reader_limit_cache(&paging->state->reader,
                          room - sq_min(room, sq_memory_in_stages(paging) + bytes));
}

bool sq_budget_make_room(sq_paging *paging, uint64_t bytes, sq_call *call)
{
    if (bytes > sq_room_for_stages(paging))
        return false;
    if (shortfall(paging, bytes) > 0)
        shed_until(paging, bytes, call);
    limit_cache(paging, bytes);
    return shortfall(paging, bytes) == 0;
}

void sq_budget_enforce(sq_paging *paging, sq_call *call)
{
    if (shortfall(paging, 0) > 0 && sq_memory_in_stages(paging) > paging->stuck_at) {
        shed_until(paging, 0, call);
        paging->stuck_at =
            shortfall(paging, 0) > 0 && !paging->lock->paused ? sq_memory_in_stages(paging) : 0;
    }
    limit_cache(paging, 0);
    paging->room = sq_room_for_stages(paging);
    sq_memory_only_tidy(paging->state, false, call);
}
