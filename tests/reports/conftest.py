import pytest

from langchain_governor import UsageRecorder
from tests.reports.sample import fill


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
