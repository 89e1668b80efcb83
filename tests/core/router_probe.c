/* Stands between the router and the allocator, and looks into its indexes. */
#include "routing/exchange.h"

void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void *__real_malloc(size_t size);
void __real_free(void *memory);

long live_allocations, allocation_calls;
long allocations_until_failure = -1; /* never, while it is negative */

static bool is_refused(void)
{
    allocation_calls++;
    return allocations_until_failure >= 0 && allocations_until_failure-- == 0;
}

static void *counted(void *memory)
{
    live_allocations += memory != NULL;
    return memory;
}

void *__wrap_malloc(size_t size)
{
    return is_refused() ? NULL : counted(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size)
{
    return is_refused() ? NULL : counted(__real_calloc(count, size));
}

void *__wrap_realloc(void *memory, size_t size)
{
    if (!memory)
        return __wrap_malloc(size);
    return is_refused() ? NULL : __real_realloc(memory, size);
}

void __wrap_free(void *memory)
{
    live_allocations -= memory != NULL;
    __real_free(memory);
}

/* The most clauses under one condition, in the headers exchange that the binding is from. */
size_t most_filed_together(const sq_binding *binding)
{
    const sq_headers_index *index = &((const sq_exchange *)binding->source)->headers;
    size_t most = index->root.filed;
    for (size_t i = 0; i < index->conditions.used; i++) {
        for (const sq_hash_entry *entry = index->conditions.buckets[i]; entry;
             entry = entry->next) {
            size_t filed = ((const sq_condition *)entry)->filed;
            most = filed > most ? filed : most;
        }
    }
    return most;
}

/* Among the bindings of the exchange that this one is from. */
size_t longest_chain(const sq_binding *binding)
{
    const sq_hash_table *table = &((const sq_exchange *)binding->source)->bindings;
    size_t longest = 0;
    for (size_t i = 0; i < table->used; i++) {
        size_t length = 0;
        for (const sq_hash_entry *entry = table->buckets[i]; entry; entry = entry->next)
            length++;
        longest = length > longest ? length : longest;
    }
    return longest;
}
