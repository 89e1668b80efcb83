/* Where the bytes of the log lie, and where it ends, whatever is broken before that.
 *
 * All that lies below the highest stamp was written to the segments. So the ordinary recovery is
 * run from that stamp, rather than from the checkpoint, and it meets no confirmed damage.
 *
 * The map owns `ranges` and `ring_copy`, and borrows what it points to. */
#ifndef SQ_INSPECT_LOG_MAP_H
#define SQ_INSPECT_LOG_MAP_H

#include "inspect/segment_ranges.h"
#include "log/scanner.h"

typedef struct sq_log_map {
    sq_source *source;
    const sq_root *root;
    const sq_holes *holes;
    bool has_root;
    uint32_t salt;
    /* Set by sq_log_map_fill: */
    sq_segment_ranges ranges;
    uint64_t end;         /* never below the checkpoint */
    sq_scanner ring_copy; /* the ring laid out like a segment; closed if there is none */
} sq_log_map;

/* `listed` has the segments that the index names. Given a `scratch` disk, it copies the ring there,
 * to stand in for what the segments have lost. Close the map even after an error. */
sq_status sq_log_map_fill(sq_log_map *map, sq_segments *listed, sq_disk *scratch);
void sq_log_map_close(sq_log_map *map);

#endif
