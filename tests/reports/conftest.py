import pytest

from langchain_governor import UsageRecorder
from tests.reports.sample import fill


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def store_url(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path}/usage.db" if request.param == "sqlite" else None


@pytest.fixture
def holding(store_url):
    """Gives a recorder on each kind of store, after adding some events to it."""
    with UsageRecorder(store_url) as recorder:

        def add(events):
            if store_url:
                fill(store_url, events)
            else:
                for event in events:
                    recorder._source().add(event)
            return recorder

        yield add
