/* Serves one run on a POSIX host. */
#include "host.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define POLL_MS 100

uint32_t get_time_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)now.tv_sec * 1000000 + (uint32_t)(now.tv_nsec / 1000);
}

int main(int argc, char **argv)
{
    PaceloopSession *session;
    const char *error = open_link(argc - 1, argv + 1, &session);
    if (!error) {
        while (paceloop_poll(session, POLL_MS)) {
        }
        error = session->error;
        close_link();
    }
    if (error)
        fprintf(stderr, "%s: %s\n", argv[0], error);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
