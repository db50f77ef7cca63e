"""Has the model pick one option: a value, or a function to run."""

from typing import Any

from langchain_governor._settings import reject_unknown
from langchain_governor.errors import ConfigurationError
from langchain_governor.functions.errors import DecisionError
from langchain_governor.functions.runtime import Choices, Content, Runtime, find_runtime

__all__ = ["DecisionError", "amake", "make"]


def _required(options: Choices | None) -> Choices:
    if options is None:
        raise ConfigurationError(
            "A decision needs options: a list of values or functions, or a dict of them."
        )
    return options


def make(prompt: Content, options: Choices, runtime: Runtime | None = None, **unknown: object) -> Any:
    """Return the value that the model picks, or the result of the function that it picks.

    Args:
        prompt: The question. The model also sees the call tree, as in `Runtime.exec`.
        options: Values and functions, or a dict from the name that the model sees to either. The model gives
            a function its arguments.
        runtime: By default, that of the running agentic function.
        unknown: Rejected.

    Raises:
        DecisionError: The model picked no option, and again when asked once more.
    """
    reject_unknown(make, unknown)
    return find_runtime(runtime).exec(prompt, choices=_required(options))


async def amake(prompt: Content, options: Choices, runtime: Runtime | None = None, **unknown: object) -> Any:
    """The async form of `make`."""
    reject_unknown(amake, unknown)
    return await find_runtime(runtime).aexec(prompt, choices=_required(options))
