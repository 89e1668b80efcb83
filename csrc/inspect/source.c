#include "inspect/source.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "index/root.h"
#include "inspect/overlay.h"
#include "log/segments.h"

typedef struct listing {
    bool is_store;
    sq_name spare;
} listing;

static void note_file(void *context, const char *name)
{
    listing *found = context;
    uint64_t start;
    if (sq_segment_parse_name(name, &start) || strcmp(name, SQ_ROOT_FILE) == 0 ||
        strcmp(name, SQ_INDEX_FILE) == 0 || strcmp(name, SQ_RING_FILE) == 0)
        found->is_store = true;
    else if (strncmp(name, SQ_SPARE_PREFIX, strlen(SQ_SPARE_PREFIX)) == 0)
        (void)snprintf(found->spare.text, sizeof found->spare.text, "%.31s", name);
}

sq_status sq_source_file_size(sq_source *source, const char *name, uint64_t *size)
{
    sq_file file;
    *size = 0;
    SQ_TRY(sq_file_open(&file, source->disk, name, SQ_SKIP, source->call));
    sq_status status = sq_file_is_open(&file) ? sq_file_size(&file, size, source->call) : SQ_OK;
    sq_file_close(&file);
    return status;
}

sq_status sq_source_open(sq_source *source, const sq_inspector *inspector, sq_call *call)
{
    listing found = {0};
    uint64_t ring_size, spare_size = 0;
    *source = (sq_source){.inspector = inspector, .call = call};
    SQ_TRY(sq_overlay_open(inspector->path, inspector->scratch, &source->disk, call));
    SQ_TRY(sq_disk_list(source->disk, note_file, &found, call));
    if (!found.is_store)
        return SQ_FAIL(call, SQ_NOT_FOUND, "the directory holds no store");
    SQ_TRY(sq_source_file_size(source, SQ_RING_FILE, &ring_size));
    if (found.spare.text[0])
        SQ_TRY(sq_source_file_size(source, found.spare.text, &spare_size));
    bool plausible = spare_size >= SQ_MIN_SEGMENT && spare_size <= SQ_MAX_SEGMENT;
    source->facts = (sq_store_facts){
        .version = SQ_FORMAT_VERSION,
        .segment_size = plausible ? spare_size : 0,
        .has_ring = ring_size != SQ_RING_HEADER_SIZE,
    };
    return SQ_OK;
}

void sq_source_note_root(sq_source *source, const sq_root *root)
{
    source->facts.version = root->version ? root->version : SQ_FORMAT_VERSION;
    source->facts.skew = root->skew;
    source->facts.closed = root->closed;
}

void sq_source_close(sq_source *source)
{
    if (source->disk)
        source->disk->release(source->disk);
}

sq_status sq_source_read_root(sq_source *source, sq_root *root)
{
    sq_root_file roots;
    sq_status status = sq_root_open(&roots, source->disk, root, source->call);
    if (status == SQ_OK && !sq_file_is_open(&roots.file))
        status = SQ_FAIL_DAMAGE(source->call, SQ_ROOT_FILE, 0, "the file is missing");
    sq_file_close(&roots.file);
    return status;
}

sq_status sq_report(sq_source *source, sq_finding finding, const char *format, ...)
{
    char what[sizeof source->call->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    finding.what = what;
    source->unfit |= finding.harm == SQ_HARM_STRUCTURE || finding.harm == SQ_HARM_HISTORY;
    return SQ_TELL(source, finding, &finding);
}

sq_status sq_report_call(sq_source *source, sq_finding finding)
{
    const sq_call damage = *source->call;
    const char *after_place = strstr(damage.message, ": ");
    finding.file = damage.file;
    finding.offset = damage.offset;
    return sq_report(source, finding, "%s", after_place ? after_place + 2 : damage.message);
}

sq_status sq_report_nonsense(sq_source *source, const char *what)
{
    return sq_report(source, sq_miscount(0), "the record of %s makes no sense", what);
}
