/* trickle keeps every arrival in RAM, and moves nothing itself.
 *
 * At the memory limit the engine evicts a few of the newest messages. In a queue those are needed
 * last, so that is Belady's rule. A fetch reads them back through a window, as under v2, so no
 * call waits for more than one small step. */
#include "spillq.h"

static const char *open_trickle(const void *settings, sq_setup *setup)
{
    (void)settings;
    *setup = (sq_setup){.keep_arrivals = true};
    return NULL;
}

const sq_strategy sq_strategy_trickle = {.version = SQ_STRATEGY_VERSION, .open = open_trickle};
