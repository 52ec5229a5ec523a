"""Encoded MessagePack values that Python's decoder rejects or converts by default."""

import msgpack

PLACEHOLDER = "placeholder for an encoded value"
UNUSUAL_VALUES = {
    "ext": b"\xd4\x05\x00",
    "reserved_ext": b"\xd4\x80\x00",
    "short_timestamp": b"\xd4\xff\x00",
    "integer_key": b"\x81\x01\x02",
    "container_keys": b"\x82\x80\x01\x91\x80\xc0",
    "invalid_utf8": b"\xa2\xff\xfe",
    "invalid_utf8_key": b"\x81\xa1\xff\x00",
    "nested": b"\x91" * 25 + b"\x81\xc0\xc0",
}


def insert_value(payload, encoded_value):
    return payload.replace(msgpack.packb(PLACEHOLDER), encoded_value)
