"""Runs one test body through LangChain's sync API or its async one."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor


class Sync:
    is_async = False

    def call(self, owner, method, *args, **kwargs):
        """Call `owner.method`, or in async mode `owner.amethod`."""
        return getattr(owner, method)(*args, **kwargs)

    def invoke(self, runnable, input, config=None, **kwargs):
        return self.call(runnable, "invoke", input, config, **kwargs)

    def batch(self, runnable, inputs, config=None, **kwargs):
        return self.call(runnable, "batch", inputs, config, **kwargs)

    def stream(self, runnable, input, config=None, **kwargs):
        return list(runnable.stream(input, config, **kwargs))

    def together(self, runnable, calls, **kwargs):
        """Invoke every (input, config) at once. Return each result, or the exception in its place."""
        calls = list(calls)
        with ThreadPoolExecutor(len(calls)) as pool:
            futures = [pool.submit(runnable.invoke, *call, **kwargs) for call in calls]
        return [future.exception() or future.result() for future in futures]


class Async(Sync):
    is_async = True

    def __init__(self, runner):
        self.run = runner.run

    def call(self, owner, method, *args, **kwargs):
        async def call():
            return await getattr(owner, f"a{method}")(*args, **kwargs)

        return self._in_context(call())

    def stream(self, runnable, input, config=None, **kwargs):
        async def collect():
            return [chunk async for chunk in runnable.astream(input, config, **kwargs)]

        return self._in_context(collect())

    def together(self, runnable, calls, **kwargs):
        async def gather():
            runs = [runnable.ainvoke(*call, **kwargs) for call in calls]
            return await asyncio.gather(*runs, return_exceptions=True)

        return self._in_context(gather())

    def _in_context(self, coroutine):
        """Run with the test's context variables, which a `Runner` would otherwise read only once."""
        return self.run(coroutine, context=contextvars.copy_context())
