#include "engine/reading.h"

sq_status sq_read_history(sq_state *state, uint64_t address, sq_payload **history, sq_call *call)
{
    sq_extent extent;
    SQ_TRY(sq_references_locate_history(state, address, &extent, call));
    return sq_reader_keep(&state->reader, &state->history_stream, extent, false, history, call);
}
