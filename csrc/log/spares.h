/* Allocated files waiting to become segments.
 *
 * Overwriting a dead segment syncs much faster than filling a new file, which has extents to
 * record. The last spare is also the reserve that lets a full disk drain. Safe from any thread. */
#ifndef SQ_SPARES_H
#define SQ_SPARES_H

#include <pthread.h>
#include <stdatomic.h>

#include "os/file.h"

enum {
    SQ_MAX_SPARES = 16
};

typedef struct sq_spares {
    sq_disk *disk;
    uint64_t file_size;
    pthread_mutex_t lock;
    atomic_uint present; /* a bit for each numbered file */
    atomic_uint kept;    /* by a trim: the reserve, and one more where there may be dead letters */
} sq_spares;

void sq_spares_init(sq_spares *spares, sq_disk *disk, uint64_t file_size);
void sq_spares_destroy(sq_spares *spares);

static inline unsigned sq_spares_count(const sq_spares *spares)
{
    return (unsigned)__builtin_popcount(atomic_load(&spares->present));
}

static inline bool sq_spares_has_reserve(const sq_spares *spares)
{
    return atomic_load_explicit(&spares->present, memory_order_relaxed) != 0;
}

static inline bool sq_spares_are_stocked(const sq_spares *spares)
{
    unsigned present = atomic_load_explicit(&spares->present, memory_order_relaxed);
    return (atomic_load_explicit(&spares->kept, memory_order_relaxed) == 1
                ? present
                : present & (present - 1)) != 0;
}

/* Before the adoption: removes a segment that the log does not know, or keeps it if there is no
 * spare. It may have been the reserve, and the only sign of the size that a full disk can hold. */
sq_status sq_spares_inherit(sq_spares *spares, const char *name, sq_call *call);

/* Takes over those that the last owner left. `earlier_size` is that of its last segment, or 0.
 * `file_size` drops to the size that it used, but to no less than `least` unless the disk is too
 * full for a reserve of that size. */
sq_status sq_spares_adopt(sq_spares *spares, uint64_t least, uint64_t earlier_size, sq_call *call);

/* Trims them, and changes `file_size`. That stays as it was if they cannot grow. */
sq_status sq_spares_resize(sq_spares *spares, uint64_t size, sq_call *call);

/* Makes more until there are `count`. */
SQ_RARE sq_status sq_spares_stock(sq_spares *spares, unsigned count, sq_call *call);

static inline sq_status sq_spares_make_reserve(sq_spares *spares, sq_call *call)
{
    return sq_spares_stock(spares, 1, call);
}

/* Opens a file called `name` with `size` bytes allocated: a spare, or else a new one. */
sq_status sq_spares_take(sq_spares *spares, const char *name, uint64_t size, bool may_take_reserve,
                         sq_file *file, sq_call *call);

/* Keeps a dead segment as a spare, or removes it. */
sq_status sq_spares_give(sq_spares *spares, const char *name, bool only_as_reserve, sq_call *call);

/* Removes all but those that are kept. */
sq_status sq_spares_trim(sq_spares *spares, sq_call *call);

#endif
