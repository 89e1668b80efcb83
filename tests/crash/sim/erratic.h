/* A paging strategy that moves messages about at random, as a plug-in may. */
#ifndef SIM_ERRATIC_H
#define SIM_ERRATIC_H

#include "spillq.h"

extern const sq_strategy sim_erratic;

#endif
