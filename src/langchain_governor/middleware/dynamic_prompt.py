"""The middleware that applies a `PromptPolicy`."""

from langchain_core.messages import SystemMessage

from langchain_governor._io import IO
from langchain_governor._settings import reject_unknown
from langchain_governor._upstream.hooks import CallModel, HookResponse, ModelHook, Request
from langchain_governor._upstream.requests import changed
from langchain_governor._upstream.system_message import append_content
from langchain_governor.engine.prompt_policy import PromptPolicy, PromptSource


class DynamicPromptMiddleware(ModelHook):
    """Adds a `PromptPolicy`'s text to the system message, keeping what is there.

    Args:
        policy: A `PromptPolicy`, or the bare text, function or template.
        name: Tells two instances in one agent apart.
    """

    returns_reply_as_is = True

    def __init__(self, policy: PromptSource, *, name: str | None = None, **unknown: object) -> None:
        reject_unknown(DynamicPromptMiddleware.__init__, unknown)
        super().__init__(name)
        self.policy = PromptPolicy.of(policy)
        self._latest: tuple[SystemMessage | None, str, SystemMessage] | None = None

    async def around_model(self, request: Request, call: CallModel, io: IO) -> HookResponse:
        """Add the policy's text to this request."""
        addition = await self.policy.content(request, io)
        if not addition:
            return await call(request)
        base, latest = request.system_message, self._latest
        # Most steps repeat the last one's prompt, and a message takes longer to build than to compare.
        if latest is not None and latest[0] is base and latest[1] == addition:
            message = latest[2]
        else:
            message = append_content(base, addition)
            if isinstance(addition, str):
                self._latest = (base, addition, message)
        return await call(changed(request, "system_message", message))
