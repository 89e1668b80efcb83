/* A store as an ordinary open finds it. Recovery runs on the source's overlay, so the store does
 * not change, and nothing of the recovered state outlives the call. */
#ifndef SQ_INSPECT_CONTENTS_H
#define SQ_INSPECT_CONTENTS_H

#include "inspect/salvage_index.h"
#include "inspect/source.h"

/* Recovers the store on the source's overlay, checks its tables, and drops the result. */
sq_status sq_contents_check(sq_source *source, const sq_salvage_index *salvage);

#endif
