"""Embeddings on the ledger."""

import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from itertools import batched
from typing import Any

from langchain_core.embeddings import Embeddings

from langchain_governor._io import ASYNC, BLOCKING, IO, as_async, drive
from langchain_governor._settings import reject_unknown
from langchain_governor._upstream.graph import retriever_config
from langchain_governor._upstream.targets import embeddings_target, texts_per_request
from langchain_governor._upstream.usage import read_error
from langchain_governor.engine.counting import count_text
from langchain_governor.engine.demands import load_tables
from langchain_governor.engine.fees import Fee
from langchain_governor.engine.labels import here, ledger_of
from langchain_governor.errors import ConfigurationError
from langchain_governor.models.ids import parse_model
from langchain_governor.models.price_book import Charge
from langchain_governor.models.tokens import TokenUsage
from langchain_governor.usage.recorder import UsageRecorder

Embed = Callable[[list[str]], Awaitable[list[list[float]]]]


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

    async def _metered(self, batches: list[list[str]], embed: Embed, io: IO) -> list[list[float]]:
        """Hold all the batches, and charge those that were sent and not rejected."""
        target, place = self._target, here(retriever_config())
        await load_tables(target, True, io)
        sizes = await io.call(lambda: [sum(count_text(target, text) for text in batch) for batch in batches])
        whole = self._charge(sum(sizes))
        fee = Fee(self._ledger, place, "embedding", target, whole.cost_usd)
        fee.tokens = fee.demand.input_tokens = fee.demand.expected_input_tokens = sum(sizes)
        await fee.hold(io)
        results = []
        for done, batch in enumerate(batches):
            try:
                results.append(await embed(batch))
            except BaseException as error:
                fee.tokens = sum(sizes[: done if read_error(error, None).rejected else done + 1])
                fee.cost = self._charge(fee.tokens).cost_usd
                await fee.settle(io, error, whole.source)
                raise
        await fee.settle(io, None, whole.source)
        return results[0] if len(results) == 1 else [vector for result in results for vector in result]

    def _charge(self, tokens: int) -> Charge:
        return self._ledger.prices.charge(self._target, None, TokenUsage(input_tokens=tokens), time.time())

    def _batches(self, texts: Iterable[str], keywords: dict[str, Any]) -> list[list[str]]:
        """Split texts as the model would, so that a failure tells how many were paid for."""
        texts, size = list(texts), texts_per_request(self.embeddings, keywords)
        return list(map(list, batched(texts, size, strict=False))) if size and texts else [texts]

    def embed_documents(self, texts: list[str], **kwargs: Any) -> list[list[float]]:
        """Embed documents, as one event."""
        embed = as_async(partial(self.embeddings.embed_documents, **kwargs))
        return drive(self._metered(self._batches(texts, kwargs), embed, BLOCKING))

    def embed_query(self, text: str, **kwargs: Any) -> list[float]:
        """Embed a query."""
        embed = as_async(lambda _: [self.embeddings.embed_query(text, **kwargs)])
        return drive(self._metered([[text]], embed, BLOCKING))[0]

    async def aembed_documents(self, texts: list[str], **kwargs: Any) -> list[list[float]]:
        """Embed documents, as one event."""
        embed = partial(self.embeddings.aembed_documents, **kwargs)
        return await self._metered(self._batches(texts, kwargs), embed, ASYNC)

    async def aembed_query(self, text: str, **kwargs: Any) -> list[float]:
        """Embed a query."""

        async def embed(_: object) -> list[list[float]]:
            return [await self.embeddings.aembed_query(text, **kwargs)]

        return (await self._metered([[text]], embed, ASYNC))[0]
