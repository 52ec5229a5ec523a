/* A ZeroMQ connection to the plant, with CURVE if keys are given. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <zmq.h>

#include "host.h"
#include "messagepack.h"
#include "policy.h"

#define MAX_INPUT_BYTES (16 << 20) /* the protocol's limit */
#define LINGER_MS 500
#define KEY_CHARACTERS 40
#define MONITOR "inproc://rejections"

static void *context, *dealer, *rejections;

/* `pattern` finds a key's line in one of the files that `paceloop keys` writes. */
static bool set_key(int option, const char *path, const char *pattern)
{
    char line[200], key[KEY_CHARACTERS + 1] = "";
    FILE *file = fopen(path, "r");
    if (!file)
        return false;
    while (fgets(line, sizeof line, file) && sscanf(line, pattern, key) != 1) {
    }
    fclose(file);
    return zmq_setsockopt(dealer, option, key, sizeof key) == 0;
}

static PaceloopMessage receive_message(PaceloopSession *session, uint32_t timeout_ms)
{
    static uint8_t input[MAX_INPUT_BYTES];
    int wait_ms = (int)timeout_ms;
    zmq_setsockopt(dealer, ZMQ_RCVTIMEO, &wait_ms, sizeof wait_ms);
    int size = zmq_recv(dealer, input, sizeof input, 0);
    if (size >= 0 && size <= MAX_INPUT_BYTES)
        return decode_messagepack(session, input, (size_t)size);
    if (size >= 0)
        session->error = "a message of the plant's is over MAX_INPUT_BYTES";
    else if (errno != EAGAIN && errno != EINTR)
        session->error = "the link broke";
    else if (wait_ms > 0 && zmq_recv(rejections, input, sizeof input, ZMQ_DONTWAIT) >= 0)
        session->error = "the plant does not allow this key";
    else
        return PACELOOP_NO_MESSAGE;
    return PACELOOP_FAILURE;
}

static bool send_message(PaceloopSession *session, PaceloopMessage type)
{
    const uint8_t *data;
    size_t size = encode_messagepack(session, type, &data);
    if (size > 0)
        zmq_send(dealer, data, size, ZMQ_DONTWAIT);
    return size > 0;
}

const char *open_link(int count, char **arguments, PaceloopSession **session)
{
    static const PaceloopLink link = {receive_message, send_message, false};
    static PaceloopSession connection;
    static const char public[] = " public-key = \"%40[^\"]", secret[] = " secret-key = \"%40[^\"]";
    const char *endpoint = count > 0 ? arguments[0] : getenv("PACELOOP_ENDPOINT");
    const int linger_ms = LINGER_MS;
    if (!endpoint || count == 2 || count > 3)
        return "usage: controller-zmq ENDPOINT [CONTROLLER.key_secret PLANT.key]";
    connection.controller = &policy;
    connection.link = &link;
    connection.get_time_us = get_time_us;
    *session = &connection;
    context = zmq_ctx_new();
    dealer = zmq_socket(context, ZMQ_DEALER);
    zmq_setsockopt(dealer, ZMQ_LINGER, &linger_ms, sizeof linger_ms);
    if (count == 3 && !(set_key(ZMQ_CURVE_PUBLICKEY, arguments[1], public) &&
                        set_key(ZMQ_CURVE_SECRETKEY, arguments[1], secret) &&
                        set_key(ZMQ_CURVE_SERVERKEY, arguments[2], public)))
        return "cannot read the keys: name this controller's .key_secret, then the plant's .key";
    /* Only a monitor distinguishes a rejected key from a plant that has not bound yet. */
    zmq_socket_monitor(dealer, MONITOR, ZMQ_EVENT_HANDSHAKE_FAILED_AUTH);
    rejections = zmq_socket(context, ZMQ_PAIR);
    zmq_connect(rejections, MONITOR);
    if (zmq_connect(dealer, endpoint) != 0)
        return "cannot connect: write the endpoint as ipc://PATH or tcp://HOST:PORT";
    return NULL;
}

void close_link(void)
{
    zmq_socket_monitor(dealer, NULL, 0);
    zmq_close(rejections);
    zmq_close(dealer);
    zmq_ctx_term(context);
}
