#include "log/spares.h"

#include <stdio.h>
#include <string.h>

#include "base/format.h"

static sq_name spare_name(unsigned number)
{
    sq_name name;
    (void)snprintf(name.text, sizeof name.text, SQ_SPARE_PREFIX "%u", number);
    return name;
}

static unsigned lowest_bit(unsigned bits)
{
    return (unsigned)__builtin_ctz(bits);
}

static unsigned highest_bit(unsigned bits)
{
    return 31U - (unsigned)__builtin_clz(bits);
}

void sq_spares_init(sq_spares *spares, sq_disk *disk, uint64_t file_size)
{
    *spares = (sq_spares){.disk = disk, .file_size = file_size, .kept = 1};
    pthread_mutex_init(&spares->lock, NULL);
}

void sq_spares_destroy(sq_spares *spares)
{
    pthread_mutex_destroy(&spares->lock);
}

static void lock(sq_spares *spares, sq_call *call)
{
    sq_blocking(call);
    pthread_mutex_lock(&spares->lock);
}

static sq_status unlock(sq_spares *spares, sq_status status)
{
    pthread_mutex_unlock(&spares->lock);
    return status;
}

static sq_status resize(const sq_file *file, uint64_t wanted, sq_call *call)
{
    uint64_t size;
    SQ_TRY(sq_file_size(file, &size, call));
    if (size > wanted)
        SQ_TRY(sq_file_truncate(file, wanted, call));
    return sq_file_allocate(file, wanted, call);
}

static sq_status resize_named(sq_disk *disk, const char *name, uint64_t wanted,
                              sq_if_missing if_missing, sq_call *call)
{
    sq_file file;
    SQ_TRY(sq_file_open(&file, disk, name, if_missing, call));
    sq_status status = resize(&file, wanted, call);
    sq_file_close(&file);
    return status;
}

/* Leaves no file behind on failure, since a partial allocation would hold space. */
static sq_status open_sized(sq_disk *disk, const char *name, uint64_t size, sq_file *file,
                            sq_call *call)
{
    sq_status status = sq_file_open(file, disk, name, SQ_CREATE, call);
    if (status == SQ_OK)
        status = resize(file, size, call);
    if (status != SQ_OK) {
        sq_call aside = sq_aside(call);
        sq_file_close(file);
        (void)sq_disk_unlink(disk, name, &aside);
    }
    return status;
}

static sq_status make(sq_spares *spares, unsigned number, sq_call *call)
{
    sq_file file;
    SQ_TRY(open_sized(spares->disk, spare_name(number).text, spares->file_size, &file, call));
    sq_file_close(&file);
    spares->present |= 1U << number;
    return SQ_OK;
}

static void note_spare(void *context, const char *name)
{
    for (unsigned number = 0; name[0] == 's' && number < SQ_MAX_SPARES; number++)
        if (strcmp(name, spare_name(number).text) == 0)
            *(unsigned *)context |= 1U << number;
}

static sq_status settle_for(sq_spares *spares, const sq_file *file, uint64_t size, sq_call *call)
{
    if (size < SQ_MIN_SEGMENT || size >= spares->file_size)
        return SQ_DISK_FULL; /* as the call already says */
    spares->file_size = size;
    return resize(file, size, call);
}

static sq_status settle_for_what_is_left(sq_spares *spares, const sq_file *file, sq_call *call)
{
    uint64_t held, left;
    SQ_TRY(sq_file_size(file, &held, call));
    SQ_TRY(sq_disk_free_space(spares->disk, &left, call));
    return settle_for(spares, file, (held + left) / SQ_MIN_SEGMENT * SQ_MIN_SEGMENT, call);
}

/* The file may be of another size, or have lost its allocation in a power cut. If there was no
 * file, the reserve is in use as the last segment, and comes back with that segment's size. */
static sq_status restore(sq_spares *spares, const sq_file *file, bool found, uint64_t least,
                         uint64_t earlier_size, sq_call *call)
{
    uint64_t size;
    SQ_TRY(sq_file_size(file, &size, call));
    if (size >= SQ_MIN_SEGMENT)
        earlier_size = size;
    spares->file_size = sq_min(spares->file_size, sq_max(least, earlier_size));
    sq_status status = resize(file, spares->file_size, call);
    if (status != SQ_DISK_FULL || (!found && earlier_size == spares->file_size))
        return status;
    status = settle_for(spares, file, earlier_size, call);
    return status == SQ_DISK_FULL ? settle_for_what_is_left(spares, file, call) : status;
}

sq_status sq_spares_inherit(sq_spares *spares, const char *name, sq_call *call)
{
    unsigned found = spares->present;
    if (found == 0)
        SQ_TRY(sq_disk_list(spares->disk, note_spare, &found, call));
    spares->present = found;
    if (found == 0 && sq_disk_rename(spares->disk, name, spare_name(0).text, call) == SQ_OK)
        return SQ_OK;
    return sq_disk_unlink(spares->disk, name, call);
}

sq_status sq_spares_adopt(sq_spares *spares, uint64_t least, uint64_t earlier_size, sq_call *call)
{
    unsigned found = 0;
    sq_file file;
    SQ_TRY(sq_disk_list(spares->disk, note_spare, &found, call));
    if (found == 0 && earlier_size == 0) {
        spares->file_size = least;
        return SQ_OK;
    }
    spares->present = found ? found : 1;
    SQ_TRY(sq_spares_trim(spares, call));
    sq_name reserve = spare_name(lowest_bit(spares->present));
    sq_status status = sq_file_open(&file, spares->disk, reserve.text, SQ_CREATE, call);
    if (status == SQ_OK)
        status = restore(spares, &file, found != 0, least, earlier_size, call);
    sq_file_close(&file);
    if (status != SQ_DISK_FULL)
        return status;
    spares->present = 0;
    return sq_disk_unlink(spares->disk, reserve.text, call);
}

sq_status sq_spares_stock(sq_spares *spares, unsigned count, sq_call *call)
{
    sq_status status = SQ_OK;
    SQ_TRY(sq_may_wait(call));
    lock(spares, call);
    while (status == SQ_OK && sq_spares_count(spares) < count)
        status = make(spares, lowest_bit(~spares->present), call);
    return unlock(spares, status);
}

static sq_status reuse(sq_spares *spares, const char *name, sq_file *file, sq_call *call)
{
    unsigned number = highest_bit(spares->present);
    sq_name spare = spare_name(number);
    /* Opened first, so that no failure can strand the reserve under another name. */
    SQ_TRY(sq_file_open(file, spares->disk, spare.text, SQ_SKIP, call));
    if (!sq_file_is_open(file)) {
        spares->present &= ~(1U << number);
        return open_sized(spares->disk, name, spares->file_size, file, call);
    }
    sq_status status = sq_disk_rename(spares->disk, spare.text, name, call);
    if (status != SQ_OK) {
        sq_file_close(file);
        return status;
    }
    (void)snprintf(file->name.text, sizeof file->name.text, "%s", name);
    spares->present &= ~(1U << number);
    return SQ_OK;
}

static sq_status take(sq_spares *spares, const char *name, uint64_t size, bool may_take_reserve,
                      sq_file *file, sq_call *call)
{
    bool fits = size == spares->file_size;
    if (fits && sq_spares_count(spares) > 1)
        return reuse(spares, name, file, call);
    sq_status status = open_sized(spares->disk, name, size, file, call);
    if (status == SQ_DISK_FULL && fits && may_take_reserve && sq_spares_has_reserve(spares))
        return reuse(spares, name, file, call);
    return status;
}

sq_status sq_spares_take(sq_spares *spares, const char *name, uint64_t size, bool may_take_reserve,
                         sq_file *file, sq_call *call)
{
    lock(spares, call);
    return unlock(spares, take(spares, name, size, may_take_reserve, file, call));
}

static sq_status recycle(sq_spares *spares, const char *name, unsigned number, sq_call *call)
{
    SQ_TRY(resize_named(spares->disk, name, spares->file_size, SQ_DAMAGE, call));
    SQ_TRY(sq_disk_rename(spares->disk, name, spare_name(number).text, call));
    spares->present |= 1U << number;
    return SQ_OK;
}

sq_status sq_spares_give(sq_spares *spares, const char *name, bool only_as_reserve, sq_call *call)
{
    lock(spares, call);
    unsigned number = lowest_bit(~spares->present);
    bool wanted = only_as_reserve ? !sq_spares_are_stocked(spares) : number < SQ_MAX_SPARES;
    bool kept = wanted && recycle(spares, name, number, call) == SQ_OK;
    pthread_mutex_unlock(&spares->lock);
    return kept ? SQ_OK : sq_disk_unlink(spares->disk, name, call);
}

static sq_status trim(sq_spares *spares, sq_call *call)
{
    while (sq_spares_count(spares) > spares->kept) {
        unsigned number = lowest_bit(spares->present);
        SQ_TRY(sq_disk_unlink(spares->disk, spare_name(number).text, call));
        spares->present &= ~(1U << number);
    }
    return SQ_OK;
}

sq_status sq_spares_trim(sq_spares *spares, sq_call *call)
{
    lock(spares, call);
    return unlock(spares, trim(spares, call));
}

static sq_status resize_each(const sq_spares *spares, uint64_t size, sq_call *call)
{
    for (unsigned left = spares->present; left != 0; left &= left - 1)
        SQ_TRY(
            resize_named(spares->disk, spare_name(lowest_bit(left)).text, size, SQ_CREATE, call));
    return SQ_OK;
}

sq_status sq_spares_resize(sq_spares *spares, uint64_t size, sq_call *call)
{
    sq_call aside = sq_aside(call);
    lock(spares, call);
    sq_status status = trim(spares, call);
    if (status == SQ_OK)
        status = resize_each(spares, size, call);
    if (status == SQ_OK || size < spares->file_size) /* a file that is too long still serves */
        spares->file_size = size;
    else
        (void)resize_each(spares, spares->file_size, &aside);
    return unlock(spares, status);
}
