"""The runtimes of one version of a configuration. A reload replaces it whole."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from uuid import UUID

from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig

from langchain_governor._upstream.failures import watched
from langchain_governor._upstream.providers import build_model
from langchain_governor.callback import metered
from langchain_governor.config.overrides import Layered
from langchain_governor.config.plan import ModelPlan
from langchain_governor.engine.labels import current_labels
from langchain_governor.engine.routing import Links, Route
from langchain_governor.errors import UnknownKeyError, suggest
from langchain_governor.models.cooldown import Health
from langchain_governor.models.summary import Totals
from langchain_governor.registry.caller import caller_config, noting_caller
from langchain_governor.registry.credentials import Credentials
from langchain_governor.registry.identity import Identity, Labels, binding_for, both, tenant_of
from langchain_governor.registry.lazy import LazyModel
from langchain_governor.registry.llm import LLM
from langchain_governor.registry.recent import Recent
from langchain_governor.usage.recorder import UsageRecorder


class Generation:
    """Builds and finds the runtimes of one plan.

    Attributes:
        plan: The plan.
        recorder: Where calls are recorded.
        identities: Each key's UUID and totals. They carry over from the generation before.
        health: The recent failures of each model. They carry over too.
        runtimes: Each key's runtime, with no labels.
        names: The key for each role, profile id, UUID and key.
    """

    def __init__(
        self,
        plan: ModelPlan,
        recorder: UsageRecorder,
        credentials: Credentials,
        before: Generation | None = None,
    ) -> None:
        self.plan = plan
        self.recorder = recorder
        self._credentials = credentials
        known = before.identities if before else {}
        self.identities: dict[str, Identity] = {key: known.get(key) or Identity() for key in plan.profiles}
        self.health: Recent[Health] = before.health if before else Recent()
        self._labelled: Recent[RegistryLLM] = Recent()
        self._models: Recent[LazyModel] = Recent()
        self.runtimes = {key: RegistryLLM(self, key) for key in plan.profiles}
        self.names: dict[str | UUID, str] = {}
        for key, runtime in self.runtimes.items():
            self.names |= dict.fromkeys((runtime.id, runtime.uuid, str(runtime.uuid)), key)
        self.names |= {key: key for key in plan.profiles}

    def find(self, name: str | UUID, labels: Labels = ()) -> RegistryLLM:
        """Return the runtime for one of the names, or for a purpose."""
        if key := self.names.get(name):
            return self.runtime(key, labels)
        if isinstance(name, str) and name in self.plan.purposes:
            return self.for_purpose(name, labels)
        known = {
            *self.plan.purposes,
            *(n for n, key in self.names.items() if str(n) != str(self.runtimes[key].uuid)),
        }
        raise UnknownKeyError(f"The registry has no runtime {name!r}. {suggest(name, map(str, known))}")

    def key_for(self, purpose: str) -> str:
        """Return the key of a purpose's profile."""
        purposes = self.plan.purposes
        if purpose not in purposes:
            raise UnknownKeyError(f"{purpose!r} is not one of the purposes. {suggest(purpose, purposes)}")
        return purposes[purpose]

    def for_purpose(self, purpose: str, labels: Labels) -> RegistryLLM:
        """Return the runtime for a purpose, whose calls carry it as a label."""
        return self.runtime(self.key_for(purpose), (*labels, ("purpose", purpose)))

    def runtime(self, key: str, labels: Labels, from_call: Labels = (), standby: bool = False) -> RegistryLLM:
        """Return a key's runtime.

        Args:
            key: The profile's key.
            labels: The labels that it is resolved under.
            from_call: The layers that those leave open, as a call fills them in.
            standby: Whether another runtime degrades to it.
        """
        if not (labels or from_call or standby):
            return self.runtimes[key]
        variant = (key, labels, from_call, standby)
        return self._labelled.get(variant, lambda: RegistryLLM(self, *variant))

    def call_labels(self, config: RunnableConfig | None = None) -> Mapping[str, str]:
        """Return the labels of a call made now, if the plan reads any. An unlisted purpose is an error."""
        if not (self.plan.layers or self.plan.purposes):
            return {}
        labels = current_labels(self.recorder.ledger, config)
        if self.plan.purposes and "purpose" in labels:
            self.key_for(labels["purpose"])
        return labels

    def tenant(self, labels: Mapping[str, str]) -> Labels:
        """Return the labels that are layers."""
        return tuple((layer, labels[layer]) for layer in self.plan.layers if layer in labels)

    def model(self, key: str, layered: Layered, tenant: Labels, sdk_retries: bool) -> BaseChatModel:
        """Return the provider's model, which tenants share unless it has their key or their cache."""
        profile = layered.profile
        function = self._credentials.key_functions.get(key) if layered.keeps_base_key else None
        owner = tenant if function or profile.cache not in (None, False) or get_llm_cache() else ()

        def tenant_now() -> dict[str, str]:
            return dict(self.tenant({**current_labels(self.recorder.ledger, caller_config()), **dict(owner)}))

        build = partial(
            build_model,
            profile,
            api_key=(lambda: function(tenant_now())) if function else None,
            cache_scope=(lambda: repr(tenant_now())) if self.plan.layers else None,
            sdk_retries=sdk_retries,
            **self._credentials.clients_for(profile.provider),
        )
        shared = (key, profile, owner, bool(function), sdk_retries)
        return self._models.get(
            shared,
            lambda: LazyModel(
                lambda: noting_caller(build(), has_key_function=bool(function)), self.identities[key]
            ),
        ).get()

    def health_of(self, key: str, layered: Layered, tenant: Labels) -> Health:
        """Return a model's failures, by key: one tenant's rate limit is not another's outage."""
        profile = layered.profile
        owner = (key, tenant) if key in self._credentials.key_functions and layered.keeps_base_key else None
        options = repr(sorted(profile.model_kwargs.items()))  # Such as a tier, a deployment or a region.
        return self.health.get(
            (profile.model, profile.base_url, profile.api_key_env, profile.timeout, options, owner), Health
        )


class RegistryLLM(LLM):
    """A runtime from a registry: one key's profile under some labels, from one version of the configuration.

    Attributes:
        labels: The labels that it was resolved under, which its calls carry.
        version: The version of the configuration.
        binding: What its model tells the ledger.
    """

    def __init__(
        self,
        generation: Generation,
        key: str,
        labels: Labels = (),
        from_call: Labels = (),
        standby: bool = False,
    ) -> None:
        self.labels = dict(labels)
        self.version = generation.plan.version
        self._generation = generation
        self._tenant = tenant = generation.tenant(dict(from_call + labels))
        self._layered = layered = generation.plan.layered(key, dict(tenant))
        profile, identity = layered.profile, generation.identities[key]
        degrades = standby or bool(profile.fallbacks or profile.cheaper or profile.larger)

        def build() -> BaseChatModel:
            model = generation.model(key, layered, tenant, sdk_retries=not degrades)
            return watched(model) if degrades else model

        self.binding = binding = binding_for(profile, identity, labels, self.version)
        self._start(profile, generation.recorder, profile.id or key, identity, build, binding)
        self.key = key
        if labels:  # It has totals of its own, and adds to its key's too.
            self._totals = generation.runtime(key, labels)._totals if from_call or standby else Totals()
            binding.on_event = both(self._totals.add, binding.on_event)
        links = None
        if degrades:
            links = Links(
                profile=profile,
                neighbour=lambda other: generation.runtime(other, labels, from_call, standby=True)._route,
                cooldown=generation.plan.cooldown,
                health=generation.health_of(key, layered, tenant),
                ledger=generation.recorder.ledger,
            )
        self._route = replace(self._route, key=key, version=self.version, links=links)

    def route(self, config: RunnableConfig | None = None) -> Route:
        """Return the route for a call made now. Its labels fill in the layers that are still open."""
        return self.route_under(self._generation.call_labels(config))

    def route_for(self, own: BaseChatModel) -> Route:
        """Return the route for an agent's call. It has the agent's tenant, under this runtime's labels."""
        if not (tenant := tenant_of(own)):
            return self.route()
        return self._generation.runtime(self.key, tuple((dict(tenant) | self.labels).items())).route()

    def route_under(self, call_labels: Mapping[str, str]) -> Route:
        """Return the route for a call with these labels."""
        if not call_labels:
            return self._route
        generation = self._generation
        more = tuple(pair for pair in generation.tenant(call_labels) if pair[0] not in self.labels)
        if not more:
            return self._route
        return generation.runtime(self.key, self.binding.resolved_under, more)._route

    def unrouted(self) -> BaseChatModel:
        """Return the model for calls that no router sees. They cannot fall back, so the SDK retries them."""
        model = self.runnable  # Built now either way, so that both models read the same key.
        if self._route.links is None:
            return model
        retrying = self._generation.model(self.key, self._layered, self._tenant, sdk_retries=True)
        return metered(retrying, self.recorder, self.binding)

    def explain(self) -> dict[str, str]:
        """Return, for each field of the profile that is set, the layer that set it: `base`, or `org=acme`."""
        return dict(self._layered.sources)
