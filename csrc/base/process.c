#include "base/process.h"

#include <signal.h>
#include <time.h>

#include "base/call.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#ifdef __APPLE__
#define WAIT_CLOCK CLOCK_REALTIME /* it has no pthread_condattr_setclock */
#else
#define WAIT_CLOCK CLOCK_MONOTONIC
#endif

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * SQ_SECOND + now.tv_nsec / 1000;
}

void sq_return_memory(void)
{
#ifdef __GLIBC__
    (void)malloc_trim(0);
#endif
}

int64_t sq_wall_time(void)
{
    return read_clock(CLOCK_REALTIME);
}

int64_t sq_rough_time(void)
{
#ifdef CLOCK_REALTIME_COARSE
    return read_clock(CLOCK_REALTIME_COARSE);
#else
    return sq_wall_time();
#endif
}

int64_t sq_steady_time(void)
{
    return read_clock(WAIT_CLOCK);
}

void sq_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
#ifndef __APPLE__
    pthread_condattr_setclock(&attributes, WAIT_CLOCK);
#endif
    SQ_ASSERT(pthread_cond_init(condition, &attributes) == 0);
    pthread_condattr_destroy(&attributes);
}

void sq_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline)
{
    struct timespec until = {.tv_sec = (time_t)(deadline / SQ_SECOND),
                             .tv_nsec = (long)(deadline % SQ_SECOND) * 1000};
    pthread_cond_timedwait(condition, mutex, &until);
}

int sq_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

unsigned sq_fork_generation;

static void count_fork(void)
{
    sq_fork_generation++;
}

__attribute__((constructor)) static void watch_for_forks(void)
{
    SQ_ASSERT(pthread_atfork(NULL, NULL, count_fork) == 0);
}
