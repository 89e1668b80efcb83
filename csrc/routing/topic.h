/* The index of a topic exchange: a trie of the words of its patterns.
 *
 * A key is matched by keeping the set of prefixes that its words so far fit. Nothing backtracks, so
 * the time is at most the words times the prefixes that they reach, however many `#` there are.
 *
 * The trie owns its prefixes, and does not own the bindings. Every prefix but the root leads to a
 * binding. */
#ifndef SQ_ROUTING_TOPIC_H
#define SQ_ROUTING_TOPIC_H

#include "routing/traversal.h"

/* The first words of one pattern or more. */
typedef struct sq_topic_prefix {
    sq_hash_entry last_word; /* its scope is the parent */
    struct sq_topic_prefix *parent;
    struct sq_topic_prefix *star, *hash; /* the children for `*` and `#` */
    size_t literal_children;
    sq_list bindings; /* whose pattern ends here */
    /* For a match. It may be in the sets from both before and after a word, hence two links. */
    struct sq_topic_prefix *next[2];
    uint64_t stamp;
} sq_topic_prefix;

typedef struct sq_topic_trie {
    sq_hash_table prefixes;
    sq_topic_prefix root;
} sq_topic_trie;

/* It must not move afterwards. */
void sq_topic_init(sq_topic_trie *trie, const sq_hash_seed *seed);

/* Returns false, changing nothing, if memory runs out. */
bool sq_topic_add(sq_topic_trie *trie, sq_binding *binding);
void sq_topic_remove(sq_topic_trie *trie, sq_binding *binding);

void sq_topic_match(sq_topic_trie *trie, sq_traversal *traversal);

#endif
