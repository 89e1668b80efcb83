/* A store: all of the parts, each of which is handed only those that it needs. One lock guards them
 * all. base/task.h says how a call lets go of it for the disk, or for long work. */
#ifndef SQ_STORE_H
#define SQ_STORE_H

#include "log/receiver.h"
#include "state/takeover.h"
#include "store/workers.h"

struct sq_store {
    sq_engine engine; /* first, which is how the calls on queues find it */
    sq_lock lock;
    sq_journal journal;
    sq_commits commits;
    sq_space space;
    sq_checkpoints checkpoints;
    sq_paging paging;
    sq_state state;
    sq_maintenance maintenance;
    sq_workers workers;
    sq_receiver receiver; /* all zeros, except on a follower */
    sq_disk *disk;
    sq_root_file root_file;
    uint64_t opened_at;       /* log position */
    struct sq_member *member; /* for the binding's handle of a shared store: see share/member.h */
};

#endif
