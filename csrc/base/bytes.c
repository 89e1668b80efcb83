#include "base/bytes.h"

#include <stdlib.h>

#include "base/call.h"

SQ_OUTLINED bool sq_array_reserve(void *items, size_t *capacity, size_t count, size_t item_size)
{
    if (count <= *capacity)
        return true;
    if (count > SIZE_MAX / 2 / item_size)
        return false;
    size_t grown = count > *capacity * 2 ? count : *capacity * 2;
    void *memory;
    memcpy((void *)&memory, items, sizeof memory);
    void *moved = realloc(memory, grown * item_size);
    if (!moved)
        return false;
    memcpy(items, (void *)&moved, sizeof moved);
    *capacity = grown;
    return true;
}

void sq_buffer_free(sq_buffer *buffer)
{
    free(buffer->data);
    *buffer = (sq_buffer){0};
}
