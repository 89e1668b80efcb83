/* Follows the log as the recorder does. That reads real files, so the store is copied out. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fuzz.h"
#include "spillq_inspect.h"

enum {
    MAX_EVENTS = 1 << 20, /* a few bytes can send many messages to many queues */
    MAX_PATH = 256,
};

static bool on_event(void *events, const sq_logged *event)
{
    SQ_ASSERT((unsigned)event->kind <= SQ_LOGGED_ROW);
    SQ_ASSERT(event->count > 0 && event->id + event->count > event->id);
    return ++*(unsigned *)events < MAX_EVENTS;
}

static void follow_from(const char *folder, sq_log_place *place, bool sound)
{
    unsigned events = 0;
    sq_status status;
    do {
        sq_call call = {0};
        uint64_t before = place->position;
        status = sq_follow_log(folder, place, on_event, &events, &call);
        if (events == MAX_EVENTS)
            return;
        check_status(status, &call, sound);
        SQ_ASSERT(status != SQ_OK || !place->is_behind || place->position > before);
    } while (status == SQ_OK && place->is_behind);
}

static const char *path_of(char *path, const char *folder, const file_image *image)
{
    SQ_ASSERT(snprintf(path, MAX_PATH, "%s/%s", folder, image->name.text) < MAX_PATH);
    return path;
}

void follow(sim_disk *disk, const specimen *source, bool sound)
{
    char folder[] = "/tmp/spillq-fuzz-XXXXXX", path[MAX_PATH];
    specimen copy = {0};
    disk_save(disk, &copy);
    SQ_ASSERT(mkdtemp(folder));
    for (file_image *image = copy.files; image < copy.files + copy.file_count; image++) {
        FILE *file = fopen(path_of(path, folder, image), "wb");
        size_t size = image->bytes.size;
        SQ_ASSERT(file && (size == 0 || fwrite(image->bytes.data, size, 1, file) == 1));
        SQ_ASSERT(fclose(file) == 0);
        sq_buffer_free(&image->bytes);
    }

    /* As if the recorder began now, at the checkpoint, and when the store was new. */
    sq_log_place end = {0}, early = {.salt = sq_salt(source->root.store_id), .has_begun = true};
    sq_log_place checkpoint = early;
    checkpoint.position = source->root.position;
    follow_from(folder, &end, sound);
    follow_from(folder, &checkpoint, sound);
    follow_from(folder, &early, sound);
    SQ_ASSERT(!sound || (checkpoint.position == end.position && early.position == end.position));

    for (size_t i = 0; i < copy.file_count; i++)
        SQ_ASSERT(unlink(path_of(path, folder, &copy.files[i])) == 0);
    SQ_ASSERT(rmdir(folder) == 0);
    sim_disk_free(copy.disk);
}
