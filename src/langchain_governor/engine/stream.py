"""A call's stream: keeps its chunks, and says when it has written all that was held for it."""

import time

from langchain_core.outputs import ChatGenerationChunk

from langchain_governor._upstream.chunks import EventText, chunk_text
from langchain_governor._upstream.per_model import Params
from langchain_governor.engine.counting import count_text
from langchain_governor.engine.exits import stop
from langchain_governor.engine.labels import Place
from langchain_governor.models.target import Target
from langchain_governor.usage.hold import Hold
from langchain_governor.usage.ledger import Ledger

# A stream is cut off a little early, since its tokens are only estimated.
_CUT_MARGIN = 1.1


class Stream:
    """What one call has streamed.

    Args:
        target: Its model.
        place: Where it is made.
        allowance: The hold whose output cap it is cut off at, when the call's own cap is beyond that.
        ledger: That hold's ledger.

    Attributes:
        chunks: The chunks so far.
        began: When the first came, by the performance counter.
        cut_off: Whether it was cut off.
    """

    def __init__(self, target: Target, place: Place, allowance: Hold | None, ledger: Ledger | None) -> None:
        self.chunks: list[ChatGenerationChunk] = []
        self.began: float | None = None
        self.cut_off = False
        self._target, self._place, self._allowance = target, place, allowance
        self._ledger = ledger
        self._events = EventText()
        self._written, self._uncounted = 0, ""

    def on_chunk(self, chunk: ChatGenerationChunk) -> None:
        """Keep a chunk, and cut the stream off if the money has run out."""
        chunks = self.chunks
        if not chunks:
            self.began = time.perf_counter()
        elif chunks[-1] is chunk:  # From a second handler.
            return
        chunks.append(chunk)
        if self._allowance and (text := chunk_text(chunk)):
            self._watch(self._allowance, text)

    def on_event(self, event: Params) -> None:
        """Take an event of a v3 stream as a chunk, unless the model reports its chunks as well."""
        if chunk := self._events.chunk(event, self.chunks):
            self.on_chunk(chunk)

    def stop_if_cut_off(self) -> None:
        """Raise the budget stop that cut the stream off, if one did."""
        if self.cut_off and self._allowance and self._ledger:
            stop(self._allowance.stop(), self._ledger, self._place, self._allowance.output_cap)

    def _watch(self, allowance: Hold, text: str) -> None:
        """Count the output only when it could have run out: a character is at most four tokens."""
        self._uncounted += text
        left = allowance.output_cap / _CUT_MARGIN - self._written
        if len(self._uncounted) * (1 if self._uncounted.isascii() else 4) >= left:
            written, self._uncounted = max(1, count_text(self._target, self._uncounted)), ""
            self._written += written
            self.cut_off = self.cut_off or written >= left
            self.stop_if_cut_off()
