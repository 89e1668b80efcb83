/* Errors, assertions and the warning that a call is about to block. */
#ifndef SQ_CALL_H
#define SQ_CALL_H

#include <string.h>

#include "spillq.h"

#define SQ_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#define SQ_TRY(expression)                                                                         \
    do {                                                                                           \
        sq_status tried = (expression);                                                            \
        if (SQ_UNLIKELY(tried != SQ_OK))                                                           \
            return tried;                                                                          \
    } while (0)

/* For the core's own bugs only, never for stored bytes. Always on: Python builds set NDEBUG. */
#define SQ_ASSERT(condition)                                                                       \
    ((condition) ? (void)0 : sq_assertion_failed(#condition, __FILE__, __LINE__))

/* A hot entry point is compiled as one function, so that its constant arguments fold away, and is
 * marked hot, or else GCC takes what lies behind many checks for cold and optimizes it for size.
 * The other two keep what it seldom needs out of it. Only what makes an error is marked cold: with
 * that mark on a function that can succeed, GCC took all that followed its callers for cold too. */
#define SQ_HOT __attribute__((flatten, hot))
#define SQ_INLINE __attribute__((always_inline)) static inline /* where flattening stops short */
#define SQ_OUTLINED __attribute__((noinline))
#define SQ_RARE __attribute__((noinline))

#define SQ_PRINTF(format_at)                                                                       \
    SQ_RARE __attribute__((cold, format(printf, format_at, (format_at) + 1)))

SQ_RARE _Noreturn void sq_assertion_failed(const char *condition, const char *file, int line);

void sq_describe(sq_call *call, const char *format, ...) SQ_PRINTF(2);
void sq_describe_damage(sq_call *call, const char *file, uint64_t offset, const char *format, ...)
    SQ_PRINTF(4);
SQ_RARE void sq_describe_os_error(sq_call *call, int error, const char *doing, const char *file);
bool sq_means_disk_full(int error);

/* Macros, so that the compiler and the analyzer can see that the result is never SQ_OK. */
#define SQ_FAIL(call, status, ...) (sq_describe(call, __VA_ARGS__), (status))
#define SQ_FAIL_DAMAGE(call, ...) (sq_describe_damage(call, __VA_ARGS__), SQ_CORRUPT)
#define SQ_FAIL_MEMORY(call) SQ_FAIL(call, SQ_NO_MEMORY, "out of memory")

static inline sq_status sq_fail_os(sq_call *call, int error, const char *doing, const char *file)
{
    sq_describe_os_error(call, error, doing, file);
    return sq_means_disk_full(error) ? SQ_DISK_FULL : SQ_IO;
}

static inline void sq_blocking(sq_call *call)
{
    void (*hook)(sq_call *) = call->before_blocking;
    if (hook) {
        call->before_blocking = NULL;
        hook(call);
    }
}

/* Where this is true, the answer to anything that needs the disk is SQ_WOULD_BLOCK. */
static inline bool sq_is_non_blocking(const sq_call *call)
{
    return call->non_blocking && !call->insists;
}

static inline sq_status sq_may_wait(const sq_call *call)
{
    return sq_is_non_blocking(call) ? SQ_WOULD_BLOCK : SQ_OK;
}

/* A call for best-effort work, whose error must not overwrite the one being reported. */
static inline sq_call sq_aside(sq_call *call)
{
    sq_blocking(call);
    return (sq_call){
        .non_blocking = sq_is_non_blocking(call), .insists = call->insists, .task = call->task};
}

/* The same for work that may well not block. Hand it back to sq_end_inner_call. */
static inline void sq_begin_inner_call(sq_call *inner, const sq_call *call)
{
    memcpy(inner, call, offsetof(sq_call, retry_after));
}

static inline void sq_end_inner_call(sq_call *call, const sq_call *inner)
{
    memcpy(call, inner, offsetof(sq_call, retry_after));
}

static inline uint64_t sq_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t sq_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline int32_t sq_clamp(int32_t value, int32_t least, int32_t most)
{
    return value < least ? least : value < most ? value : most;
}

#endif
