/* The records inside a frame: how each is written, and how it is read back.
 *
 * A record states an outcome, never a request, so applying it needs no clock and no policy.
 * Each starts with its type, and every number is a varint. */
#ifndef SQ_RECORDS_H
#define SQ_RECORDS_H

#include "log/frame.h"

/* Followed by `target_count` targets. Takes `count` of the frame's payloads. */
typedef struct sq_publish {
    uint64_t first_id, count, target_count;
    int64_t enqueued_at, delay;
    uint32_t envelope_size;
    int32_t priority;
} sq_publish;

typedef struct sq_target {
    uint64_t queue;
    int64_t deadline;
    int32_t lane;
    bool transient;
    bool persistent; /* it is transient only because its queue is */
    bool dying;      /* the queue has refused it, so it is dying from the start */
} sq_target;

/* Messages with consecutive ids in one lane. A list of runs ends with a count of 0. */
typedef struct sq_run {
    uint64_t first, count;
    int32_t lane;
} sq_run;

/* A dead letter's new places. The payload is described only for the sake of salvage. */
typedef struct sq_transfer {
    sq_run source;
    uint64_t address;
    sq_extent payload;
} sq_transfer;

typedef struct sq_record {
    sq_record_type type;
    uint64_t object; /* the queue, a declaration's number, or a shared payload's address */
    union {
        bool durable;        /* CREATE_QUEUE */
        sq_bytes definition; /* DEFINE, DECLARE, NOTE; of a SESSION, the rest of the frame */
        sq_removal reason;   /* REMOVE, DEAD_LETTER */
        uint64_t generation; /* PURGE */
        int64_t due;         /* DELAY. In a DELIVER, the end of the lease, which is not logged. */
        struct {
            sq_publish publish;   /* PUBLISH, MOVE; of a HISTORY, the id and the count of targets */
            sq_transfer transfer; /* MOVE */
        };
        struct {
            sq_run message;    /* COMPACT_OWNED, SPILL, KEY, LIST */
            sq_digest digest;  /* KEY, SEEN */
            sq_bytes key_text; /* LIST */
            int64_t until;     /* SEEN */
            bool is_transient; /* SEEN */
        };
    };
} sq_record;

/* The runs of a PURGE are the messages that stay. */
static inline bool sq_record_has_runs(const sq_record *record)
{
    return record->type == SQ_RECORD_DELIVER || record->type == SQ_RECORD_REMOVE ||
           record->type == SQ_RECORD_PURGE || record->type == SQ_RECORD_DEAD_LETTER ||
           record->type == SQ_RECORD_DELAY;
}

static inline bool sq_record_has_key(const sq_record *record)
{
    return record->type == SQ_RECORD_KEY || record->type == SQ_RECORD_SEEN ||
           record->type == SQ_RECORD_LIST;
}

static inline bool sq_record_has_targets(const sq_record *record)
{
    return record->type == SQ_RECORD_PUBLISH || record->type == SQ_RECORD_MOVE ||
           record->type == SQ_RECORD_HISTORY;
}

static inline uint64_t sq_record_payloads(const sq_record *record)
{
    if (record->type == SQ_RECORD_PUBLISH)
        return record->publish.count;
    return record->type == SQ_RECORD_COMPACT_OWNED || record->type == SQ_RECORD_COMPACT_SHARED ||
           record->type == SQ_RECORD_SPILL || record->type == SQ_RECORD_HISTORY;
}

/* A RENUMBER has a fixed size, so that it can be filled in after the records that follow it have
 * been written out. No reader sees one: sq_get_record adds its offset to those that it affects. */
enum {
    SQ_RENUMBER_SIZE = 1 + sizeof(uint64_t)
};

static inline void sq_write_renumber(uint8_t *at, uint64_t offset)
{
    *at = SQ_RECORD_RENUMBER;
    memcpy(at + 1, &offset, sizeof offset);
}

/* Each returns the end of what it wrote, which is at most 80 bytes; for a MOVE, 160. A
 * definition's bytes are left out, as are those of a key's text. */
uint8_t *sq_write_record(uint8_t *at, const sq_record *record);
uint8_t *sq_write_publish(uint8_t *at, const sq_publish *publish);
uint8_t *sq_write_target(uint8_t *at, const sq_publish *publish, sq_target target);
uint8_t *sq_write_last_run(uint8_t *at, sq_run run);

void sq_put_record(sq_buffer *buffer, const sq_record *record);

void sq_put_target(sq_buffer *buffer, const sq_publish *publish, sq_target target);

/* Builds a list of runs from messages given in order. */
typedef struct sq_run_writer {
    sq_buffer *buffer;
    sq_run run;
} sq_run_writer;

void sq_put_pending_run(sq_run_writer *writer);
void sq_end_runs(sq_run_writer *writer);

static inline void sq_add_to_runs(sq_run_writer *writer, int32_t lane, uint64_t id)
{
    sq_run *run = &writer->run;
    if (run->count > 0 && (run->lane != lane || run->first + run->count != id)) {
        if (run->lane == lane && run->first == id + 1) /* as when the newest goes first */
            run->first = id;
        else
            sq_put_pending_run(writer);
    }
    if (run->count++ == 0) {
        run->lane = lane;
        run->first = id;
    }
}

/* Each fails the parser on nonsense. A record is nonsense if the frame lacks its payloads. */
void sq_get_record(sq_frame *frame, sq_record *record);
sq_target sq_get_target(sq_parser *parser, const sq_publish *publish);

/* False at the end of the list. */
bool sq_get_run(sq_parser *parser, sq_run *run);

/* Steps over the targets or runs that follow a record. */
void sq_skip_record_list(sq_parser *parser, const sq_record *record);

#endif
