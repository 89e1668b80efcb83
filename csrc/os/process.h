/* What the core needs from its process: waits, threads, limits, and notice of a fork. */
#ifndef SQ_PROCESS_H
#define SQ_PROCESS_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "os/clock.h"

void sq_condition_init(pthread_cond_t *condition);

/* `deadline` is in steady time. Like any such wait, it may also end early. */
void sq_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline);

void sq_sleep(int64_t microseconds);

/* For each turn of a loop that waits for another processor. */
static inline void sq_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Starts a thread that leaves asynchronous signals to the host's threads. Returns an errno. */
int sq_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/* Gives the heap's free pages back to the system, where the allocator can be told to. */
void sq_return_memory(void);

/* How many files the process may have open. */
uint64_t sq_most_descriptors(void);

/* Differs in a forked child from what it was in the parent. */
extern unsigned sq_fork_generation;

#endif
