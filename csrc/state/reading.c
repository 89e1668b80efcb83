#include "state/reading.h"

#include "log/body_reader.h"

sq_status sq_open_body(sq_state *state, const sq_item *entry, sq_delivery *delivery, sq_call *call)
{
    sq_extent extent;
    SQ_TRY(sq_references_locate(state, entry, &extent, call));
    return sq_body_reader_open(&state->reader, extent, delivery->body_size, &delivery->body,
                               &delivery->payload, call);
}

sq_status sq_read_history(sq_state *state, uint64_t address, sq_payload **history, sq_call *call)
{
    sq_extent extent;
    SQ_TRY(sq_references_locate_history(state, address, &extent, call));
    return sq_reader_keep(&state->reader, &state->history_stream, extent, false, history, call);
}
