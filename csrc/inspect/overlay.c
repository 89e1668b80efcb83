#define _DEFAULT_SOURCE /* for flock */
#define _DARWIN_C_SOURCE

#include "inspect/overlay.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/format.h"
#include "inspect/shadow.h"
#include "os/file.h"
#include "os/posix.h"

#define FOR_READING (O_RDONLY | O_CLOEXEC | O_NONBLOCK)

/* A file that is open or changed. It hides the real file `origin`. A handle is its index. */
typedef struct entry {
    sq_name name, origin; /* empty once it is unlinked, and for a new file */
    sq_shadow shadow;
    unsigned opens;
    bool changed;
} entry;

typedef struct overlay {
    sq_disk table;
    int directory, lock;
    sq_scratch scratch;
    entry *entries;
    size_t count, capacity;
} overlay;

static entry *entry_of(sq_disk *disk, int file)
{
    return &((overlay *)disk)->entries[file];
}

static bool is_taken(const entry *e)
{
    return e->opens > 0 || e->changed;
}

static bool is_hidden(const overlay *o, const char *name)
{
    for (size_t i = 0; i < o->count; i++)
        if (is_taken(&o->entries[i]) && strcmp(o->entries[i].origin.text, name) == 0)
            return true;
    return false;
}

static void set_name(sq_name *name, const char *text)
{
    (void)snprintf(name->text, sizeof name->text, "%s", text);
}

static int add_entry(overlay *o, const char *name, bool create)
{
    struct stat status;
    entry made = {.shadow.real = -1};
    bool real = o->directory >= 0 && !is_hidden(o, name);
    if (real && fstatat(o->directory, name, &status, 0) != 0) {
        if (errno != ENOENT)
            return -errno;
        real = false;
    }
    if (!real && !create)
        return -ENOENT;
    set_name(&made.name, name);
    made.changed = !real;
    if (real) {
        made.origin = made.name;
        made.shadow.size = made.shadow.visible = (uint64_t)status.st_size;
    }
    size_t place = 0;
    while (place < o->count && is_taken(&o->entries[place]))
        place++;
    if (!sq_array_reserve((void *)&o->entries, &o->capacity, place + 1, sizeof made))
        return -ENOMEM;
    o->count = sq_max(o->count, place + 1);
    o->entries[place] = made;
    return (int)place;
}

static int find_entry(overlay *o, const char *name, bool create)
{
    for (size_t i = 0; i < o->count; i++)
        if (is_taken(&o->entries[i]) && strcmp(o->entries[i].name.text, name) == 0)
            return (int)i;
    return add_entry(o, name, create);
}

static int overlay_open(sq_disk *disk, const char *name, bool create)
{
    overlay *o = (overlay *)disk;
    int file = find_entry(o, name, create);
    if (file < 0)
        return file;
    entry *e = entry_of(disk, file);
    if (e->opens == 0 && e->origin.text[0]) {
        e->shadow.real = openat(o->directory, e->origin.text, FOR_READING);
        if (e->shadow.real < 0)
            return -errno;
    }
    e->opens++;
    return file;
}

static void close_if_open(int descriptor)
{
    if (descriptor >= 0)
        close(descriptor);
}

static void overlay_close(sq_disk *disk, int file)
{
    entry *e = entry_of(disk, file);
    if (--e->opens == 0) {
        close_if_open(e->shadow.real);
        e->shadow.real = -1;
    }
}

static sq_shadow *changing(sq_disk *disk, int file)
{
    entry_of(disk, file)->changed = true;
    return &entry_of(disk, file)->shadow;
}

static int64_t overlay_read(sq_disk *disk, int file, void *data, size_t size, uint64_t offset)
{
    return sq_shadow_read(&entry_of(disk, file)->shadow, &((overlay *)disk)->scratch, data, size,
                          offset);
}

static int64_t overlay_write(sq_disk *disk, int file, const void *data, size_t size,
                             uint64_t offset)
{
    return sq_shadow_write(changing(disk, file), &((overlay *)disk)->scratch, data, size, offset);
}

static int64_t overlay_size(sq_disk *disk, int file)
{
    return (int64_t)entry_of(disk, file)->shadow.size;
}

static int overlay_truncate(sq_disk *disk, int file, uint64_t size)
{
    return sq_shadow_resize(changing(disk, file), &((overlay *)disk)->scratch, size);
}

static int overlay_allocate(sq_disk *disk, int file, uint64_t size)
{
    return size > entry_of(disk, file)->shadow.size ? overlay_truncate(disk, file, size) : 0;
}

static int overlay_sync(sq_disk *disk, int file)
{
    (void)disk, (void)file;
    return 0;
}

static int overlay_sync_directory(sq_disk *disk)
{
    (void)disk;
    return 0;
}

static int overlay_unlink(sq_disk *disk, const char *name)
{
    int file = find_entry((overlay *)disk, name, false);
    if (file < 0)
        return file;
    changing(disk, file);
    set_name(&entry_of(disk, file)->name, "");
    return 0;
}

static int overlay_rename(sq_disk *disk, const char *from, const char *to)
{
    int file = find_entry((overlay *)disk, from, false);
    if (file < 0)
        return file;
    changing(disk, file);
    int replaced = overlay_unlink(disk, to);
    if (replaced < 0 && replaced != -ENOENT)
        return replaced;
    set_name(&entry_of(disk, file)->name, to);
    return 0;
}

typedef struct listing {
    const overlay *overlay;
    void (*visit)(void *, const char *);
    void *context;
} listing;

static void visit_unless_hidden(void *context, const char *name)
{
    const listing *real = context;
    if (!is_hidden(real->overlay, name))
        real->visit(real->context, name);
}

static int overlay_list(sq_disk *disk, void (*visit)(void *, const char *), void *context)
{
    const overlay *o = (overlay *)disk;
    for (size_t i = 0; i < o->count; i++)
        if (is_taken(&o->entries[i]) && o->entries[i].name.text[0])
            visit(context, o->entries[i].name.text);
    listing real = {o, visit, context};
    return o->directory >= 0 ? sq_posix_list(o->directory, visit_unless_hidden, &real) : 0;
}

/* Nothing is ever mapped, so `unmap` is left out of the table. */
static int overlay_map(sq_disk *disk, int file, size_t size, void **memory)
{
    (void)disk, (void)file, (void)size, (void)memory;
    return -ENODEV;
}

static int64_t overlay_free_space(sq_disk *disk)
{
    (void)disk;
    return INT64_MAX;
}

static void overlay_release(sq_disk *disk)
{
    overlay *o = (overlay *)disk;
    for (size_t i = 0; i < o->count; i++)
        free(o->entries[i].shadow.blocks);
    free(o->entries);
    close_if_open(o->scratch.descriptor);
    close_if_open(o->lock);
    close_if_open(o->directory);
    free(o);
}

static const sq_disk OVERLAY_TABLE = {
    .open = overlay_open,
    .close = overlay_close,
    .read = overlay_read,
    .write = overlay_write,
    .size = overlay_size,
    .allocate = overlay_allocate,
    .truncate = overlay_truncate,
    .sync = overlay_sync,
    .sync_directory = overlay_sync_directory,
    .rename = overlay_rename,
    .unlink = overlay_unlink,
    .list = overlay_list,
    .map = overlay_map,
    .free_space = overlay_free_space,
    .release = overlay_release,
};

/* An owner makes the lock file before anything else, so without one there is no owner. */
static sq_status take_directory(overlay *o, const char *path, sq_call *call)
{
    o->directory = open(path, FOR_READING | O_DIRECTORY);
    if (o->directory < 0 && (errno == ENOENT || errno == ENOTDIR))
        return SQ_FAIL(call, SQ_NOT_FOUND, "there is no such directory");
    if (o->directory < 0)
        return sq_fail_os(call, errno, "open", "the store's directory");
    o->lock = openat(o->directory, SQ_LOCK_FILE, FOR_READING);
    if (o->lock < 0)
        return errno == ENOENT ? SQ_OK : sq_fail_os(call, errno, "open", SQ_LOCK_FILE);
    if (flock(o->lock, LOCK_SH | LOCK_NB) == 0)
        return SQ_OK;
    if (errno == EWOULDBLOCK)
        return SQ_FAIL(call, SQ_LOCKED, "the store is in use");
    return sq_fail_os(call, errno, "lock", SQ_LOCK_FILE);
}

static sq_status make_scratch(overlay *o, const char *directory, sq_call *call)
{
    char name[PATH_MAX];
    (void)snprintf(name, sizeof name, "%s/spillq-XXXXXX", directory);
    o->scratch.descriptor = mkstemp(name);
    if (o->scratch.descriptor < 0 || unlink(name) != 0)
        return sq_fail_os(call, errno, "make a temporary file in", directory);
    return SQ_OK;
}

sq_status sq_overlay_open(const char *path, const char *scratch, sq_disk **disk, sq_call *call)
{
    overlay *o = malloc(sizeof *o);
    if (!o)
        return SQ_FAIL_MEMORY(call);
    *o = (overlay){.table = OVERLAY_TABLE, .directory = -1, .lock = -1, .scratch.descriptor = -1};
    sq_status status = path ? take_directory(o, path, call) : SQ_OK;
    if (status == SQ_OK)
        status = make_scratch(o, scratch, call);
    if (status == SQ_OK)
        *disk = &o->table;
    else
        overlay_release(&o->table);
    return status;
}
