/* Header matching. An input is a binding's arguments, a separator, and a message's headers.
 *
 * Each part is copied to an allocation of its own size, so that the sanitizer sees a read past it.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/call.h"
#include "spillq_routing.h"

enum {
    SEPARATOR = 0xc1 /* which MessagePack never uses as a code */
};

#define TEXT(literal) ((sq_bytes){literal, sizeof(literal) - 1})

/* Writes seeds into the folder that SPILLQ_FUZZ_SEEDS names, if it is set. */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    const sq_bytes maps[] = {
        TEXT("\x82\xa1h\xa1v\xa1i\xc0"),
        TEXT("\x83\xa1h\xc4\x01v\xa1i\xd1\xff\x00\xa7x-match\xa3"
             "any"),
        TEXT("\x81\xa1h\x92\x82\xa1j\xc3\xa1k\xca\x3f\x80\x00\x00\xdc\x00\x01\xcd\x01\x00"),
        TEXT("\x82\xb2x-last-death-queue\xa1q\xa7x-match\xaa"
             "all-with-x"),
    };
    const char *folder = getenv("SPILLQ_FUZZ_SEEDS");
    (void)argc, (void)argv;
    for (size_t i = 0; folder && i < sizeof maps / sizeof *maps; i++) {
        char path[4096];
        (void)snprintf(path, sizeof path, "%s/seed-%zu", folder, i);
        FILE *file = fopen(path, "wb");
        SQ_ASSERT(file && fwrite(maps[i].data, maps[i].size, 1, file) == 1);
        SQ_ASSERT(fputc(SEPARATOR, file) != EOF);
        SQ_ASSERT(fwrite(maps[i].data, maps[i].size, 1, file) == 1 && fclose(file) == 0);
    }
    return 0;
}

static sq_bytes copy_of(const uint8_t *data, size_t size)
{
    void *copy = size > 0 ? malloc(size) : NULL;
    SQ_ASSERT(copy || size == 0);
    return (sq_bytes){copy ? memcpy(copy, data, size) : NULL, size};
}

static void count_match(void *context, const sq_binding *binding)
{
    (void)binding;
    ++*(size_t *)context;
}

/* Returns how many queues it reaches, or -1 if the headers are malformed. */
static int route(sq_router *router, sq_bytes headers, const sq_death *death)
{
    sq_call call;
    sq_route found;
    size_t matches = 0;
    sq_route_request request = {.exchange = TEXT("x"),
                                .headers = headers,
                                .first_death = death,
                                .last_death = death,
                                .on_match = count_match,
                                .context = &matches};
    sq_status status = sq_router_route(router, &request, &found, &call);
    if (status == SQ_CORRUPT)
        return -1;
    SQ_ASSERT(status == SQ_OK && found.count <= 1 && matches == found.count);
    return (int)found.count;
}

static bool mentions(sq_bytes bytes, sq_bytes text)
{
    for (size_t at = 0; at + text.size <= bytes.size; at++) {
        if (memcmp((const char *)bytes.data + at, text.data, text.size) == 0)
            return true;
    }
    return false;
}

static void exercise(sq_router *router, sq_bytes arguments, sq_bytes headers)
{
    sq_call call;
    sq_binding_facts facts = {
        .source = TEXT("x"), .destination = TEXT("q"), .arguments = arguments};
    sq_status status = sq_router_bind(router, &facts, &call);
    SQ_ASSERT(status == sq_check_headers_arguments(arguments, &call));
    route(router, headers, NULL);
    route(router, headers, &(sq_death){TEXT("q"), TEXT("rejected"), TEXT("")});
    if (status != SQ_OK)
        return;
    /* Arguments are well-formed headers, and match themselves unless they are an empty `any`. */
    SQ_ASSERT(route(router, arguments, NULL) >= (mentions(arguments, TEXT("any")) ? 0 : 1));
    sq_binding_remove(sq_router_find_binding(router, &facts));
    SQ_ASSERT(route(router, arguments, NULL) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *separator = memchr(data, SEPARATOR, size);
    if (!separator)
        return 0;
    size_t before = (size_t)(separator - data);
    sq_bytes arguments = copy_of(data, before), headers = copy_of(separator + 1, size - before - 1);
    sq_hash_seed seed = {
        {0x9e3779b97f4a7c15, 0x6a09e667f3bcc909, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b}};
    sq_call call;
    sq_router *router;
    SQ_ASSERT(sq_router_new(&seed, &router, &call) == SQ_OK);
    SQ_ASSERT(sq_router_add_queue(router, TEXT("q"), &seed, &call) == SQ_OK);
    SQ_ASSERT(sq_router_add_exchange(router, TEXT("x"), SQ_EXCHANGE_HEADERS, NULL, &call) == SQ_OK);
    exercise(router, arguments, headers);
    sq_router_free(router);
    free((void *)arguments.data);
    free((void *)headers.data);
    return 0;
}
