import pytest

from langchain_governor._io import BLOCKING, drive
from langchain_governor.context.vocabulary import CL100K, O200K, SWITCH
from langchain_governor.engine import counting
from tests.support.smollm import smollm  # noqa: F401


@pytest.fixture(scope="session")
def vocabularies(shared):
    """Both vocabularies, however long a loaded machine takes over them."""
    import tiktoken

    encodings = {name: tiktoken.get_encoding(name) for name in ("o200k_base", "cl100k_base")}
    for vocabulary in (O200K, CL100K):
        drive(vocabulary.load(BLOCKING))
        assert vocabulary._finished.wait(60)
    return encodings


@pytest.fixture
def tokenizer_off(monkeypatch):
    """As in a process that began with the switch off."""
    monkeypatch.setenv(SWITCH, "off")
    for vocabulary in (O200K, CL100K):
        monkeypatch.setattr(vocabulary, "encoding", None)


@pytest.fixture(autouse=True)
def nothing_billed_yet(monkeypatch):
    """Tests reuse prompts, and script different counts for them."""
    monkeypatch.setattr(counting, "_billed", type(counting._billed)(1000))
