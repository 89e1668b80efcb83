/* Finds the root, or failing that the salt of the log's checksums. */
#include <stdlib.h>

#include "base/crc32c.h"
#include "inspect/survey.h"

typedef union root_copy {
    sq_root root;
    uint8_t bytes[SQ_ROOT_SPACING];
} root_copy;

/* Read before sq_root_open, which mends a bad copy from the other. */
static sq_status check_copies(sq_survey *survey, bool intact[2], uint64_t *store_id)
{
    root_copy copies[2] = {0};
    sq_file file;
    SQ_TRY(sq_file_open(&file, survey->source.disk, SQ_ROOT_FILE, SQ_SKIP, survey->call));
    sq_status status = sq_file_is_open(&file)
                           ? sq_file_read(&file, copies, sizeof copies, 0, survey->call)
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
static sq_status read_store_id(sq_survey *survey, sq_scanner *scanner, bool *found)
{
    sq_segment_head head;
    sq_frame frame;
    SQ_TRY(sq_scanner_read(scanner, scanner->start + sizeof(sq_frame_header) + 1, &head,
                           sizeof head, survey->call));
    scanner->salt = sq_salt(head.store_id);
    SQ_TRY(sq_scanner_frame(scanner, scanner->start, SQ_MAX_POSITION, &frame, found, survey->call));
    if (*found && head.version > SQ_FORMAT_VERSION)
        return SQ_FAIL(survey->call, SQ_NEWER_FORMAT, "the store has format version %u",
                       head.version);
    if (*found || survey->root.store_id == 0)
        survey->root.store_id = head.store_id;
    return SQ_OK;
}

/* If no head is whole, the unchecked id is tried: a wrong one just finds no frames. */
static sq_status do_without_root(sq_survey *survey, uint64_t unchecked_id)
{
    sq_starts files;
    bool found = false;
    survey->root = (sq_root){.store_id = unchecked_id};
    sq_status status = sq_segments_on_disk(survey->source.disk, &files, survey->call);
    for (size_t i = 0; status == SQ_OK && !found && i < files.count; i++) {
        sq_scanner scanner;
        status = sq_scanner_open(&scanner, survey->source.disk, files.items[i], 0, SQ_ANY_EPOCH,
                                 SQ_DAMAGE, survey->call);
        if (status == SQ_OK)
            status = read_store_id(survey, &scanner, &found);
        sq_scanner_close(&scanner);
    }
    free(files.items);
    SQ_TRY(status);
    return sq_add_hole(survey, (sq_hole){SQ_FIRST_KEY, SQ_END_KEY, SQ_NO_PAGE, NULL});
}

sq_status sq_survey_root(sq_survey *survey)
{
    bool intact[2];
    uint64_t unchecked_id;
    SQ_TRY(check_copies(survey, intact, &unchecked_id));
    sq_status status = sq_source_read_root(&survey->source, &survey->root);
    survey->has_root = status == SQ_OK;
    if (status == SQ_CORRUPT) {
        SQ_TRY(sq_report_call(&survey->source, (sq_finding){.harm = SQ_HARM_STRUCTURE}));
        status = do_without_root(survey, unchecked_id);
    }
    SQ_TRY(status);
    survey->salt = sq_salt(survey->root.store_id);
    for (uint64_t i = 0; survey->has_root && i < 2; i++)
        if (!intact[i])
            SQ_TRY(sq_report(&survey->source,
                             (sq_finding){.file = SQ_ROOT_FILE,
                                          .offset = i * SQ_ROOT_SPACING,
                                          .size = SQ_ROOT_SPACING},
                             "this copy of the root is invalid, but the other is whole"));
    return SQ_OK;
}
