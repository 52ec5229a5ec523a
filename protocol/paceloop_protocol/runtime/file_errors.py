"""Translation of the exceptions of file parsers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from paceloop_protocol.errors import InputError, PaceloopError


@contextmanager
def translate_read_errors(path: Path | str, summary: str) -> Iterator[None]:
    """Turn any exception from reading `path` into an InputError that names the file.

    `summary` precedes a parser's message, as in "not a usable log". A PaceloopError propagates.
    """
    try:
        yield
    except PaceloopError:
        raise
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror or error}") from None
    except KeyError as error:
        raise InputError(f"{path}: {summary}: {error} is missing") from None
    except Exception as error:  # parsers raise many unrelated types on corrupt input
        raise InputError(f"{path}: {summary}: {error}") from None
