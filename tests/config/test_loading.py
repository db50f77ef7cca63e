"""Settings that are read from stored data fail as their constructors do."""

import json
import traceback

import pytest
from pydantic import BaseModel, ValidationError

import langchain_governor as g

CLASSES = [
    *(g.AgentProfile, g.SubagentProfile, g.ChatModelProfile, g.ModelSuite),
    *(g.Budget, g.RateLimit, g.Price, g.ContextBudget, g.ToolPolicy),
]


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize(
    ("method", "data", "problem"),
    [
        ("model_validate", {"api_key": "SECRET"}, "unknown keyword 'api_key'"),
        ("model_validate_strings", {"api_key": "SECRET"}, "unknown keyword 'api_key'"),
        ("model_validate_json", '{"api_key": "SECRET"}', "unknown keyword 'api_key'"),
        ("model_validate_json", '{"api_key": "SECRET"', "Invalid JSON"),
        ("model_validate_json", None, "JSON input"),
        ("model_validate", "SECRET", "dictionary"),
    ],
)
def test_bad_data_gets_our_error_which_quotes_no_value(cls, method, data, problem):
    with pytest.raises(g.ConfigurationError, match=f"{cls.__name__}: .*{problem}") as caught:
        getattr(cls, method)(data)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("cls", "data", "meant"),
    [
        (g.AgentProfile, {"subagents": [{"name": "a", "lm": "b"}]}, "llm"),
        (g.AgentProfile, {"subagents": [{"name": "a", "context": {"warn_pecent": 5}}]}, "warn_percent"),
        (g.ModelSuite, {"profiles": {"a": {"model": "gpt-5", "max_token": 5}}}, "max_tokens"),
    ],
)
def test_a_nested_key_is_matched_with_its_own_classes_fields(cls, data, meant):
    with pytest.raises(g.ConfigurationError, match=f"Did you mean '{meant}'"):
        cls.model_validate_json(json.dumps(data))


def test_inside_the_users_own_model_the_error_stays_pydantics():
    class Request(BaseModel):
        budget: g.Budget

    with pytest.raises(ValidationError, match=r"budget\.uds"):
        Request.model_validate({"budget": {"uds": 1}})
