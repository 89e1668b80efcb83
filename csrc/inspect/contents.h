/* A store as an ordinary open finds it. Recovery runs on the source's overlay, so the store does
 * not change, and nothing of the recovered state outlives the call. */
#ifndef SQ_INSPECT_CONTENTS_H
#define SQ_INSPECT_CONTENTS_H

#include "inspect/source.h"

/* Recovers the store on the source's overlay, and drops the result. */
sq_status sq_contents_try_open(sq_source *source);

#endif
