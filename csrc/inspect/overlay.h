/* A disk that reads through to a directory and keeps every change in a nameless temporary file.
 * Recovery runs on it unchanged, and the directory stays as it was. For one thread only. */
#ifndef SQ_INSPECT_OVERLAY_H
#define SQ_INSPECT_OVERLAY_H

#include "base/call.h"

/* Keeps an owner out of the store until `release`. With no `path` the disk starts empty. */
sq_status sq_overlay_open(const char *path, const char *scratch, sq_disk **disk, sq_call *call);

#endif
