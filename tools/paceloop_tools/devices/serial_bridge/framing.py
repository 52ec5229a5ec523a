"""Message framing on a byte stream: 0x00, COBS(message, CRC-32), 0x00."""

import zlib

from cobs import cobs

from paceloop_protocol.codec import MAX_TO_PLANT_BYTES

_DELIMITER = b"\0"
_CRC_BYTES = 4
_MAX_FRAME_BYTES = 2 * MAX_TO_PLANT_BYTES


def encode_frame(message: bytes) -> bytes:
    """Return the frame of `message`. Its leading delimiter isolates it from earlier corruption."""
    encoded: bytes = cobs.encode(message + _compute_crc(message))
    return _DELIMITER + encoded + _DELIMITER


class FrameDecoder:
    """Incremental decoder of frames, with bounded memory."""

    def __init__(self) -> None:
        self._partial_frame = b""

    def feed_bytes(self, data: bytes) -> list[bytes | None]:
        """Return the message of each frame that `data` completes, or None for a corrupt frame."""
        *frames, remainder = (self._partial_frame + data).split(_DELIMITER)
        self._partial_frame = remainder[:_MAX_FRAME_BYTES]  # a truncated frame fails its CRC
        return [_decode_frame(encoded) for encoded in frames if encoded]

    def discard_partial_frame(self) -> bool:
        """Drop the incomplete frame, and return whether there was one."""
        had_partial_frame, self._partial_frame = bool(self._partial_frame), b""
        return had_partial_frame


def _decode_frame(encoded: bytes) -> bytes | None:
    try:
        body: bytes = cobs.decode(encoded)
    except cobs.DecodeError:
        return None
    message = body[:-_CRC_BYTES]
    return message if message and body[-_CRC_BYTES:] == _compute_crc(message) else None


def _compute_crc(message: bytes) -> bytes:
    return zlib.crc32(message).to_bytes(_CRC_BYTES, "little")
