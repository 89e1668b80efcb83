#define _DEFAULT_SOURCE /* for MAP_ANONYMOUS */
#define _DARWIN_C_SOURCE

#include "os/mapping.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/call.h"

/* The handler walks these without a lock, so they are reused and never freed. */
typedef struct mapping {
    atomic_bool taken;
    void *_Atomic start; /* set last and cleared first */
    _Atomic size_t size;
    bool *lost;
    struct mapping *next;
} mapping;

static mapping *_Atomic mappings;
static struct sigaction earlier_action;

static bool replace_mapping_at(const void *address)
{
    for (const mapping *each = mappings; each; each = each->next) {
        void *start = each->start;
        if (!start || (uintptr_t)address - (uintptr_t)start >= each->size)
            continue;
        __atomic_store_n(each->lost, true, __ATOMIC_SEQ_CST);
        /* POSIX does not list mmap as safe in a handler, but it is a bare system call. */
        return mmap(start, each->size, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
    }
    return false;
}

static void pass_on(int number, siginfo_t *info, void *context)
{
    if (earlier_action.sa_flags & SA_SIGINFO) {
        earlier_action.sa_sigaction(number, info, context);
    } else if (earlier_action.sa_handler != SIG_DFL && earlier_action.sa_handler != SIG_IGN) {
        earlier_action.sa_handler(number);
    } else {
        sigaction(number, &earlier_action, NULL);
        (void)raise(number);
    }
}

/* A later handler, such as Python's faulthandler, steps aside and raises the signal again, with no
 * address. The faulting instruction then runs once more, and brings the real one. */
static bool is_raised_again(const siginfo_t *info)
{
#ifdef SI_TKILL
    return info->si_code == SI_TKILL;
#else
    (void)info;
    return false;
#endif
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    int saved = errno;
    bool is_fault = info->si_code == BUS_ADRERR || info->si_code == BUS_OBJERR;
    if (!is_raised_again(info) && !(is_fault && replace_mapping_at(info->si_addr)))
        pass_on(number, info, context);
    errno = saved;
}

static void install_handler(void)
{
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigemptyset(&action.sa_mask);
    SQ_ASSERT(sigaction(SIGBUS, &action, &earlier_action) == 0);
}

static mapping *take_slot(void)
{
    for (mapping *each = mappings; each; each = each->next)
        if (!atomic_exchange(&each->taken, true))
            return each;
    mapping *made = calloc(1, sizeof *made);
    if (!made)
        return NULL;
    made->taken = true;
    made->next = mappings;
    while (!atomic_compare_exchange_weak(&mappings, &made->next, made))
        continue;
    return made;
}

int sq_mapping_open(int descriptor, size_t size, bool *lost, void **memory)
{
    static pthread_once_t installed = PTHREAD_ONCE_INIT;
    pthread_once(&installed, install_handler);
    mapping *slot = take_slot();
    if (!slot)
        return ENOMEM;
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (start == MAP_FAILED) {
        slot->taken = false;
        return errno;
    }
    slot->size = size;
    slot->lost = lost;
    slot->start = *memory = start;
    return 0;
}

void sq_mapping_close(void *memory, size_t size)
{
    mapping *slot = mappings;
    while (slot->start != memory)
        slot = slot->next;
    slot->start = NULL;
    slot->taken = false;
    munmap(memory, size);
}
