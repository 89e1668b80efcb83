/* Any records at all, in well-formed frames, as the log after the checkpoint.
 *
 * For each frame the input has a count of payloads, the size of each, the size of the records, and
 * the records. */
#include "fuzz.h"
#include "log/segments.h"

enum {
    MAX_PAYLOADS = 64,
    MAX_PAYLOAD = 2 * SQ_SHARE_FROM,
    MAX_LOG = 256 * 1024,
};

const bool target_has_fixed_layout = false;

static void describe_frame(void *seed, const char *file, uint64_t offset,
                           const sq_frame_header *header, const uint8_t *bytes)
{
    sq_frame frame = parse_frame(header, bytes);
    (void)file;
    if (offset == 0)
        return;
    size_t records_size = (size_t)(frame.records.end - frame.records.at);
    sq_put_varint(seed, sq_frame_payloads_left(&frame));
    while (sq_frame_payloads_left(&frame) > 0)
        sq_put_varint(seed, sq_frame_take_payload(&frame).size);
    sq_put_varint(seed, records_size);
    sq_put_bytes(seed, frame.records.at, records_size);
}

static void put_frame(sq_buffer *log, uint32_t epoch, sq_bytes rows, sq_bytes records)
{
    static const uint8_t zeros[MAX_PAYLOAD];
    const sq_payload_row *row = rows.data;
    uint8_t count = (uint8_t)(rows.size / sizeof *row);
    sq_frame_header header = {
        .epoch = epoch,
        .unsynced = SQ_UNSYNCED_UNKNOWN,
        .contents_size = (uint32_t)(sizeof count + rows.size + records.size),
    };
    for (size_t i = 0; i < count; i++)
        header.payloads_size += row[i].size;
    sq_put_bytes(log, &header, sizeof header);
    for (size_t i = 0; i < count; i++)
        sq_put_bytes(log, zeros, row[i].size);
    sq_put_bytes(log, &count, sizeof count);
    sq_put_bytes(log, rows.data, rows.size);
    sq_put_bytes(log, records.data, records.size);
    sq_put_bytes(log, zeros, sizeof(uint32_t));
}

static void put_described_frame(sq_buffer *log, uint32_t epoch, sq_parser *input)
{
    sq_payload_row rows[MAX_PAYLOADS] = {0};
    size_t count = sq_get_varint(input, MAX_PAYLOADS);
    for (size_t i = 0; i < count; i++)
        rows[i].size = (uint32_t)sq_get_varint(input, MAX_PAYLOAD);
    size_t size = sq_get_varint(input, UINT16_MAX);
    size = sq_min(size, (size_t)(input->end - input->at));
    put_frame(log, epoch, (sq_bytes){rows, count * sizeof *rows},
              (sq_bytes){sq_get_bytes(input, size), size});
}

/* Leaves the store as if it had been killed just after its checkpoint. */
static void drop_later_log(splice *s)
{
    const uint8_t closed = false;
    uint64_t start, position = s->source->root.position;
    for (size_t i = 0; i < s->source->file_count; i++) {
        const char *name = s->source->files[i].name.text;
        if (!sq_segment_parse_name(name, &start))
            continue;
        if (start >= position)
            SQ_ASSERT(s->disk->table.unlink(&s->disk->table, name) == 0);
        else if (start + s->source->files[i].bytes.size > position)
            disk_cut(s->disk, name, position - start);
    }
    disk_cut(s->disk, SQ_RING_FILE, 0);
    for (uint64_t copy = 0; copy < 2; copy++)
        disk_put(s->disk, SQ_ROOT_FILE, copy * SQ_ROOT_SPACING + offsetof(sq_root, closed), &closed,
                 sizeof closed);
}

void target_splice(splice *s)
{
    const sq_root *root = &s->source->root;
    if (s->seed) {
        specimen_visit_frames(s->source, root->position, describe_frame, s->seed);
        return;
    }
    sq_segment_head head = {
        .type = SQ_RECORD_SEGMENT,
        .version = SQ_FORMAT_VERSION,
        .magic = SQ_MAGIC,
        .store_id = root->store_id,
        .capacity = MAX_LOG,
    };
    sq_buffer log = {0};
    put_frame(&log, root->epoch, (sq_bytes){0}, (sq_bytes){&head, sizeof head});
    while (!sq_parser_done(&s->input) && log.size < MAX_LOG)
        put_described_frame(&log, root->epoch, &s->input);
    drop_later_log(s);
    disk_put(s->disk, sq_segment_name(root->position).text, 0, log.data, log.size);
    sq_buffer_free(&log);
}
