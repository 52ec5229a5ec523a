"""Generation of CURVE key pairs."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypedDict

from zmq.auth.certs import create_certificates

from paceloop_protocol.errors import InputError
from paceloop_protocol.transport.curve_keys import load_public_key
from paceloop_tools.infrastructure.outputs import stage_output_file


class KeyFiles(TypedDict):
    """The paths of one key pair, and its public key in Z85."""

    public: str
    secret: str
    public_key: str


def generate_keys(names: Sequence[str] | None, out: Path, force: bool) -> dict[str, KeyFiles]:
    """Write NAME.key and NAME.key_secret to the directory `out`, for all of `names` or for none.

    `names` defaults to plant and controller. Raises InputError for an invalid or duplicate name,
    or if a file exists and `force` is false.
    """
    names = names or ["plant", "controller"]
    for index, name in enumerate(names):
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise InputError(f"{name!r}: name a key with up to 64 letters, digits, '.', '-' or '_'")
        if name.lower() in map(str.lower, names[:index]):
            raise InputError(f"{name} is named twice")
    key_files = {}
    with ExitStack() as stack:
        for name in names:
            public, secret = out / f"{name}.key", out / f"{name}.key_secret"
            staged_public = stack.enter_context(stage_output_file(public, force))
            staged_secret = stack.enter_context(stage_output_file(secret, force))
            # Only this user can read the staging directory, so the secret is never exposed.
            Path(create_certificates(staged_secret.parent, name)[0]).replace(staged_public)
            staged_secret.chmod(0o600)
            key = load_public_key(staged_public).decode()
            key_files[name] = KeyFiles(public=str(public), secret=str(secret), public_key=key)
    return key_files
