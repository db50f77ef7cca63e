from langchain.chat_models import base

from langchain_governor._upstream.package_names import package_of
from langchain_governor.models.ids import canonical_provider


def test_each_provider_lives_in_the_package_that_check_looks_for():
    theirs = {
        canonical_provider(name): module.partition(".")[0]
        for name, (module, *_) in base._BUILTIN_PROVIDERS.items()
    }
    assert {name: package_of(name) for name in theirs} == theirs, "init_chat_model moved a provider's package"
