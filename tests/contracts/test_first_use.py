"""What `_upstream/first_use.py` relies on in how a chat model describes itself."""

from unittest import mock

from langchain_governor import LLM


def walks_its_fields(mode, model):
    with mock.patch.object(type(model), "__iter__", autospec=True, side_effect=type(model).__iter__) as walk:
        mode.invoke(model, "Hi")
    return walk.called


def test_a_runtimes_model_does_not_walk_its_fields_on_its_first_call(provider, mode):
    assert walks_its_fields(mode, provider.model()), "A new model is safe as it is, so `first_use.py` can go"
    runnable = LLM.from_model(provider.model()).runnable
    assert not walks_its_fields(mode, runnable), "Its description is no longer a `cached_property`"
