#include "inspect/roots.h"

#include <stdlib.h>

#include "base/crc32c.h"
#include "log/scanner.h"
#include "log/segments.h"

typedef union root_copy {
    sq_root root;
    uint8_t bytes[SQ_ROOT_SPACING];
} root_copy;

/* Read before sq_root_open, which mends a bad copy from the other. */
static sq_status check_copies(sq_source *source, bool intact[2], uint64_t *store_id)
{
    root_copy copies[2] = {0};
    sq_file file;
    SQ_TRY(sq_file_open(&file, source->disk, SQ_ROOT_FILE, SQ_SKIP, source->call));
    sq_status status = sq_file_is_open(&file)
                           ? sq_file_read(&file, copies, sizeof copies, 0, source->call)
                           : SQ_OK;
    sq_file_close(&file);
    for (unsigned i = 0; i < 2; i++) {
        uint32_t stored = copies[i].root.check;
        copies[i].root.check = 0;
        intact[i] = stored == sq_crc32c(0, &copies[i], sizeof copies[i]);
    }
    *store_id = copies[0].root.store_id;
    return status;
}

/* The head of a segment names the store, and its checksum vouches for that. */
static sq_status read_store_id(sq_source *source, sq_root *root, sq_scanner *scanner, bool *found)
{
    sq_segment_head head;
    sq_frame frame;
    SQ_TRY(sq_scanner_read(scanner, scanner->start + sizeof(sq_frame_header) + 1, &head,
                           sizeof head, source->call));
    scanner->salt = sq_salt(head.store_id);
    SQ_TRY(sq_scanner_frame(scanner, scanner->start, SQ_MAX_POSITION, &frame, found, source->call));
    if (*found && head.version > SQ_FORMAT_VERSION)
        return SQ_FAIL(source->call, SQ_NEWER_FORMAT, "the store has format version %u",
                       head.version);
    if (*found || root->store_id == 0)
        root->store_id = head.store_id;
    return SQ_OK;
}

/* If no head is whole, the unchecked id is tried: a wrong one just finds no frames. */
static sq_status do_without_root(sq_source *source, sq_root *root, uint64_t unchecked_id)
{
    sq_starts files;
    bool found = false;
    *root = (sq_root){.store_id = unchecked_id};
    sq_status status = sq_segments_on_disk(source->disk, &files, source->call);
    for (size_t i = 0; status == SQ_OK && !found && i < files.count; i++) {
        sq_scanner scanner;
        status = sq_scanner_open(&scanner, source->disk, files.items[i], 0, SQ_ANY_EPOCH, SQ_DAMAGE,
                                 source->call);
        if (status == SQ_OK)
            status = read_store_id(source, root, &scanner, &found);
        sq_scanner_close(&scanner);
    }
    free(files.items);
    return status;
}

sq_status sq_find_root(sq_source *source, sq_root *root, bool *found)
{
    bool intact[2];
    uint64_t unchecked_id;
    SQ_TRY(check_copies(source, intact, &unchecked_id));
    sq_status status = sq_source_read_root(source, root);
    *found = status == SQ_OK;
    if (status == SQ_CORRUPT) {
        SQ_TRY(sq_report_call(source, (sq_finding){.harm = SQ_HARM_STRUCTURE}));
        status = do_without_root(source, root, unchecked_id);
    }
    SQ_TRY(status);
    for (uint64_t i = 0; *found && i < 2; i++)
        if (!intact[i])
            SQ_TRY(sq_report(source,
                             (sq_finding){.file = SQ_ROOT_FILE,
                                          .offset = i * SQ_ROOT_SPACING,
                                          .size = SQ_ROOT_SPACING},
                             "this copy of the root is invalid, but the other is whole"));
    return SQ_OK;
}
