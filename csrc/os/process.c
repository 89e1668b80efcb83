#include "os/process.h"

#include <signal.h>
#include <sys/resource.h>
#include <time.h>

#include "base/call.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

void sq_return_memory(void)
{
#ifdef __GLIBC__
    (void)malloc_trim(0);
#endif
}

void sq_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
#ifndef __APPLE__
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
#endif
    SQ_ASSERT(pthread_cond_init(condition, &attributes) == 0);
    pthread_condattr_destroy(&attributes);
}

void sq_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline)
{
#ifdef __APPLE__ /* it has no pthread_condattr_setclock */
    deadline += sq_wall_time() - sq_steady_time();
#endif
    struct timespec until = {.tv_sec = (time_t)(deadline / SQ_SECOND),
                             .tv_nsec = (long)(deadline % SQ_SECOND) * 1000};
    pthread_cond_timedwait(condition, mutex, &until);
}

void sq_sleep(int64_t microseconds)
{
    nanosleep(&(struct timespec){microseconds / SQ_SECOND, microseconds % SQ_SECOND * 1000}, NULL);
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

uint64_t sq_most_descriptors(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}
