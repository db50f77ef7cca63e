"""An agentic function as a LangChain tool."""

from typing import Any, Self

from langchain_core.tools import BaseTool, ToolException
from pydantic import PrivateAttr

from langchain_governor._io import ASYNC, BLOCKING, IO, drive
from langchain_governor.errors import ConfigurationError
from langchain_governor.functions.decorator import AgenticFunction, run_function
from langchain_governor.functions.runtime import Runtime


class FunctionTool(BaseTool):
    """Runs an agentic function in either mode. Wrong arguments go back to the model as an error result."""

    _function: AgenticFunction[..., Any] = PrivateAttr()
    _runtime: Runtime | None = PrivateAttr()

    @classmethod
    def of(cls, function: AgenticFunction[..., Any], runtime: Runtime | None) -> Self:
        """Build the tool for a function."""
        spec = function.spec
        tool = cls(
            name=spec["name"],
            description=spec["description"] or spec["name"],
            args_schema=spec["parameters"],
            handle_tool_error=True,
        )
        tool._function, tool._runtime = function, runtime
        return tool

    async def _execute(self, arguments: dict[str, Any], io: IO) -> Any:
        try:
            checked = self._function.definition.parameters.validate(arguments)
        except ConfigurationError as error:
            raise ToolException(str(error)) from error
        return await run_function(self._function, checked, self._runtime, io)

    def _run(self, /, **arguments: Any) -> Any:
        return drive(self._execute(arguments, BLOCKING))

    async def _arun(self, /, **arguments: Any) -> Any:
        return await self._execute(arguments, ASYNC)
