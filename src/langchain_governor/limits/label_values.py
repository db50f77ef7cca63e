"""A label's value as text: the one form in which buckets and events hold it."""

import math
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from typing import Any
from uuid import UUID

from langchain_governor.errors import ConfigurationError
from langchain_governor.models.ids import known_model

BUILT_IN = frozenset({"run", "thread", "agent", "node", "model"})
MAX_LABEL_LENGTH = 256
# The types of a label's value. NumPy's numbers, as in an id from a data frame, are `Real`.
SCALARS = (str, int, float, UUID, Enum, Decimal, Real)


def label_text(key: str, value: object) -> str:
    """Return a label's value as text, so that `17` and `"17"` are one user.

    Raises:
        ConfigurationError: The value is not text, a number, a UUID or an enum member, or it is too long.
    """
    if type(value) is str:
        text = value
    elif isinstance(value, Enum):
        return label_text(key, value.value)
    elif isinstance(value, bool):
        text = str(value).lower()
    elif isinstance(value, int) and value.bit_length() > 4 * MAX_LABEL_LENGTH:
        raise _too_long(key)  # Python refuses to print a huge integer.
    elif isinstance(value, Real | Decimal) and _is_whole(value):
        text = str(int(value))  # type: ignore[arg-type]
    elif isinstance(value, SCALARS):
        text = "".join(str(value))  # A plain `str`, whatever subclass came in.
    else:
        raise ConfigurationError(
            f"The label {key!r} is a {type(value).__name__}. Pass text, a number or a UUID, such as its id."
        )
    if len(text) > MAX_LABEL_LENGTH:
        raise _too_long(key)
    return text


def _is_whole(number: Any) -> bool:
    return isinstance(number, Integral) or (math.isfinite(number) and number == int(number))


def _too_long(key: str) -> ConfigurationError:
    return ConfigurationError(
        f"The label {key!r} is longer than {MAX_LABEL_LENGTH} characters. Pass an id or a hash instead."
    )


def bare_model(model: str) -> str:
    """Return a model id as the `model` label has it: without its provider, and spelt as it is sent."""
    target = known_model(model)
    return target.name if target else model
