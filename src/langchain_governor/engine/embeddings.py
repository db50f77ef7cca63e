"""Embeddings on the ledger."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from langchain_core.embeddings import Embeddings

from langchain_governor._io import ASYNC, BLOCKING, IO, as_async, drive
from langchain_governor._settings import reject_unknown
from langchain_governor._upstream.targets import embeddings_target
from langchain_governor.engine.counting import count_text
from langchain_governor.engine.demands import load_tables
from langchain_governor.engine.fees import Fee
from langchain_governor.engine.labels import here, ledger_of
from langchain_governor.errors import ConfigurationError
from langchain_governor.models.ids import parse_model
from langchain_governor.models.tokens import TokenUsage
from langchain_governor.usage.recorder import UsageRecorder

T = TypeVar("T")


class MeteredEmbeddings(Embeddings):
    """Records and limits an embeddings model, which fires no callback.

    LangChain drops the provider's token count, so each call is charged the local count, as an estimate.

    Args:
        embeddings: The model to wrap.
        recorder: The ledger and limits.
        model: The `provider:name` to price it as, when that can't be read from `embeddings`.
    """

    def __init__(
        self, embeddings: Embeddings, recorder: UsageRecorder, *, model: str | None = None, **unknown: object
    ) -> None:
        reject_unknown(MeteredEmbeddings.__init__, unknown)
        if not isinstance(embeddings, Embeddings):
            raise ConfigurationError(
                f"MeteredEmbeddings wraps a LangChain Embeddings, not {type(embeddings)}."
            )
        self.embeddings = embeddings
        self._ledger = ledger_of(recorder)
        self._target = parse_model(model) if model else embeddings_target(embeddings)

    async def _metered(self, texts: list[str], embed: Callable[[], Awaitable[T]], io: IO) -> T:
        target = self._target
        await load_tables(target, True, io)
        tokens = await io.call(lambda: sum(count_text(target, text) for text in texts))
        charge = self._ledger.prices.charge(target, None, TokenUsage(input_tokens=tokens), time.time())
        fee = Fee(self._ledger, here(), "embedding", target, charge.cost_usd)
        fee.demand.input_tokens = fee.demand.expected_input_tokens = tokens
        await fee.hold(io)
        try:
            vectors = await embed()
        except BaseException as error:
            await fee.settle(io, error, charge.source)
            raise
        await fee.settle(io, None, charge.source)
        return vectors

    def embed_documents(self, texts: list[str], **kwargs: Any) -> list[list[float]]:
        """Embed documents, as one event."""
        texts = list(texts)  # Counting would use an iterator up.
        embed = as_async(partial(self.embeddings.embed_documents, texts, **kwargs))
        return drive(self._metered(texts, embed, BLOCKING))

    def embed_query(self, text: str, **kwargs: Any) -> list[float]:
        """Embed a query."""
        return drive(
            self._metered([text], as_async(partial(self.embeddings.embed_query, text, **kwargs)), BLOCKING)
        )

    async def aembed_documents(self, texts: list[str], **kwargs: Any) -> list[list[float]]:
        """Embed documents, as one event."""
        texts = list(texts)
        return await self._metered(texts, partial(self.embeddings.aembed_documents, texts, **kwargs), ASYNC)

    async def aembed_query(self, text: str, **kwargs: Any) -> list[float]:
        """Embed a query."""
        return await self._metered([text], partial(self.embeddings.aembed_query, text, **kwargs), ASYNC)
