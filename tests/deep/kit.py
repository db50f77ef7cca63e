"""A registry on the loopback provider, and a way to script several agents at once."""

import re
from collections import Counter

from langchain_governor import ChatModelProfile, LLMRegistry, UsageRecorder
from tests.support.provider import MODELS, TARIFF, Reply


def registry_of(*limits, store=None, labels=(), **settings):
    """Return a registry whose `default` is OpenAI's model and whose `research` is Anthropic's."""
    settings.setdefault("max_tokens", 200)
    profiles = {
        "default": ChatModelProfile(model=MODELS["openai"], **settings),
        "research": ChatModelProfile(model=MODELS["anthropic"], **settings),
    }
    recorder = UsageRecorder(store, limits=limits, labels=labels, prices=TARIFF)
    return LLMRegistry.from_profiles(profiles, recorder=recorder)


def playing(registry, role, key="default", **options):
    """Return a binding whose prompt tells the provider which agent is asking."""
    return registry.augment(key, prompt=f"Role: {role}.", **options)


def role_of(request):
    """Return who sent a request. The general-purpose subagent has no prompt of ours."""
    if "<messages>" in request.messages[-1][1]:  # Its prompt may come alone, or after the agent's own.
        return "summariser"
    named = re.search(r"Role: ([\w-]+)\.", request.system)
    return named[1] if named else "general-purpose"


def by_role(**scripts):
    """Return a `respond` in which each role makes its listed tool calls, turn by turn, and then ends."""

    def respond(request):
        turns = scripts.get(role_of(request).replace("-", "_"), ())
        return Reply(tool_calls=turns[request.turn]) if request.turn < len(turns) else Reply("Done.")

    return respond


def requests_by_role(provider):
    return Counter(map(role_of, provider.requests))


def sent(recorder):
    """Return the events of the calls that reached the provider."""
    return [event for event in recorder.events() if event.status != "refused"]
