/* v2 needs no hooks: every message stays on disk, and a fetch reads it through a window. */
#include "spillq.h"

const sq_strategy sq_strategy_v2 = {.version = SQ_STRATEGY_VERSION};
