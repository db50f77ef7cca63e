"""Reads a configuration file. It opens no store and reads no key."""

import hashlib
import json
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from langchain_governor.config.file import ConfigFile
from langchain_governor.errors import ConfigurationError

MAX_BYTES = 4 * 1024 * 1024
_SQLITE = "sqlite:///"


def load_config(path: str | os.PathLike[str]) -> ConfigFile:
    """Read and validate a TOML configuration file.

    A relative SQLite path becomes absolute, from the file's folder. A file with no `version` gets a digest
    of its settings as its version.

    Raises:
        ConfigurationError: The file is missing, too large or invalid. The message names the file and the key.
    """
    if not isinstance(path, str | os.PathLike):
        raise ConfigurationError(f"The configuration's path is of type {type(path).__name__}. Give a path.")
    file = Path(path)
    try:
        data = _parse(file)
        if not data:
            raise ConfigurationError(
                f"{file}: it is empty. Add a table such as [profiles.default], with a model."
            )
        if "version" not in data:
            settings = json.dumps(data, sort_keys=True, default=str)
            data["version"] = hashlib.sha256(settings.encode()).hexdigest()[:12]
    except RecursionError:
        raise ConfigurationError(f"{file}: its arrays or tables are nested too deeply.") from None
    config = ConfigFile.read(data, file)
    if config.store and config.store.startswith(_SQLITE):
        name = config.store.removeprefix(_SQLITE)
        if name in ("", ":memory:"):
            raise ConfigurationError(f"{file}: store: names no file. To keep usage in memory, leave it out.")
        database = file.absolute().parent / os.path.expanduser(name)
        return config.model_copy(update={"store": f"{_SQLITE}{database}"})
    return config


@contextmanager
def naming(file: Path) -> Iterator[None]:
    """Put the file's name before a `ConfigurationError` that the block raises."""
    try:
        yield
    except ConfigurationError as error:
        raise ConfigurationError(f"{file}: {error}") from None


def _parse(file: Path) -> dict[str, Any]:
    text = ""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) <= MAX_BYTES:
            text = content.decode("utf-8-sig")
            return tomllib.loads(text)
        problem = f"larger than the limit of {MAX_BYTES // 1024**2} MiB."
    except OSError as error:
        problem = f"cannot be read: {error.strerror}."
    except UnicodeDecodeError:
        problem = "not UTF-8 text, which TOML must be. Save it as UTF-8."
    except ValueError as error:
        problem = f"not valid TOML: {error}.{_culprit(text, str(error))}"
    # Raised out here, because the errors above hold the file's whole text.
    raise ConfigurationError(f"{file}: {problem}")


def _culprit(text: str, message: str) -> str:
    """Name the character at an error's place, if it is one that pasting brings and the eye misses."""
    place = re.search(r"line (\d+), column (\d+)", message)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if found in (":", "/") and "table declaration" in message:
        return ' Put the name in quotes, as in [prices."openai:my-model"].'
    if found == "`":
        return " Remove the Markdown fence."
    return "" if found.isascii() else f" Retype the {unicodedata.name(found, 'character').lower()} there."
