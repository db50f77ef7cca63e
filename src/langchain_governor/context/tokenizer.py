"""Counts a text's tokens for one family of models, and remembers the counts."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from langchain_governor.context.cache import RecentCache
from langchain_governor.context.estimate import estimate_tokens, non_ascii_tokens
from langchain_governor.errors import ConfigurationError

if TYPE_CHECKING:
    from tiktoken import Encoding

# tiktoken slows down, and then panics, on a long run with no break.
_PIECE = 4096
# Longer text is counted on an even sample of this many characters.
_SAMPLE = 512 * 1024
_SAMPLE_PIECE = 2048


def _matches(pattern: str) -> Callable[[str], float]:
    find = re.compile(pattern).findall
    return lambda text: len(find(text))


# Where other tokenizers spend more tokens than OpenAI's does.
TRAITS: dict[str, Callable[[str], float]] = {
    "joined": _matches(r"(?<=\w)[!-&(-/:-@\[-`{-~][A-Za-z]"),  # OpenAI's has one token for `_id` or `.get`.
    "symbol": _matches(r"[!-/:-@\[-`{-~]{2}"),  # And for runs of symbols.
    "line": _matches(r"(?<=[!-/:-@\[-`{-~])\n|\n(?=[ \t])"),  # And a symbol with its line break.
    "digit": _matches(r"[0-9](?=[0-9])"),  # And digits in threes.
    "long_word": _matches(r"[A-Za-z]{7}"),  # A smaller vocabulary splits long words,
    "non_ascii": non_ascii_tokens,  # and other scripts,
    "extra_byte": lambda text: len(text.encode(errors="replace")) - len(text),  # perhaps into bytes.
}

_counts: RecentCache[float] = RecentCache(65_536)
_serials = itertools.count()


def _pieces(text: str) -> Iterator[str]:
    """Split before a space where there is one, since a token begins there anyway."""
    start = 0
    while len(text) - start > _PIECE:
        space = text.rfind(" ", start + _PIECE // 2, start + _PIECE)
        end = space if space > 0 else start + _PIECE
        yield text[start:end]
        start = end
    yield text[start:]


class Tokenizer:
    """Counts with a vocabulary or the estimate, and adds the family's weight for each of `TRAITS`."""

    def __init__(
        self,
        encoding: Encoding | None,
        weights: tuple[tuple[str, float], ...],
        counter: Callable[[str], int] | None = None,
    ) -> None:
        self._encoding = encoding
        self._scale = 1 + dict(weights).get("token", 0.0)
        self._traits = [(TRAITS[name], weight) for name, weight in weights if name != "token"]
        self._counter = counter
        self._serial = next(_serials)

    def count(self, text: str) -> float:
        """Return the text's tokens. Only a hash of the text is kept."""
        if not text:
            return 0.0
        key = hash((self._serial, text))
        tokens = _counts.get(key)
        if tokens is None:
            tokens = self._count_new(text)
            _counts.put(key, tokens)
        return tokens

    def _count_new(self, text: str) -> float:
        if self._counter is not None:
            return _ask(self._counter, text)
        if len(text) <= _SAMPLE:
            return sum(map(self._count_piece, _pieces(text)))
        pieces = _SAMPLE // _SAMPLE_PIECE
        starts = (index * (len(text) - _SAMPLE_PIECE) // (pieces - 1) for index in range(pieces))
        return sum(self._count_piece(text[at : at + _SAMPLE_PIECE]) for at in starts) * len(text) / _SAMPLE

    def _count_piece(self, text: str) -> float:
        base = len(self._encoding.encode_ordinary(text)) if self._encoding else estimate_tokens(text)
        tokens = base * self._scale
        for trait, weight in self._traits:
            tokens += weight * trait(text)
        return tokens


def _ask(counter: Callable[[str], int], text: str) -> float:
    tokens: object = counter(text)
    if not isinstance(tokens, int | float) or not 0 <= tokens < float("inf"):
        raise ConfigurationError(
            f"counter returned a {type(tokens).__name__} that is not a number of tokens. It takes one text "
            "and returns an int, such as `lambda text: len(tokenizer.encode(text))`."
        )
    return tokens
