"""What belongs to one process, and is shared rather than copied."""

from typing import NoReturn, Self

from langchain_governor.errors import ConfigurationError


class Resident:
    """Base of the ledger and of what spends from one. It cannot leave its process."""

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self  # A copy of a model or a config must go on spending from the same budgets.

    def __reduce__(self) -> NoReturn:
        raise ConfigurationError(
            "A UsageRecorder cannot be pickled, nor can a runtime, registry or middleware that holds one: "
            "its holds and connections belong to this process. Build it in each process, on one store so "
            "that they share their limits, such as UsageRecorder('sqlite:///usage.db', limits=...)."
        )
