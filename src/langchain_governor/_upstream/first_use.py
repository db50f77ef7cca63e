"""Makes a new chat model safe for several threads to call at once.

On its first call a model describes itself, by walking its fields, and then adds the description to them. A
second thread that is still walking fails. `tests/contracts/test_first_use.py` pins this.
"""

from functools import cached_property

from langchain_core.language_models import BaseChatModel

_CACHED = [name for name, member in vars(BaseChatModel).items() if isinstance(member, cached_property)]


def describe_once(model: BaseChatModel) -> None:
    """Have a model describe itself now, before it is shared."""
    for name in _CACHED:
        getattr(model, name)
