"""The owner's token, extended with the condition on which a successor takes over.

A program copies its token from the environment to its hello, so any program can be given a warm-up
or a swap tick, without support for either.
"""

import re
from typing import NamedTuple, Self

_PATTERN = re.compile(r"(.*?)(?:/warmup=([0-9]{1,18}))?(?:/tick=([0-9]{1,18}))?", re.DOTALL)


class SuccessorToken(NamedTuple):
    """`secret` is the owner's token. `warmup_ticks` replaces that of the hello."""

    secret: str
    warmup_ticks: int | None = None
    swap_tick: int | None = None  # the successor is active from this tick, without a warm-up

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Invert `to_text`. A text without a valid suffix is all `secret`."""
        match = _PATTERN.fullmatch(text)
        assert match
        return cls(match[1], *(int(digits) if digits else None for digits in match.groups()[1:]))

    def to_text(self) -> str:
        """Return the `token` of a hello."""
        suffixes = {"warmup": self.warmup_ticks, "tick": self.swap_tick}
        return self.secret + "".join(f"/{k}={v}" for k, v in suffixes.items() if v is not None)
