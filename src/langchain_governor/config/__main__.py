"""Prints the configuration file's JSON Schema."""

import json

from langchain_governor.config.file import json_schema

if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
