#include "routing/topic.h"

typedef sq_topic_prefix prefix;

/* ---- Words ---- */

/* The empty key has no words, and any other has one more than it has dots. */
typedef struct words {
    sq_bytes key;
    size_t at;
} words;

static inline bool next_word(words *rest, sq_bytes *word)
{
    const char *text = rest->key.data;
    size_t start = rest->at, end = start;
    if (start > rest->key.size || rest->key.size == 0)
        return false;
    while (end < rest->key.size && text[end] != '.')
        end++;
    *word = (sq_bytes){text + start, end - start};
    rest->at = end + 1;
    return true;
}

static inline bool is_wildcard(sq_bytes word, char wildcard)
{
    return word.size == 1 && *(const char *)word.data == wildcard;
}

/* ---- Changes ---- */

void sq_topic_init(sq_topic_trie *trie, const sq_hash_seed *seed)
{
    *trie = (sq_topic_trie){.prefixes = {.seed = seed}};
    sq_list_init(&trie->root.bindings);
}

static prefix *add_child(sq_topic_trie *trie, prefix *parent, sq_bytes word)
{
    prefix *child = sq_hash_add(&trie->prefixes, (uintptr_t)parent, word, sizeof *child);
    if (!child)
        return NULL;
    child->parent = parent;
    sq_list_init(&child->bindings);
    if (is_wildcard(word, '*'))
        parent->star = child;
    else if (is_wildcard(word, '#'))
        parent->hash = child;
    else
        parent->literal_children++;
    return child;
}

static inline bool has_children(const prefix *at)
{
    return at->star || at->hash || at->literal_children > 0;
}

/* Deletes the prefix, and then its parent and so on, while that leads to no binding. */
static void prune(sq_topic_trie *trie, prefix *at)
{
    while (at->parent && !has_children(at) && sq_list_is_empty(&at->bindings)) {
        prefix *parent = at->parent;
        if (parent->star == at)
            parent->star = NULL;
        else if (parent->hash == at)
            parent->hash = NULL;
        else
            parent->literal_children--;
        sq_hash_delete(&trie->prefixes, &at->last_word);
        at = parent;
    }
}

bool sq_topic_add(sq_topic_trie *trie, sq_binding *binding)
{
    prefix *at = &trie->root;
    sq_bytes word;
    for (words rest = {.key = sq_binding_key(binding)}; next_word(&rest, &word);) {
        prefix *child = sq_hash_find(&trie->prefixes, (uintptr_t)at, word);
        if (!child)
            child = add_child(trie, at, word);
        if (!child) {
            prune(trie, at);
            return false;
        }
        at = child;
    }
    sq_list_append(&at->bindings, &binding->in_index);
    binding->place = at;
    return true;
}

void sq_topic_remove(sq_topic_trie *trie, sq_binding *binding)
{
    sq_list_remove(&binding->in_index);
    prune(trie, binding->place);
}

/* ---- Matching ---- */

/* The prefixes that the words so far fit. One that ends in `#` fits whatever follows too, so those
 * are on a list that only grows, at its head. The others are listed anew for each word. */
typedef struct fitting {
    prefix *open, *exact;
    unsigned side; /* which of their links the exact ones use; the open ones use the first */
    uint64_t stamp;
} fitting;

/* A `#` may stand for no words, so those that come right after a prefix fit when it does. */
static inline void add_exact(fitting *set, prefix *at)
{
    at->next[set->side] = set->exact;
    set->exact = at;
    for (at = at->hash; at && at->stamp != set->stamp; at = at->hash) {
        at->stamp = set->stamp;
        at->next[0] = set->open;
        set->open = at;
    }
}

/* Each child has one parent, which comes here once for a word, so none is added twice. */
static inline void add_children(const sq_topic_trie *trie, fitting *set, const prefix *parent,
                                sq_hash_key word)
{
    if (parent->star)
        add_exact(set, parent->star);
    if (parent->literal_children == 0)
        return;
    /* In a key, `*` and `#` are plain words, which only wildcards fit. */
    prefix *child = sq_hash_find_digested(&trie->prefixes, (uintptr_t)parent, word);
    if (child && child != parent->star && child != parent->hash)
        add_exact(set, child);
}

void sq_topic_match(sq_topic_trie *trie, sq_traversal *traversal)
{
    fitting set = {.stamp = traversal->stamp};
    add_exact(&set, &trie->root);
    sq_bytes word;
    for (words rest = {.key = traversal->request->key}; next_word(&rest, &word);) {
        sq_hash_key digested = sq_hash_digest(&trie->prefixes, word);
        fitting before = set;
        set.exact = NULL;
        set.side = !set.side;
        for (const prefix *at = before.exact; at; at = at->next[before.side])
            add_children(trie, &set, at, digested);
        for (const prefix *at = before.open; at; at = at->next[0])
            add_children(trie, &set, at, digested);
    }
    for (const prefix *at = set.exact; at; at = at->next[set.side])
        sq_traversal_follow_all(traversal, &at->bindings);
    for (const prefix *at = set.open; at; at = at->next[0])
        sq_traversal_follow_all(traversal, &at->bindings);
}
