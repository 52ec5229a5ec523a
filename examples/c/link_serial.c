/* A serial port or a pseudo-terminal. It keeps the port's speed, which `stty` sets. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "host.h"
#include "policy.h"

static int descriptor;
static uint8_t output[256];
static size_t output_size;

static void flush_output(void)
{
    ssize_t written = 0;
    for (size_t start = 0; start < output_size && written >= 0; start += (size_t)written)
        written = write(descriptor, output + start, output_size - start);
    output_size = 0;
}

static int read_byte(uint32_t timeout_ms)
{
    static uint8_t input[256];
    static ssize_t next, size;
    flush_output();
    if (next >= size) {
        if (poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, (int)timeout_ms) <= 0)
            return PACELOOP_NO_BYTE;
        next = 0;
        if ((size = read(descriptor, input, sizeof input)) <= 0)
            return PACELOOP_PORT_CLOSED;
    }
    return input[next++];
}

static void write_byte(uint8_t byte)
{
    output[output_size++] = byte;
    if (output_size == sizeof output)
        flush_output();
}

const char *open_link(int count, char **arguments, PaceloopSession **session)
{
    static const PaceloopPort port = {read_byte, write_byte, get_time_us};
    static PaceloopSerial device;
    struct termios settings;
    if (count != 1)
        return "usage: controller-serial PORT";
    descriptor = open(arguments[0], O_RDWR | O_NOCTTY);
    if (descriptor < 0 || tcgetattr(descriptor, &settings) != 0)
        return strerror(errno);
    cfmakeraw(&settings);
    settings.c_cflag |= CLOCAL | CREAD;
    paceloop_open_serial(&device, &policy, &port);
    *session = &device.session;
    return tcsetattr(descriptor, TCSANOW, &settings) == 0 ? NULL : strerror(errno);
}

void close_link(void)
{
    flush_output();
    tcdrain(descriptor);
    close(descriptor);
}
