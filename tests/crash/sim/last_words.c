/* Names the seed when a failed assertion or a bad access leaves no chance to raise an error. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "disk.h"

enum {
    SIGNAL_COUNT = 3
};

static const int SIGNALS[SIGNAL_COUNT] = {SIGABRT, SIGSEGV, SIGBUS};
static struct sigaction previous[SIGNAL_COUNT];
static char text[400];

static void restore_handlers(void)
{
    for (size_t i = 0; i < SIGNAL_COUNT; i++)
        sigaction(SIGNALS[i], &previous[i], NULL);
}

static void speak(int number)
{
    ssize_t written = write(STDERR_FILENO, text, strlen(text));
    (void)written;
    restore_handlers();
    (void)raise(number);
}

void sim_set_last_words(const char *words)
{
    if (text[0])
        restore_handlers();
    (void)snprintf(text, sizeof text, "%s", words ? words : "");
    for (size_t i = 0; text[0] && i < SIGNAL_COUNT; i++)
        sigaction(SIGNALS[i], &(struct sigaction){.sa_handler = speak}, &previous[i]);
}
