/* Checks that the figures in the index agree with its entries.
 *
 * A figure is checked only if no hole hides a part of it. The sums are kept in the survey's queues
 * and notes. */
#ifndef SQ_INSPECT_COUNTS_H
#define SQ_INSPECT_COUNTS_H

#include "inspect/survey.h"

/* Compares what the index states with what its entries add up to. */
sq_status sq_check_counts(sq_survey *survey);

/* Compares the queues at the checkpoint, once holes are filled, with what the index states. */
sq_status sq_check_rebuilt(sq_survey *survey);

/* Sets what each queue has `found` from the salvage index, and notes which messages have twins:
 * dead letters that share their payload. */
sq_status sq_count_messages(sq_survey *survey);

#endif
