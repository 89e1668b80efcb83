#include "paging/pager.h"

#include <string.h>

#include "paging/budget.h"
#include "paging/spill.h"
#include "state/entries.h"
#include "state/references.h"

/* Steps through the messages of a choice. */
typedef struct walk {
    sq_visit *visit;
    sq_choice choice; /* what is left of it */
    bool placed;      /* false after the stage has changed */
    sq_place place;
    uint64_t left_on_disk;
} walk;

static bool fail(sq_visit *visit, sq_status status)
{
    if (visit->failure == SQ_OK)
        visit->failure = status;
    return false;
}

static bool is_valid_choice(const sq_choice *choice)
{
    return choice->stage < SQ_STAGES &&
           !(choice->stage == SQ_STAGE_DISK && (choice->newest_first || choice->min_size > 0));
}

static walk begin_walk(sq_visit *visit, sq_choice choice)
{
    choice.end_id = choice.end_id ? choice.end_id : UINT64_MAX;
    choice.end_seq = choice.end_seq ? choice.end_seq : UINT64_MAX;
    visit->failure = SQ_OK;
    return (walk){visit, choice,
                  .left_on_disk = visit->paged->residents.view.stages[SQ_STAGE_DISK].messages};
}

/* A message is on disk if it is ready and in no resident list. */
static bool step_on_disk(walk *w, sq_resident *found)
{
    sq_residents *residents = &w->visit->paged->residents;
    sq_queue_state *queue = residents->queue;
    bool from_floor = w->choice.first_id <= residents->disk_floor;
    sq_query query = sq_query_ready_in(queue, residents->lane);
    query.from.minor = sq_max(query.from.minor, sq_max(w->choice.first_id, residents->disk_floor));
    while (w->left_on_disk > 0) {
        sq_item *entry;
        sq_place place;
        unsigned stage;
        sq_call *call = w->visit->call;
        sq_status status;
        sq_count_work(call, 1);
        SQ_WITH_IO(
            status, call,
            sq_entry_next(w->visit->paging->state, queue, &queue->cursor, &query, &entry, call));
        if (status != SQ_OK)
            return fail(w->visit, status);
        if (!entry)
            return false;
        if (sq_residents_find(residents, entry->key.minor, &stage, &place))
            continue;
        if (from_floor)
            residents->disk_floor = entry->key.minor;
        w->left_on_disk--;
        *found = sq_resident_for(entry);
        return found->id < w->choice.end_id;
    }
    return false;
}

static bool step_in_resident_list(walk *w, sq_resident *found)
{
    const sq_choice *choice = &w->choice;
    const sq_resident_list *resident_list =
        &w->visit->paged->residents.resident_lists[choice->stage];
    if (!w->placed)
        w->place = sq_resident_list_seek(resident_list,
                                         choice->newest_first ? choice->end_id : choice->first_id);
    w->placed = true;
    do {
        if (choice->newest_first ? !sq_resident_list_retreat(resident_list, &w->place)
                                 : w->place.chunk == resident_list->count)
            return false;
        *found = *sq_resident_list_at(resident_list, w->place);
        if (!choice->newest_first)
            sq_resident_list_advance(resident_list, &w->place);
        if (found->id < choice->first_id || found->id >= choice->end_id)
            return false;
    } while (found->size < choice->min_size);
    return true;
}

static uint64_t seq_of(const sq_visit *visit, const sq_resident *resident)
{
    return sq_full_seq(visit->paged->residents.lane, resident->seq);
}

static bool step(walk *w, sq_resident *found)
{
    sq_choice *choice = &w->choice;
    if (choice->most == 0)
        return false;
    if (!(choice->stage == SQ_STAGE_DISK ? step_on_disk(w, found)
                                         : step_in_resident_list(w, found)) ||
        seq_of(w->visit, found) < choice->first_seq || seq_of(w->visit, found) >= choice->end_seq) {
        choice->most = 0;
        return false;
    }
    if (choice->newest_first)
        choice->end_id = found->id;
    else
        choice->first_id = found->id + 1;
    choice->most--;
    return true;
}

static int64_t list(sq_pager *pager, const sq_choice *choice, sq_message *messages)
{
    sq_visit *visit = (sq_visit *)pager;
    sq_status earlier = visit->failure;
    int64_t count = 0;
    if (!is_valid_choice(choice))
        return -1;
    walk w = begin_walk(visit, *choice);
    for (sq_resident found; step(&w, &found);)
        messages[count++] =
            (sq_message){found.id, seq_of(visit, &found), found.size, found.body != NULL};
    if (visit->failure != SQ_OK)
        return -1;
    visit->failure = earlier;
    return count;
}

/* ---- Moving ---- */

typedef struct mover {
    sq_visit *visit;
    const sq_move *move;
    sq_moved moved;
} mover;

static bool is_valid_move(const sq_move *move)
{
    unsigned from = move->from.stage;
    if (!is_valid_choice(&move->from) || move->bodies > SQ_BODIES_NONE)
        return false;
    if (move->to == SQ_STAGE_DISK)
        return from != SQ_STAGE_DISK;
    return move->to >= SQ_STAGE_Q1 && move->to <= SQ_STAGE_Q4 && from != SQ_STAGE_HELD;
}

static bool wants_body(const mover *m, const sq_resident *resident)
{
    const sq_move *move = m->move;
    if (move->to == SQ_STAGE_DISK || move->bodies == SQ_BODIES_NONE)
        return false;
    return move->bodies == SQ_BODIES_ALL || resident->size < m->visit->paged->residents.embed_below;
}

static void count_move(const mover *m, const sq_resident *resident, sq_moved *moved)
{
    uint64_t seq = seq_of(m->visit, resident);
    moved->lowest_seq = moved->messages++ == 0 ? seq : sq_min(moved->lowest_seq, seq);
    moved->highest_seq = sq_max(moved->highest_seq, seq);
    moved->freed += m->move->to == SQ_STAGE_DISK ? sizeof *resident : 0;
    if (resident->body && !wants_body(m, resident)) {
        moved->released++;
        moved->freed += sq_payload_cost(resident->size);
    }
}

static bool has_done_enough(const sq_move *move, const sq_moved *moved)
{
    return (move->most_released > 0 && moved->released >= move->most_released) ||
           (move->most_freed > 0 && moved->freed >= move->most_freed);
}

static sq_status read_body(const sq_visit *visit, uint64_t id, sq_payload **body)
{
    sq_state *state = visit->paging->state;
    sq_queue_state *queue = visit->paged->residents.queue;
    sq_lane *lane = visit->paged->residents.lane;
    sq_item *entry;
    sq_extent extent;
    sq_key key = sq_entry_key(queue->generation, lane->number, id);
    SQ_TRY(sq_tree_get(&state->tree, &lane->head, key, &entry, visit->call));
    if (!entry)
        return SQ_OK;
    bool shared = entry->flags & SQ_FLAG_SHARED;
    SQ_TRY(sq_references_locate(state, entry, &extent, visit->call));
    return sq_reader_keep(&state->reader, &queue->stream, extent, shared, body, visit->call);
}

/* A body that cannot be read stays on disk, for a fetch to report. */
SQ_OUTLINED static sq_payload *load(const sq_visit *visit, uint64_t id)
{
    sq_payload *body = NULL;
    sq_status status;
    SQ_WITH_IO(status, visit->call, read_body(visit, id, &body));
    if (status != SQ_OK || !body)
        return NULL;
    body->loaded = true;
    visit->paged->residents.queue->bodies.loaded++;
    visit->paged->residents.queue->bodies.loaded_bytes += body->size;
    sq_count_work(visit->call, (uint32_t)(body->size / SQ_BYTES_TO_A_UNIT));
    return body;
}

static bool relocate(const mover *m, sq_resident resident, sq_payload *body)
{
    sq_state *state = m->visit->paging->state;
    sq_residents *residents = &m->visit->paged->residents;
    unsigned from = m->move->from.stage, to = m->move->to;
    sq_place place = sq_resident_list_seek(&residents->resident_lists[from], resident.id);
    resident.body = body;
    resident.memory_only &= body != NULL;
    if (from == to) {
        sq_resident *kept = sq_resident_list_at(&residents->resident_lists[from], place);
        sq_residents_set_body(state, residents, from, kept, body);
        kept->memory_only = resident.memory_only;
        return true;
    }
    if (to != SQ_STAGE_DISK && !sq_residents_add(state, residents, to, resident))
        return fail(m->visit, SQ_FAIL_MEMORY(m->visit->call));
    if (from == SQ_STAGE_DISK)
        residents->view.stages[SQ_STAGE_DISK].messages--;
    else
        sq_residents_remove(state, residents, from, place);
    if (to == SQ_STAGE_DISK && from != SQ_STAGE_HELD)
        sq_residents_to_disk(residents, resident.id);
    return true;
}

/* Short of memory, an empty stage still gets one position, and an embedded body stays behind. */
static bool move_one(mover *m, const sq_resident *resident)
{
    sq_paged *paged = m->visit->paged;
    const sq_move *move = m->move;
    bool wanted = wants_body(m, resident), missing = wanted && !resident->body;
    bool from_disk = move->from.stage == SQ_STAGE_DISK;
    bool room = !(missing || from_disk) ||
                sq_budget_may_load(m->visit->paging, paged, missing ? resident->size : 0);
    if (!room && (move->bodies == SQ_BODIES_ALL ||
                  (from_disk && paged->residents.view.stages[move->to].messages > 0))) {
        m->moved.outcome = SQ_MOVE_NO_ROOM;
        return false;
    }
    sq_payload *loaded = missing && room ? load(m->visit, resident->id) : NULL;
    bool done = relocate(m, *resident, missing ? loaded : wanted ? resident->body : NULL);
    sq_payload_release(loaded);
    if (done)
        count_move(m, resident, &m->moved);
    return done;
}

/* Picks a batch, writes those of its bodies that exist nowhere else, and only then moves it. */
static bool move_batch(mover *m, walk *w)
{
    sq_resident picked[SQ_SPILL_BATCH];
    uint64_t unwritten[SQ_SPILL_BATCH], unwritten_bytes = 0;
    size_t count = 0, unwritten_count = 0;
    sq_moved foreseen = m->moved;
    w->placed = false;
    while (count < SQ_SPILL_BATCH && unwritten_bytes < SQ_SPILL_BYTES &&
           !has_done_enough(m->move, &foreseen) && step(w, &picked[count])) {
        const sq_resident *resident = &picked[count++];
        count_move(m, resident, &foreseen);
        if (resident->memory_only && !wants_body(m, resident)) {
            unwritten[unwritten_count++] = resident->id;
            unwritten_bytes += resident->size;
        }
    }
    sq_visit *visit = m->visit;
    const sq_residents *residents = &visit->paged->residents;
    sq_status status = unwritten_count > 0
                           ? sq_spill(visit->paging->journal, residents->queue, residents->lane,
                                      unwritten, unwritten_count, visit->call)
                           : SQ_OK;
    if (status != SQ_OK)
        return fail(visit, status);
    for (size_t i = 0; i < count; i++)
        if (!move_one(m, &picked[i]))
            return false;
    sq_count_work(visit->call,
                  (uint32_t)(count + unwritten_count + unwritten_bytes / SQ_BYTES_TO_A_UNIT));
    return count > 0 && w->choice.most > 0 && visit->failure == SQ_OK;
}

static sq_moved move(sq_pager *pager, const sq_move *move)
{
    sq_visit *visit = (sq_visit *)pager;
    sq_status earlier = visit->failure;
    mover m = {visit, move, {0}};
    if (!is_valid_move(move))
        return (sq_moved){.outcome = SQ_MOVE_INVALID};
    walk w = begin_walk(visit, move->from);
    visit->failure = sq_check_healthy(visit->paging->lock, visit->call);
    while (visit->failure == SQ_OK && move_batch(&m, &w))
        continue;
    if (visit->failure != SQ_OK)
        m.moved.outcome = SQ_MOVE_FAILED;
    else
        visit->failure = earlier;
    visit->paged->residents.queue->bodies.released += m.moved.released;
    sq_budget_note(visit->paging, visit->paged);
    return m.moved;
}

sq_visit sq_visit_begin(sq_paging *paging, sq_paged *paged, sq_call *call)
{
    sq_budget_note(paging, paged);
    return (sq_visit){{&paged->residents.view, move, list}, paging, paged, call, SQ_OK};
}

void sq_visit_end(sq_paged *paged, const char *error)
{
    if (!error || paged->detached || paged->strategy == &sq_strategy_v2)
        return;
    sq_queue_state *queue = paged->residents.queue;
    sq_paged_of(queue)->error =
        strndup(error[0] ? error : "no reason was given", sizeof((sq_queue_stats){0}).paging_error);
    for (const sq_lane *lane = &queue->lanes.plain; lane; lane = lane->higher) {
        if (lane->residents) {
            sq_paged_in(lane)->strategy = &sq_strategy_v2;
            lane->residents->keep_arrivals = false;
        }
    }
}
