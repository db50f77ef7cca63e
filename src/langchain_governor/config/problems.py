"""Words what is wrong with a configuration, by key and never by value, which may be a secret."""

import re
from collections.abc import Mapping

from pydantic import BaseModel, ValidationError

from langchain_governor.errors import suggest

_SHOWN = 5
_SECRET_KEYS = ("api_key", "key", "token", "password", "secret")
_TOML_WORDS = {
    "missing": "is missing",
    "tuple_type": "must be a list, in square brackets",
    "dict_type": "must be a table",
    "model_type": "must be a table",
    "string_type": "must be text, in quotes",
    "string_too_short": "must not be empty",
    "int_type": "must be a whole number, with no quotes",
    "float_type": "must be a number, with no quotes",
}


def word(error: ValidationError, owners: Mapping[str, type[BaseModel]], prefix: str = "") -> str:
    """Word each problem with its key's path, and the nearest valid spelling.

    Args:
        error: What pydantic found.
        owners: The class behind each top-level key, and behind `""` the top level itself.
        prefix: The path of what was validated.
    """
    lines = []
    for problem in error.errors():
        place = problem["loc"]
        path = prefix + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
        text = _TOML_WORDS.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            owner = owners[str(place[0]) if len(place) > 1 else ""]
            text = f"unknown key. {suggest(place[-1], owner.model_fields)}"
            if place[-1] in _SECRET_KEYS:
                text = "a configuration holds no secrets. Name the key's environment variable in api_key_env."
            elif (
                len(place) == 3 and place[0] in ("profiles", "prices") and isinstance(problem["input"], dict)
            ):
                text += (
                    f' If it is part of the name, write that in quotes: [{place[0]}."{place[1]}.{place[2]}"].'
                )
            elif len(place) > 1 and place[-1] in owners[""].model_fields:
                text += " If it is the top-level key, move it above the first [table]."
        elif problem["type"] == "tuple_type" and len(place) == 1 and place[0] in owners:
            text = f"must be a list of tables. In a file, head each with [[{place[0]}]]."
        elif problem["type"] == "model_type" and len(place) == 2 and place[0] == "profiles":
            text = "must be a table with a model in it. In code, write ChatModelProfile(model=...)."
        elif problem["type"] == "literal_error":
            choices = re.findall("'([^']*)'", text)
            text = f"not a valid choice. {suggest(problem['input'], choices)}"
        lines.append(f"{path.lstrip('.')}: {text}" if path else text)
    more = f"; and {len(lines) - _SHOWN} more" if len(lines) > _SHOWN else ""
    return "; ".join(lines[:_SHOWN]) + more
