"""A label's value as text: the one form in which buckets and events hold it."""

from enum import Enum
from uuid import UUID

from langchain_governor.errors import ConfigurationError
from langchain_governor.models.ids import known_model

BUILT_IN = frozenset({"run", "thread", "agent", "node", "model"})
MAX_LABEL_LENGTH = 256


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
    elif isinstance(value, float) and value.is_integer():
        text = str(int(value))
    elif isinstance(value, str | int | float | UUID):
        text = "".join(str(value))  # A plain `str`, whatever subclass came in.
    else:
        raise ConfigurationError(
            f"The label {key!r} is a {type(value).__name__}. Pass text, a number or a UUID, such as its id."
        )
    if len(text) > MAX_LABEL_LENGTH:
        raise _too_long(key)
    return text


def _too_long(key: str) -> ConfigurationError:
    return ConfigurationError(
        f"The label {key!r} is longer than {MAX_LABEL_LENGTH} characters. Pass an id or a hash instead."
    )


def bare_model(model: str) -> str:
    """Return a model id as the `model` label has it: without its provider, and spelt as it is sent."""
    target = known_model(model)
    return target.name if target else model
