/* The plant's own encoding, for a controller that connects to it directly. No I/O. */
#ifndef MESSAGEPACK_H
#define MESSAGEPACK_H

#include "paceloop.h"

/* Decodes a message into `session`, as PaceloopLink.receive does. */
PaceloopMessage decode_messagepack(PaceloopSession *session, const uint8_t *data, size_t size);

/* Returns the message's size, or 0 if it does not fit. `*data` holds until the next call. */
size_t encode_messagepack(const PaceloopSession *session, PaceloopMessage type,
                          const uint8_t **data);

#endif
