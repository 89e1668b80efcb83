/* A survey works out what a store holds without opening it, so that no damage can stop it.
 *
 * It takes what it can from the index. The keys under a page that cannot be read are a *hole*,
 * which it fills from the log before the checkpoint. Then it replays the log after the checkpoint,
 * stepping over each *gap*. A store without a root is one hole, with a checkpoint at position 0.
 * inventory.c takes those steps in order.
 *
 * The survey owns its parts. They point at each other, so it is never moved. */
#ifndef SQ_INSPECT_SURVEY_H
#define SQ_INSPECT_SURVEY_H

#include "inspect/coalescing.h"
#include "inspect/holes.h"
#include "inspect/log_map.h"
#include "inspect/outbox.h"
#include "inspect/salvage_index.h"
#include "inspect/source.h"
#include "inspect/walk.h"

typedef enum sq_purpose {
    SQ_FOR_FRAMES,
    SQ_FOR_VERIFY,
    SQ_FOR_SALVAGE, /* only this reads the ring's copy of what the segments have lost */
} sq_purpose;

typedef struct sq_survey {
    sq_purpose purpose;
    sq_call *call;
    sq_source source;
    sq_root root;
    bool has_root;
    sq_salvage_index salvage;
    sq_holes holes;
    sq_log_map log;
    sq_outbox_survey outbox;
    sq_key_survey keys;

    sq_segments segments; /* as the index lists them */
    bool catalog_settled; /* `log` is filled in, and the queues that holes hide are rebuilt */
    uint64_t highest_id;
    uint64_t missing_until; /* the end of the last gap of any cause */
    /* The first gap that may have held compacted messages whose ids no finding covers, since their
     * publish records were reclaimed before it. Its `to` is 0 if there is none. */
    sq_gap lost_copies;
    bool met_reclaimed, walked_early_log;
    bool lacks_early_log; /* there are holes, and the log that would fill them has gaps */
    bool has_twins;       /* SQ_TABLE_TWINS is not empty */
} sq_survey;

/* Runs `finish` on a survey that has looked for the root and opened its salvage index. */
sq_status sq_survey_run(const sq_inspector *inspector, sq_purpose purpose,
                        sq_status (*finish)(sq_survey *survey), sq_call *call);

/* Finds the queue, or else adds it: as gone, if the index shows that it cannot exist. */
sq_status sq_survey_queue(sq_survey *survey, uint64_t id, sq_known_queue **queue);

#endif
