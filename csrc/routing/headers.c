#include "routing/headers.h"

#include <stdlib.h>

#include "base/call.h"
#include "routing/arguments.h"

typedef struct clause {
    sq_binding *binding;
    struct clause *next; /* of that binding, whose `place` is the first */
    sq_condition **conditions;
    size_t count, capacity;
    sq_condition *rarest; /* it is filed under this, once the binding is whole */
    sq_list in_rarest;
} clause;

/* ---- Paths ---- */

/* A condition takes more bytes than there are kinds, so no two of these are the same. */
static uint64_t scope_of(const sq_condition *parent, const sq_token *token)
{
    return (uintptr_t)parent + token->kind;
}

static sq_condition *find_child(const sq_headers_index *index, const sq_condition *parent,
                                const sq_token *token)
{
    return sq_hash_find(&index->conditions, scope_of(parent, token), sq_token_content(token));
}

/* As in RabbitMQ, a header's bytes equal the same string, though not within an array or a map. */
static sq_token read_header_value(sq_parser *parser)
{
    sq_token value = sq_msgpack_read(parser);
    if (value.kind == SQ_TOKEN_BINARY)
        value.kind = SQ_TOKEN_STRING;
    return value;
}

/* What leads from a container to its next value: a key or an index. */
static sq_token read_step(sq_parser *parser, const sq_token *container, uint64_t index)
{
    if (container->kind == SQ_TOKEN_MAP)
        return sq_msgpack_expect(parser, SQ_TOKEN_STRING);
    return (sq_token){.kind = SQ_TOKEN_UNSIGNED, .number = index};
}

/* ---- Changes ---- */

void sq_headers_init(sq_headers_index *index, const sq_hash_seed *seed)
{
    *index = (sq_headers_index){.conditions = {.seed = seed}};
    sq_list_init(&index->root.clauses);
}

static bool add_clause(sq_binding *binding)
{
    clause *added = calloc(1, sizeof *added);
    if (!added)
        return false;
    *added = (clause){.binding = binding, .next = binding->place};
    binding->place = added;
    return true;
}

/* Adds a condition to the clause. Returns NULL if memory runs out. */
static sq_condition *require(sq_headers_index *index, clause *into, const sq_condition *parent,
                             const sq_token *token)
{
    if (!sq_array_reserve(&into->conditions, &into->capacity, into->count + 1,
                          sizeof(sq_condition *)))
        return NULL;
    sq_condition *condition = find_child(index, parent, token);
    if (!condition) {
        condition = sq_hash_add(&index->conditions, scope_of(parent, token),
                                sq_token_content(token), sizeof *condition);
        if (!condition)
            return NULL;
        sq_list_init(&condition->clauses);
    }
    condition->users++;
    into->conditions[into->count++] = condition;
    return condition;
}

static void end_path(clause *into, sq_condition *path)
{
    if (!into->rarest || path->filed < into->rarest->filed)
        into->rarest = path;
}

/* The arguments have been checked, which bounds the recursion. */
static bool require_value(sq_headers_index *index, clause *into, const sq_condition *parent,
                          sq_parser *parser, sq_token value)
{
    sq_condition *condition = require(index, into, parent, &value);
    if (!condition)
        return false;
    uint64_t children = sq_token_is_container(&value) ? value.number : 0;
    if (children == 0)
        end_path(into, condition);
    for (uint64_t i = 0; i < children; i++) {
        sq_token step = read_step(parser, &value, i);
        const sq_condition *child = require(index, into, condition, &step);
        if (!child || !require_value(index, into, child, parser, sq_msgpack_read(parser)))
            return false;
    }
    return true;
}

static bool require_header(sq_headers_index *index, clause *into, const sq_token *name,
                           sq_parser *parser)
{
    sq_condition *present = require(index, into, &index->root, name);
    if (!present)
        return false;
    sq_token value = read_header_value(parser);
    if (value.kind != SQ_TOKEN_NIL)
        return require_value(index, into, present, parser, value);
    end_path(into, present);
    return true;
}

static bool make_clauses(sq_headers_index *index, sq_binding *binding, sq_match_mode mode)
{
    uint64_t pairs;
    sq_parser parser = sq_parse_headers(sq_binding_arguments(binding), &pairs);
    if (!mode.any && !add_clause(binding))
        return false;
    for (; pairs > 0; pairs--) {
        sq_token name = sq_msgpack_read(&parser);
        if (!sq_argument_counts(mode, sq_token_content(&name)))
            sq_msgpack_skip(&parser);
        else if ((mode.any && !add_clause(binding)) ||
                 !require_header(index, binding->place, &name, &parser))
            return false;
    }
    return true;
}

static void free_clauses(sq_headers_index *index, sq_binding *binding)
{
    while (binding->place) {
        clause *first = binding->place;
        binding->place = first->next;
        for (size_t i = 0; i < first->count; i++) {
            if (--first->conditions[i]->users == 0)
                sq_hash_delete(&index->conditions, &first->conditions[i]->last_token);
        }
        free(first->conditions);
        free(first);
    }
}

sq_status sq_headers_add(sq_headers_index *index, sq_binding *binding, sq_call *call)
{
    sq_match_mode mode;
    SQ_TRY(sq_read_match_mode(sq_binding_arguments(binding), &mode, call));
    if (!make_clauses(index, binding, mode)) {
        free_clauses(index, binding);
        return SQ_FAIL_MEMORY(call);
    }
    for (clause *each = binding->place; each; each = each->next) {
        if (!each->rarest)
            each->rarest = &index->root;
        sq_list_append(&each->rarest->clauses, &each->in_rarest);
        each->rarest->filed++;
    }
    return SQ_OK;
}

void sq_headers_remove(sq_headers_index *index, sq_binding *binding)
{
    for (clause *each = binding->place; each; each = each->next) {
        sq_list_remove(&each->in_rarest);
        each->rarest->filed--;
    }
    free_clauses(index, binding);
}

/* ---- The conditions that a message meets ---- */

/* They have the stamp, and are linked from the root to `last`. */
typedef struct met_set {
    sq_headers_index *index;
    sq_condition *last;
    uint64_t stamp;
} met_set;

/* NULL if no binding asks for that, or for its parent. */
static const sq_condition *meet(met_set *met, const sq_condition *parent, const sq_token *token)
{
    sq_condition *condition = parent ? find_child(met->index, parent, token) : NULL;
    if (condition && condition->stamp != met->stamp) {
        condition->stamp = met->stamp;
        condition->next_met = NULL;
        met->last->next_met = condition;
        met->last = condition;
    }
    return condition;
}

/* It recurses only as deep as some binding's arguments go. */
static void meet_value(met_set *met, const sq_condition *parent, sq_parser *parser, sq_token value)
{
    const sq_condition *condition = meet(met, parent, &value);
    if (!condition || !sq_token_is_container(&value)) {
        sq_msgpack_skip_rest(parser, value);
        return;
    }
    for (uint64_t i = 0; i < value.number && !parser->failed; i++) {
        sq_token step = read_step(parser, &value, i);
        const sq_condition *child = meet(met, condition, &step);
        meet_value(met, child, parser, sq_msgpack_read(parser));
    }
}

static const sq_bytes death_headers[] = {
    SQ_LITERAL("x-first-death-queue"),    SQ_LITERAL("x-first-death-reason"),
    SQ_LITERAL("x-first-death-exchange"), SQ_LITERAL("x-last-death-queue"),
    SQ_LITERAL("x-last-death-reason"),    SQ_LITERAL("x-last-death-exchange"),
};

enum {
    DEATH_HEADERS = sizeof death_headers / sizeof *death_headers
};

static bool is_death_header(const sq_token *name)
{
    for (size_t i = 0; i < DEATH_HEADERS; i++) {
        if (sq_same_bytes(sq_token_content(name), death_headers[i]))
            return true;
    }
    return false;
}

static void meet_deaths(met_set *met, const sq_death *first, const sq_death *last)
{
    const sq_bytes values[DEATH_HEADERS] = {first->queue, first->reason, first->exchange,
                                            last->queue,  last->reason,  last->exchange};
    for (size_t i = 0; i < DEATH_HEADERS; i++) {
        sq_token name = sq_string_token(death_headers[i]), value = sq_string_token(values[i]);
        meet(met, meet(met, &met->index->root, &name), &value);
    }
}

/* Returns false if the headers are malformed. */
static bool meet_headers(met_set *met, const sq_route_request *request)
{
    uint64_t pairs;
    sq_parser parser = sq_parse_headers(request->headers, &pairs);
    if (request->last_death)
        meet_deaths(met, request->first_death, request->last_death);
    for (; pairs > 0 && !parser.failed; pairs--) {
        sq_token name = sq_msgpack_expect(&parser, SQ_TOKEN_STRING);
        bool replaced = request->last_death && is_death_header(&name);
        const sq_condition *present = replaced ? NULL : meet(met, &met->index->root, &name);
        meet_value(met, present, &parser, read_header_value(&parser));
    }
    return !parser.failed && sq_parser_done(&parser);
}

/* ---- Matching ---- */

static bool is_met(const clause *candidate, uint64_t stamp)
{
    for (size_t i = 0; i < candidate->count; i++) {
        if (candidate->conditions[i]->stamp != stamp)
            return false;
    }
    return true;
}

SQ_OUTLINED sq_status sq_headers_match(sq_headers_index *index, sq_traversal *traversal,
                                       sq_call *call)
{
    met_set met = {.index = index, .last = &index->root, .stamp = traversal->stamp};
    index->root.next_met = NULL;
    if (!meet_headers(&met, traversal->request))
        return SQ_FAIL(call, SQ_CORRUPT, "a message's headers cannot be decoded");
    for (const sq_condition *each = &index->root; each; each = each->next_met) {
        for (sq_list *link = each->clauses.next; link != &each->clauses; link = link->next) {
            const clause *candidate = SQ_LIST_ITEM(link, clause, in_rarest);
            if (candidate->binding->stamp != met.stamp && is_met(candidate, met.stamp)) {
                candidate->binding->stamp = met.stamp;
                sq_traversal_follow(traversal, candidate->binding);
            }
        }
    }
    return SQ_OK;
}
