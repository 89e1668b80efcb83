#include "routing/direct.h"

typedef struct bound_key {
    sq_hash_entry entry;
    sq_list bindings;
} bound_key;

void sq_direct_init(sq_direct_index *index, const sq_hash_seed *seed)
{
    *index = (sq_direct_index){.keys = {.seed = seed}};
}

bool sq_direct_add(sq_direct_index *index, sq_binding *binding)
{
    bound_key *key = sq_hash_find(&index->keys, 0, sq_binding_key(binding));
    if (!key) {
        key = sq_hash_add(&index->keys, 0, sq_binding_key(binding), sizeof *key);
        if (!key)
            return false;
        sq_list_init(&key->bindings);
    }
    sq_list_append(&key->bindings, &binding->in_index);
    binding->place = key;
    return true;
}

void sq_direct_remove(sq_direct_index *index, sq_binding *binding)
{
    bound_key *key = binding->place;
    sq_list_remove(&binding->in_index);
    if (sq_list_is_empty(&key->bindings))
        sq_hash_delete(&index->keys, &key->entry);
}

void sq_direct_match(const sq_direct_index *index, sq_traversal *traversal)
{
    const bound_key *key = sq_hash_find(&index->keys, 0, traversal->request->key);
    if (key)
        sq_traversal_follow_all(traversal, &key->bindings);
}
