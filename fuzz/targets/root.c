/* Both copies of the root, and the lengths of the files that it leads to. */
#include "fuzz.h"

const bool target_has_fixed_layout = true;

void target_splice(splice *s)
{
    splice_span(s, SQ_ROOT_FILE, 0, sizeof(sq_root));
    splice_span(s, SQ_ROOT_FILE, SQ_ROOT_SPACING, sizeof(sq_root));
    splice_length(s, SQ_ROOT_FILE);
    splice_length(s, SQ_INDEX_FILE);
    splice_length(s, SQ_RING_FILE);
}
