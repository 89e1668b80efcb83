#include "state/residents.h"

#define MINUS_ONE UINT64_MAX

sq_resident *sq_residents_find(const sq_residents *residents, uint64_t id, unsigned *stage,
                               sq_place *place)
{
    for (*stage = SQ_STAGES - 1; *stage != SQ_STAGE_DISK; --*stage) {
        const sq_resident_list *resident_list = &residents->resident_lists[*stage];
        if (resident_list->count == 0)
            continue;
        *place = sq_resident_list_seek(resident_list, id);
        sq_resident *resident = sq_resident_list_at(resident_list, *place);
        if (resident && resident->id == id)
            return resident;
    }
    return NULL;
}

sq_payload *sq_body_in_ram(const sq_residents *residents, const sq_item *entry)
{
    unsigned stage;
    sq_place place;
    if (sq_is_memory_only(entry))
        return sq_payload_retain(sq_memory_only_body(entry));
    const sq_resident *found =
        residents ? sq_residents_find(residents, entry->key.minor, &stage, &place) : NULL;
    return found && found->body ? sq_payload_retain(found->body) : NULL;
}

/* `step` is 1 or MINUS_ONE. */
static void count_body(sq_state *state, sq_residents *residents, unsigned stage, sq_payload *body,
                       uint64_t step)
{
    sq_stage_size *size = &residents->view.stages[stage];
    if (!body)
        return;
    size->bodies += step;
    size->embedded += step * (body->size < residents->embed_below);
    size->bytes += step * sq_payload_cost(body->size);
    residents->weight += step * sq_payload_cost(body->size);
    if (step == 1)
        sq_payloads_pin(&state->reader.shared, body);
    else
        sq_payloads_unpin(&state->reader.shared, body);
}

static void count_chunks(sq_state *state, sq_residents *residents, uint32_t before, uint32_t after)
{
    uint64_t change = (sq_max(after, 1) - sq_max(before, 1)) * SQ_CHUNK_COST;
    residents->weight += change;
    state->resident_list_bytes += change;
}

bool sq_residents_add(sq_state *state, sq_residents *residents, unsigned stage,
                      sq_resident resident)
{
    sq_resident_list *resident_list = &residents->resident_lists[stage];
    uint32_t chunks = resident_list->count;
    bool added = sq_resident_list_insert(resident_list, &resident);
    count_chunks(state, residents, chunks, resident_list->count);
    if (added) {
        residents->view.stages[stage].messages++;
        count_body(state, residents, stage, resident.body, 1);
    }
    return added;
}

void sq_residents_remove(sq_state *state, sq_residents *residents, unsigned stage, sq_place place)
{
    sq_resident_list *resident_list = &residents->resident_lists[stage];
    uint32_t chunks = resident_list->count;
    count_body(state, residents, stage, sq_resident_list_at(resident_list, place)->body, MINUS_ONE);
    residents->view.stages[stage].messages--;
    sq_resident_list_remove(resident_list, place);
    count_chunks(state, residents, chunks, resident_list->count);
}

void sq_residents_set_body(sq_state *state, sq_residents *residents, unsigned stage,
                           sq_resident *resident, sq_payload *body)
{
    count_body(state, residents, stage, body, 1);
    count_body(state, residents, stage, resident->body, MINUS_ONE);
    resident->body = body;
}

void sq_residents_to_disk(sq_residents *residents, uint64_t id)
{
    if (residents->view.stages[SQ_STAGE_DISK].messages++ == 0 || id < residents->disk_floor)
        residents->disk_floor = id;
}

void sq_residents_placed(sq_state *state, sq_residents *residents, const sq_item *entry)
{
    sq_activity *activity = &residents->activity;
    if (activity->arrived++ == 0)
        activity->first_seq = sq_full_seq(residents->lane, entry->seq);
    activity->evicted += residents->keep_arrivals;
    sq_residents_to_disk(residents, entry->key.minor);
    sq_residents_stir(state, residents);
}

void sq_residents_keep(sq_state *state, sq_residents *residents, sq_resident resident)
{
    if (!sq_residents_add(state, residents, SQ_STAGE_ARRIVED, resident))
        return;
    residents->queue->bodies.kept++;
    residents->activity.evicted--;
    residents->view.stages[SQ_STAGE_DISK].messages--;
}

static void note_fetched(sq_state *state, sq_residents *residents, const sq_resident *resident)
{
    residents->activity.fetched++;
    residents->activity.missed += !resident || !resident->body;
    if (resident && resident->body) {
        sq_body_counts *bodies = &residents->queue->bodies;
        bodies->ram_hits++;
        bodies->ram_hit_bytes += resident->size;
        bodies->loaded_hits += resident->body->loaded;
        resident->body->loaded = false;
        (void)sq_residents_add(state, residents, SQ_STAGE_HELD, *resident);
    }
}

static void note_requeued(sq_state *state, sq_residents *residents, const sq_item *entry,
                          const sq_resident *held)
{
    sq_resident resident = held ? *held : sq_resident_for(entry);
    residents->activity.requeued++;
    if (!sq_residents_add(state, residents, SQ_STAGE_REQUEUED, resident)) {
        residents->activity.evicted++;
        sq_residents_to_disk(residents, resident.id);
    }
}

void sq_residents_marking(sq_state *state, sq_residents *residents, const sq_item *entry,
                          uint8_t mark)
{
    unsigned stage;
    sq_place place;
    const sq_resident *resident = sq_residents_find(residents, entry->key.minor, &stage, &place);
    bool was_ready = entry->mark == SQ_MARK_READY;
    if (mark == entry->mark)
        return;
    if (mark == SQ_MARK_READY)
        note_requeued(state, residents, entry, resident);
    else if (was_ready && mark == SQ_MARK_UNACKED)
        note_fetched(state, residents, resident);
    else if (was_ready)
        residents->activity.dropped++;
    else
        residents->activity.settled += entry->mark == SQ_MARK_UNACKED;
    if (resident)
        sq_residents_remove(state, residents, stage, place);
    else
        residents->view.stages[SQ_STAGE_DISK].messages -= was_ready;
    sq_residents_stir(state, residents);
}

void sq_residents_clear(sq_state *state, sq_residents *residents, bool held_too, sq_call *call)
{
    for (unsigned stage = 0; stage < SQ_STAGES; stage++) {
        sq_resident_list *resident_list = &residents->resident_lists[stage];
        if (stage == SQ_STAGE_HELD && !held_too)
            continue;
        residents->activity.dropped += residents->view.stages[stage].messages;
        residents->purged += residents->view.stages[stage].messages;
        for (const sq_resident *first;
             (first = sq_resident_list_at(resident_list, (sq_place){0}));) {
            uint32_t work = sq_work_to_free(first->body ? first->size : 0);
            sq_residents_remove(state, residents, stage, (sq_place){0});
            sq_count_work(call, work);
        }
        sq_resident_list_clear(resident_list);
        residents->view.stages[stage].messages = 0;
    }
    sq_residents_stir(state, residents);
}
