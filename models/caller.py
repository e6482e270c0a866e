"""The one seam between the graph and a model: a request goes in, a clean reply comes out."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any, get_args

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.messages.ai import UsageMetadata, add_usage
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from glassloop.base.errors import GlassloopError, UsageError, check_choice
from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.base.metadata_keys import STOP_REASON
from glassloop.base.upstream.models import is_ollama
from glassloop.models.binding import bind, has_structured_output
from glassloop.models.blocks import for_profile
from glassloop.models.identity_cache import IdentityCache
from glassloop.models.line import Habits, Line, as_reply
from glassloop.models.replies import BadOutput, marked
from glassloop.models.request import Model, Request, ToolCalling
from glassloop.models.retries import is_passing, logger, with_retries
from glassloop.models.toolbox import Toolbox
from glassloop.models.wrappers import chat_models, swap_models

if TYPE_CHECKING:
    from glassloop.models.ollama.backend import OllamaBackend

__all__ = ["Model", "ModelCaller", "Request", "ToolCalling"]

MAX_CORRECTIONS = 2
NO_TOOLS = Toolbox(())


class ModelCaller:
    """Calls models on behalf of one agent, for any number of threads at once."""

    def __init__(
        self,
        *,
        tool_calling: ToolCalling = "auto",
        recover_calls: bool = True,
        repeatable: Collection[str] = (),
    ) -> None:
        check_choice("tool_calling", tool_calling, get_args(ToolCalling))
        self._tool_calling = tool_calling
        self._recover_calls = recover_calls
        self._repeatable = frozenset(repeatable)
        self._toolboxes: IdentityCache[Toolbox] = IdentityCache()
        self._bindings: IdentityCache[tuple[Model, dict[str, Any]]] = IdentityCache()
        self._habits: IdentityCache[Habits] = IdentityCache()

    async def reply(self, request: Request, io: Io, config: RunnableConfig) -> AIMessage:
        """One clean reply, whose usage is that of every call that it took."""
        if self._tool_calling == "json":
            _check_for_ollama(request.model, config)
        usage: list[UsageMetadata] = []
        converse = partial(self._converse, request, usage)
        model = swap_models(request.model, lambda each: _StandIn(partial(converse, each)), config)
        attempt = partial(io.invoke, model, request.messages, config)
        reply = as_reply(await (with_retries(attempt, io) if request.patient else attempt()))
        if usage and [reply.usage_metadata] != usage:
            return reply.model_copy(
                update={"usage_metadata": reduce(add_usage, usage[1:], usage[0])}
            )
        return reply

    async def has_native_output(self, request: Request, io: Io) -> bool:
        """Whether the model can be held to a JSON schema through the `response_format` setting."""
        with_tools = bool(request.tools) and not request.wrap_up
        for model in chat_models(request.model, ensure_config()):
            if not is_ollama(model):
                native = has_structured_output(model, with_tools)
            else:
                native = not with_tools or await self._ollama.is_in_json_mode(model, io)
            if not native:
                return False
        return True

    async def _converse(
        self,
        request: Request,
        usage: list[UsageMetadata],
        model: Model,
        messages: Sequence[BaseMessage],
        options: Mapping[str, Any],
        io: Io,
        config: RunnableConfig,
    ) -> AIMessage:
        """Ask one chat model, and again with a correction while its reply is of no use."""
        offered = request.tools or options.get("tools") or ()
        if request.wrap_up and not offered:
            tools = Toolbox.called_in(messages)  # To tell a call in the text from an answer.
        else:
            tools = self._toolboxes.get(offered, lambda: Toolbox(offered))
        recoverable = tools if self._recover_calls else NO_TOOLS
        habits = self._habits.get([model], Habits)
        line = Line(request, io, config, tools, recoverable, habits, usage)
        ask = self._ollama.ask if is_ollama(model) else self._ask
        note, empty = request.nudge, None
        for _ in range(1 + MAX_CORRECTIONS):
            try:
                return await ask(line, model, messages, options, note)
            except BadOutput as error:
                if request.wrap_up:
                    return AIMessage("")
                problem, empty = str(error), error.empty
                note = "\n\n".join(filter(None, [request.nudge, error.correction]))
            except Exception as error:
                # Some providers refuse the correction itself. The turn then keeps the reply it had.
                if empty is None or isinstance(error, GlassloopError) or is_passing(error):
                    raise
                logger.warning("Asking again after an empty reply failed.", exc_info=True)
                return marked(empty, STOP_REASON, "bad_output")
        return AIMessage(
            f"The model gave no usable reply, even when asked again: the last was {problem}.",
            response_metadata={STOP_REASON: "bad_output"},
        )

    async def _ask(
        self,
        line: Line,
        model: Any,
        messages: Sequence[BaseMessage],
        options: Mapping[str, Any],
        note: str | None,
    ) -> AIMessage:
        request = line.request
        bound, arguments = self._bindings.get(
            [model, request.wrap_up, *request.tools],
            lambda: bind(model, request, options),
            equal=(dict(request.settings), options),
        )
        messages = for_profile(messages, getattr(model, "profile", None))
        return await line.ask(
            bound, [*messages, HumanMessage(note)] if note else messages, arguments
        )

    @cached_property
    def _ollama(self) -> "OllamaBackend":
        from glassloop.models.ollama.backend import OllamaBackend

        return OllamaBackend(self._tool_calling, self._repeatable)


class _StandIn(Runnable[Any, AIMessage]):
    """Takes a chat model's place inside the user's wrappers. It adds no run to a trace."""

    def __init__(self, converse: Callable[..., Awaitable[AIMessage]]) -> None:
        self._converse = converse

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return run_now(self._run(input, kwargs, SYNC, config))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        return await self._run(input, kwargs, ASYNC, config)

    async def _run(
        self, input: Any, options: Mapping[str, Any], io: Io, config: RunnableConfig | None
    ) -> AIMessage:
        return await self._converse(_as_messages(input), options, io, config or ensure_config())


def _as_messages(input: Any) -> Sequence[BaseMessage]:
    """The thread as it is, or what an earlier step of a sequence has made of it."""
    if isinstance(input, PromptValue):
        return input.to_messages()
    if isinstance(input, str):
        return [HumanMessage(input)]
    if input and isinstance(input[0], BaseMessage) and isinstance(input[-1], BaseMessage):
        messages: Sequence[BaseMessage] = input
        return messages
    return convert_to_messages(input)


def _check_for_ollama(model: Model, config: RunnableConfig) -> None:
    if not any(map(is_ollama, chat_models(model, config))):
        raise UsageError(
            'tool_calling="json" needs an Ollama model, since it relies on constrained decoding. '
            'Use tool_calling="auto" with this model.'
        )
