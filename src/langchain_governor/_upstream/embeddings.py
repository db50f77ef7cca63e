"""Which model an embeddings class calls, and in what requests."""

from collections.abc import Sequence

from langchain_governor._upstream.per_model import Params
from langchain_governor.models.ids import canonical_provider
from langchain_governor.models.target import Target

_OPENAI_REQUEST_TOKENS = 300_000


def _provider_of(embeddings: object) -> str:
    classes = (cls.__module__.partition(".")[0] for cls in type(embeddings).__mro__)
    package = next(
        (name for name in classes if name.startswith("langchain_") and name != "langchain_core"), ""
    )
    return canonical_provider(
        package.replace("langchain_aws", "bedrock").removeprefix("langchain_") or "unknown"
    )


def embeddings_target(embeddings: object, keywords: Params) -> Target:
    """Name an embeddings model by its package, such as `langchain_openai`, and its `model` field."""
    fields = (getattr(embeddings, field, None) for field in ("model", "model_name", "model_id"))
    name = keywords.get("model") or next(filter(None, fields), None)
    if name == "text-embedding-ada-002" and "Azure" in type(embeddings).__name__:  # The class's default.
        deployment = str(getattr(embeddings, "deployment", None))
        name = next(filter(deployment.startswith, ("text-embedding-3-small", "text-embedding-3-large")), name)
    name = name.removeprefix("models/") if isinstance(name, str) else type(embeddings).__name__
    return Target(_provider_of(embeddings), name)


def requests_of(embeddings: object, keywords: Params, sizes: Sequence[int]) -> list[slice]:
    """Split texts with these token counts as OpenAI's package does. For other packages it is not known."""
    most = keywords.get("chunk_size") or getattr(embeddings, "chunk_size", None)
    starts, tokens = [0], 0
    if _provider_of(embeddings) == "openai" and isinstance(most, int) and most > 0:
        for index, size in enumerate(sizes):
            tokens += size
            if index > starts[-1] and (index - starts[-1] == most or tokens > _OPENAI_REQUEST_TOKENS):
                starts.append(index)
                tokens = size
    return list(map(slice, starts, [*starts[1:], None], strict=True))
