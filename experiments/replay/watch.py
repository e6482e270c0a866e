"""Watching a replay from LangChain's callbacks, and keeping it from any model or tool."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphInterrupt

from glassloop.base.stand_in import STAND_IN
from glassloop.experiments.replay.places import Place
from glassloop.experiments.replay.player import Player

_WATCH: ContextVar["Watch | None"] = ContextVar("glassloop_replay", default=None)
register_configure_hook(_WATCH, inheritable=True)  # so it sees a call that is given no config


class Watch(BaseCallbackHandler):
    run_inline = raise_error = True

    def __init__(self, player: Player) -> None:
        self.player = player
        self.paused: dict[str, Place] = {}
        """The task behind each pause, by the pause's id."""
        self._runs: dict[UUID, Place] = {}

    def start(self) -> None:
        """For the rest of this context, which must be the replay's own."""
        _WATCH.set(self)
        STAND_IN.set(self.player)

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, metadata: Any = None, **__: Any
    ) -> None:
        if metadata and "langgraph_checkpoint_ns" in metadata:
            self._runs[run_id] = self.player.places.enter(metadata, inputs)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if isinstance(error, GraphInterrupt) and run_id in self._runs:
            for pause in error.args[0]:  # the innermost task hears of it first
                self.paused.setdefault(pause.id, self._runs[run_id])

    def on_llm_start(self, serialized: Any, *_: Any, metadata: Any = None, **__: Any) -> None:
        if not self.player.live.model:
            self._bar(f"the model {(serialized or {}).get('name', '')}".strip(), metadata)

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        self.on_llm_start(*args, **kwargs)

    def on_retriever_start(self, *_: Any, metadata: Any = None, **__: Any) -> None:
        self._bar("a retriever", metadata)

    def on_tool_start(self, serialized: Any, *_: Any, metadata: Any = None, **more: Any) -> None:
        if more.get("tool_call_id") not in self.player.may_run:
            self._bar(f"the tool {serialized['name']}", metadata)

    def _bar(self, what: str, metadata: Mapping[str, Any] | None) -> None:
        namespace = (metadata or {}).get("langgraph_checkpoint_ns", "")
        place = self.player.places.find(namespace)
        if not (place and place.is_live):
            self.player.bar(namespace, what)
