#include "fuzz.h"

void row_make(row *made, unsigned number)
{
    static const uint32_t sizes[ROW_KEYS] = {0, 1, 7, 8, 15, LONGEST_ROW_KEY - 1, LONGEST_ROW_KEY};
    static const sq_bytes value = {"value", 5};
    const uint32_t size = sizes[number % ROW_KEYS];
    *made =
        (row){.digest = {{[7] = (uint8_t)(1 + number % ROW_KEYS)}}, .envelope = {SQ_ENVELOPE_KEY}};
    uint8_t *text = made->envelope + 1 + sizeof size;
    memcpy(made->envelope + 1, &size, sizeof size);
    memset(text, 'k', size);
    made->text = (sq_bytes){text, size};
    made->message = (sq_messages){&value,
                                  1,
                                  {made->envelope, 1 + sizeof size + size},
                                  SQ_NEVER,
                                  .key = &made->digest,
                                  .persistent = true};
}
