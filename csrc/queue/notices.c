#include "queue/notices.h"

#include <stdlib.h>

#include "base/watch_list.h"

enum {
    MAX_NOTICES = 256
};

struct sq_queued_notice {
    sq_notice notice;
    sq_queued_notice *next;
};

sq_notice *sq_add_notice(sq_engine *engine, sq_notice_kind kind, const sq_queue *queue,
                         sq_call *call)
{
    sq_queued_notice **end = &engine->notices;
    call->has_notices = true;
    if (engine->notice_count == MAX_NOTICES)
        return NULL;
    while (*end)
        end = &(*end)->next;
    *end = calloc(1, sizeof **end);
    if (!*end)
        return NULL;
    engine->notice_count++;
    (*end)->notice.kind = kind;
    (*end)->notice.queue = queue->state.id;
    return &(*end)->notice;
}

void sq_take_notice(sq_engine *engine, sq_notice *notice)
{
    sq_queued_notice *oldest = engine->notices;
    notice->kind = SQ_NOTICE_NONE;
    if (!oldest)
        return;
    *notice = oldest->notice;
    engine->notices = oldest->next;
    engine->notice_count--;
    free(oldest);
}

void sq_watch_notices(sq_engine *engine, sq_watch *watch)
{
    if (engine->notices)
        watch->notify(watch);
    else
        sq_watch_link(&engine->notice_watches, watch);
}

void sq_announce_notices(sq_engine *engine)
{
    sq_watches_notify(&engine->notice_watches, NULL, NULL);
}
