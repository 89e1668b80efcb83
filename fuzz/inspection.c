/* Runs the offline tools, which read the same files by other paths than an open does. */
#include "fuzz.h"
#include "inspect/overlay.h"
#include "inspect/source.h"

enum {
    MAX_REPORTS = 1 << 20 /* far more than any store on this disk has things to report */
};

static sim_disk *inspected, *copies[4];
static size_t copy_count;
static bool is_sound;

/* The linker sends sq_overlay_open here, so that the tools read a copy of the simulated disk. */
sq_status __wrap_sq_overlay_open(const char *path, const char *scratch, sq_disk **disk,
                                 sq_call *call)
{
    (void)scratch, (void)call;
    SQ_ASSERT(copy_count < sizeof copies / sizeof *copies);
    sim_disk *copy = copies[copy_count++] = path ? disk_copy(inspected) : disk_new();
    *disk = &copy->table;
    return SQ_OK;
}

static bool note(void *reports, const void *data, size_t size)
{
    SQ_ASSERT(++*(unsigned *)reports < MAX_REPORTS);
    touch_last_byte(data, size);
    return true;
}

static bool on_progress(void *reports, const char *stage, uint64_t done, uint64_t total)
{
    (void)done, (void)total;
    return note(reports, stage, strlen(stage));
}

static bool on_queue(void *reports, const sq_queue_facts *facts)
{
    return note(reports, facts->definition.data, facts->definition.size);
}

static bool on_declaration(void *reports, const sq_declaration_facts *facts)
{
    return note(reports, facts->text.data, facts->text.size);
}

static bool on_segment(void *reports, const sq_segment_facts *facts)
{
    return note(reports, facts->file, strlen(facts->file));
}

static bool on_record(void *reports, const sq_record_facts *facts)
{
    touch_last_byte(facts->list, facts->list_size * sizeof *facts->list);
    return note(reports, facts->text.data, facts->text.size);
}

static bool on_message(void *reports, const sq_message_facts *facts)
{
    SQ_ASSERT(facts->body_size <= facts->payload.size);
    SQ_ASSERT(facts->twin == 0 || facts->twin < facts->id);
    for (size_t i = 0; i < facts->placement_count; i++) {
        const sq_placement *placement = &facts->placements[i];
        SQ_ASSERT((unsigned)placement->reason < SQ_REMOVALS);
        SQ_ASSERT(placement->due >= 0 && placement->due <= 2 * SQ_MAX_TIME);
        SQ_ASSERT(!placement->keyed || placement->reason == SQ_REMOVED_BY_ACK);
    }
    touch_last_byte(facts->history.data, facts->history.size);
    return note(reports, facts->payload.data, facts->payload.size);
}

static bool on_finding(void *reports, const sq_finding *finding)
{
    /* The target for records leaves a sound store without its ring. */
    if (is_sound && strcmp(finding->file, SQ_RING_FILE) != 0)
        sq_assertion_failed(finding->what, __FILE__, __LINE__);
    return note(reports, finding->what, strlen(finding->what));
}

static sq_status inspect_contents(const sq_inspector *inspector, sq_call *call)
{
    return sq_inspect_contents(inspector, 0, call);
}

void inspect(sim_disk *disk, bool sound)
{
    sq_status (*const tools[])(const sq_inspector *, sq_call *) = {
        inspect_contents, sq_inspect_frames, sq_inspect_verify, sq_inspect_salvage};
    unsigned reports = 0;
    sq_inspector inspector = {
        .path = "store",
        .scratch = "",
        .context = &reports,
        .progress = on_progress,
        .queue = on_queue,
        .declaration = on_declaration,
        .segment = on_segment,
        .record = on_record,
        .message = on_message,
        .finding = on_finding,
    };
    inspected = disk;
    is_sound = sound;
    for (size_t i = 0; i < sizeof tools / sizeof *tools; i++) {
        sq_call call = {0};
        check_status(tools[i](&inspector, &call), &call, sound);
        while (copy_count > 0) {
            SQ_ASSERT(copies[--copy_count]->leaks == 0);
            sim_disk_free(copies[copy_count]);
        }
    }
}
