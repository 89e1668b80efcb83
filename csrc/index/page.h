/* What can be said of one page of the tree by looking at it alone. */
#ifndef SQ_PAGE_H
#define SQ_PAGE_H

#include <stdbool.h>

#include "base/format.h"

/* Whether a page read from disk is fit to hold the keys in [low, high) at `level`. */
bool sq_page_is_valid(const sq_page *page, unsigned level, sq_key low, sq_key high);

/* Whether it is a leaf that calls come to by a key's hash, and so in no order. */
bool sq_page_is_reached_by_hash(const sq_page *page);

/* Gives a page from an earlier epoch the marks that it has after a reopen. Doing this as each
 * page is loaded is what frees an open from visiting unacked and transient messages. */
void sq_page_reopen(sq_page *page);
void sq_slot_reopen(sq_slot *slot);

/* Each fills in the summary in `slot`. */
void sq_summarize_items(const sq_item *items, unsigned count, sq_slot *slot);
void sq_summarize_slots(const sq_slot *slots, unsigned count, sq_slot *slot);
void sq_page_summarize(const sq_page *page, sq_slot *slot);

#endif
