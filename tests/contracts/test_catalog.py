"""What `models/catalog.py` and `models/price_book.py` assume of genai-prices."""

from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
from genai_prices.types import StartDateConstraint

from langchain_governor.models import catalog
from langchain_governor.models.ids import PROVIDERS


def test_prices_change_only_on_whole_minutes():
    models = [model for provider in get_snapshot().providers for model in provider.models]
    dated = [
        p
        for m in models
        for p in [*(m.prices if isinstance(m.prices, list) else ()), *(m.price_variants or ())]
    ]
    daily = [p.constraint for p in dated if not isinstance(p.constraint, StartDateConstraint | None)]
    assert daily
    assert {time.second for constraint in daily for time in (constraint.start_time, constraint.end_time)} == {
        0
    }


def test_its_own_matching_takes_a_compatible_server_for_openai():
    assert find_provider_by_id(get_snapshot().providers, "openai-compatible").id == "openai"


def test_the_providers_that_we_rename_are_still_listed():
    assert set(catalog._CATALOG_IDS) <= PROVIDERS
    assert {*catalog._CATALOG_IDS.values(), "openai-decisions"} <= {p.id for p in get_snapshot().providers}
