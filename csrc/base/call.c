#include "base/call.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void sq_assertion_failed(const char *condition, const char *file, int line)
{
    (void)fprintf(stderr, "spillq has a bug: %s:%d: %s\n", file, line, condition);
    abort();
}

static void clear(sq_call *call)
{
    call->os_error = 0;
    call->message_id = 0;
    call->offset = 0;
    call->file[0] = '\0';
}

void sq_describe(sq_call *call, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(call->message, sizeof call->message, format, arguments);
    va_end(arguments);
    clear(call);
}

void sq_describe_damage(sq_call *call, const char *file, uint64_t offset, const char *format, ...)
{
    char what[sizeof call->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    sq_describe(call, "%s is damaged at offset %" PRIu64 ": %s", file, offset, what);
    (void)snprintf(call->file, sizeof call->file, "%s", file);
    call->offset = offset;
}

bool sq_means_disk_full(int error)
{
    return error == ENOSPC || error == EDQUOT || error == EFBIG;
}

void sq_describe_os_error(sq_call *call, int error, const char *doing, const char *file)
{
    char reason[96];
    if (strerror_r(error, reason, sizeof reason) != 0)
        (void)snprintf(reason, sizeof reason, "error %d", error);
    sq_describe(call, "cannot %s %s: %s", doing, file, reason);
    call->os_error = error;
}
