"""A parameter with a name that LangChain uses gets the model's value, or is refused at once."""

from enum import Enum
from typing import Annotated

import pytest
from kit import call, results
from langchain_core.callbacks import Callbacks
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, tool
from langgraph.prebuilt import ToolNode, ToolRuntime
from pydantic import BaseModel

from glassloop import ScriptedModel, UsageError, create_agent

FORMS = {
    "function": lambda job: [job],
    "@tool": lambda job: [tool(job)],
    "ToolNode": lambda job: ToolNode([job]),
}


class Runtime(Enum):
    NODE = "node"


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


def job_with(parameters, returns="None", prefix=""):
    scope = {kind.__name__: kind for kind in (Annotated, Runtime, ToolRuntime)}
    scope |= {"Callbacks": Callbacks, "Config": RunnableConfig}
    exec(f"{prefix}def job({parameters}):\n 'Run a job.'\n return {returns}", scope)
    return scope["job"]


def result_of(run, tools, **args):
    agent = create_agent(ScriptedModel([call("job", **args), "Done."]), tools)
    return results(run(agent, "Go."))[0].text


@pytest.mark.parametrize("prefix", ["", "async "])
@pytest.mark.parametrize("parameter", ["config: str", "config: str | None = None", "config"])
def test_config_arrives(run, form, parameter, prefix):
    assert result_of(run, form(job_with(parameter, "config", prefix)), config="prod") == "prod"


class Settings(BaseModel):
    config: str


@pytest.mark.parametrize("schema", [Settings, Settings.model_json_schema()])
def test_config_arrives_by_a_schema_of_its_own(run, schema):
    job = StructuredTool(name="job", args_schema=schema, func=lambda **given: given["config"])
    assert result_of(run, [job], config="prod") == "prod"


@pytest.mark.parametrize(
    "parameters",
    [
        "args: list[str]",
        "args",
        "kwargs: dict",
        "runtime: str",
        "runtime: Runtime",
        "runtime: Annotated[str | None, 'Which one.'] = None",
        "callbacks: list[str]",
        "run_manager: str",
        "config: str, settings: Config",
    ],
)
def test_a_value_that_would_be_lost_is_refused(form, parameters):
    name = parameters.partition(":")[0]
    with pytest.raises(UsageError, match=f"'{name}' of job .* LangChain reserves.* Rename it"):
        create_agent(ScriptedModel([]), form(job_with(parameters)))


def test_so_is_that_of_a_subclass():
    class Job(BaseTool):
        def _run(self, runtime: str):
            return runtime

    with pytest.raises(UsageError, match="'runtime' of job"):
        create_agent(ScriptedModel([]), [Job(name="job", description="Run a job.")])


@pytest.mark.parametrize(
    ("parameters", "returns"),
    [
        ("config: Config", "'configurable' in config"),
        ("config: Config | None = None", "True"),
        ("callbacks: Callbacks = None", "callbacks is not None"),
        ("runtime: ToolRuntime", "isinstance(runtime, ToolRuntime)"),
        ("runtime", "isinstance(runtime, ToolRuntime)"),
        ("runtime: ToolRuntime, config: str = 'a'", "config == 'a' and bool(runtime.state)"),
        ("*args: str, **kwargs: str", "True"),
    ],
)
def test_what_langchain_fills_in_still_works(run, form, parameters, returns):
    assert result_of(run, form(job_with(f"n: int, {parameters}", returns)), n=1) == "true"
