/* A store as an ordinary open finds it. */
#ifndef SQ_CONTENTS_H
#define SQ_CONTENTS_H

#include "inspect/source.h"

/* Recovers the store on the source's overlay, and drops the result. */
sq_status sq_contents_try_open(sq_source *source);

#endif
