/* A store's part in a cluster. The core moves no byte between machines and decides nothing: its
 * caller ships the log, and says how far the followers have synced it.
 *
 * A *leader* is an ordinary store that is opened with a `term` in its sq_config. Its commits and
 * checkpoints wait for sq_leader_note. A *follower* holds the same log, byte for byte, and an index
 * of its own. It takes only the calls below, and sq_store_close. */
#ifndef SPILLQ_REPLICA_H
#define SPILLQ_REPLICA_H

#include "spillq.h"

/* ---- Either ---- */

typedef struct sq_replica_state {
    uint64_t disk_id;
    uint32_t epoch;     /* of the frames after `confirmed` */
    uint64_t end;       /* of the log, as far as followers are to sync it */
    uint64_t confirmed; /* all before this is, though more may be */
    int64_t now;
    bool has_damage; /* some call has met any */
} sq_replica_state;

/* First waits, for up to `timeout`, until `end` is past `position`. */
sq_status sq_replica_await(sq_store *store, uint64_t position, int64_t timeout,
                           sq_replica_state *state, sq_call *call);

/* Bytes of one segment. They need not end with a frame. */
typedef struct sq_log_piece {
    uint64_t segment, capacity, position;
    sq_bytes bytes;
} sq_log_piece;

/* Fills `buffer` with up to `size` bytes of the log from `position`. The piece has none if that
 * part has been reclaimed. */
sq_status sq_replica_read(sq_store *store, uint64_t position, void *buffer, size_t size,
                          sq_log_piece *piece, sq_call *call);

/* Keeps the segments that hold anything from `position` on. */
sq_status sq_replica_keep(sq_store *store, uint64_t position, sq_call *call);

/* A copy is the first `size` bytes of some files, which the caller reads by itself, and a root.
 * They stay as they are until sq_replica_end_copy. The log goes on at `position`. */
typedef struct sq_copy_part {
    char name[32];
    uint64_t size;
} sq_copy_part;

typedef struct sq_copy_plan {
    sq_bytes root;
    uint64_t position;
    const sq_copy_part *parts;
    size_t count;
    void *memory; /* for the caller to free */
} sq_copy_plan;

sq_status sq_replica_begin_copy(sq_store *store, sq_copy_plan *plan, sq_call *call);
void sq_replica_end_copy(sq_store *store, sq_call *call);

/* Makes a store of a directory in which the parts have been synced. */
sq_status sq_replica_finish_copy(const char *path, sq_bytes root, sq_call *call);

/* ---- A leader ---- */

/* Every follower that counts has synced the log up to `position`. */
sq_status sq_leader_note(sq_store *store, uint64_t position, sq_call *call);

/* Fails the store, and so ends every wait for the followers. */
void sq_leader_depose(sq_store *store, const char *reason, sq_call *call);

/* As sq_store_sync, but for no longer than `timeout`. */
sq_status sq_leader_sync(sq_store *store, int64_t timeout, bool *done, sq_call *call);

/* ---- A follower. One thread at a time makes these calls. ---- */

/* Any open outside the cluster clears a store's disk id, and such a store is SQ_NOT_FOUND here. A
 * `new_disk_id` other than 0 is given to a store that is closed, all of which counts as confirmed.
 * It takes the disk as sq_store_open does. */
sq_status sq_follower_open(sq_disk *disk, const sq_config *config, uint64_t new_disk_id,
                           sq_store **store, sq_call *call);

/* Drops the log from `position` on, which is between frames and not before `confirmed`. */
sq_status sq_follower_cut(sq_store *store, uint64_t position, sq_call *call);

/* Appends a piece. A sync checks the frames that are now whole, and moves `end` past them. It is
 * SQ_REFUSED if they are damaged, which then came from the leader. */
sq_status sq_follower_write(sq_store *store, const sq_log_piece *piece, sq_call *call);
sq_status sq_follower_sync(sq_store *store, sq_call *call);

/* Applies the log as far as it is confirmed, and does a step of upkeep. `now` is the leader's time,
 * which the store's clock then keeps. */
sq_status sq_follower_apply(sq_store *store, uint64_t confirmed, int64_t now, sq_call *call);

/* The whole log is confirmed, and what follows is of this later epoch. */
sq_status sq_follower_begin_epoch(sq_store *store, uint32_t epoch, sq_call *call);

#endif
