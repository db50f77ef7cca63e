"""Keeps a recorder in step with a configuration file."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from langchain_governor.config.file import ConfigFile
from langchain_governor.config.load import load_config, naming
from langchain_governor.errors import ConfigurationError
from langchain_governor.limits.budget import Budget
from langchain_governor.limits.limit import Limit, compile_limits
from langchain_governor.limits.rate import RateLimit
from langchain_governor.models.ids import parse_model, with_other_readings
from langchain_governor.models.price import Price
from langchain_governor.registry.credentials import Credentials
from langchain_governor.usage.recorder import UsageRecorder


class FileSource:
    """A configuration file, with the labels and limits that code adds to it."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        labels: Mapping[str, Callable[..., object]] | None,
        limits: Sequence[Budget | RateLimit],
        credentials: Credentials,
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ConfigurationError(f"from_file takes a path, not {type(path).__name__}.")
        if not isinstance(labels, Mapping | None):
            raise ConfigurationError("labels must be a dict of functions. List plain labels in the file.")
        if isinstance(limits, Limit | str | Mapping) or not isinstance(limits, Iterable):
            raise ConfigurationError("from_file: limits= takes a list, such as [Budget(usd=5)].")
        self._path = Path(path).absolute()  # The process may change its folder before a reload.
        self._labels = labels or {}
        self._limits = tuple(limits)
        self._credentials = credentials
        self._store: tuple[str | None, str | None] = (None, None)
        self._prices: dict[str, Price] = {}
        self._models: set[str] = set()

    def read(self) -> ConfigFile:
        """Read and check the file."""
        config = load_config(self._path)
        with naming(self._path):
            if self._models and not config.profiles:
                raise ConfigurationError(
                    "profiles: is missing. Was the file read while it was being written?"
                )
            self._credentials.check_keys(config.profiles)
            config.check_limits(compile_limits((*config.limits, *self._limits)))
        return config

    def open_recorder(self, config: ConfigFile) -> UsageRecorder:
        """Return the recorder that the file describes."""
        self._store = config.store, config.store_env
        with naming(self._path), self._settings(config) as settings:
            return UsageRecorder(config.store_url(), **settings)

    def reconfigure(self, recorder: UsageRecorder, config: ConfigFile) -> None:
        """Give the recorder the file's limits, prices and labels, all or none."""
        with naming(self._path), self._settings(config) as settings:
            if (config.store, config.store_env) != self._store:
                raise ConfigurationError(
                    "store: a reload cannot change it, as spend would be left behind. Restart."
                )
            recorder.ledger.configure(**settings)

    @contextmanager
    def _settings(self, config: ConfigFile) -> Iterator[dict[str, Any]]:
        """Yield the recorder's keywords, and remember them if the block accepts them."""
        models = {profile.model for _, profile in config.every_profile()}
        listed = with_other_readings(config.prices)
        prices = {str(parse_model(model)): price for model, price in listed.items()}
        # A model that left the file keeps its price, for the calls and runtimes that still use it.
        retired = self._models - models
        prices = {model: price for model, price in self._prices.items() if model in retired} | prices
        yield {
            "limits": (*config.limits, *self._limits),
            "prices": prices,
            "labels": {**dict.fromkeys((*config.labels, *config.layers)), **self._labels},
        }
        self._prices, self._models = prices, models | (retired & prices.keys())
