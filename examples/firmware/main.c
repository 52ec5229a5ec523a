/* Serves one run after another. The controller is ../c/ddd.c or ../c/network.c. */
#include "board.h"
#include "policy.h"

#define POLL_MS 100

static PaceloopSerial device;

void report_fault(const char *reason)
{
    paceloop_abort(&device.session, reason);
}

int main(void)
{
    paceloop_open_serial(&device, &policy, &board_port);
    for (;;)
        paceloop_poll(&device.session, POLL_MS);
}
