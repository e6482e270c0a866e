"""Finding a graph's least `recursion_limit` by running it."""

from glassloop.base.errors import UsageError
from glassloop.experiments.scenarios import Scenario
from glassloop.experiments.scripted import ScriptedRow, play
from glassloop.experiments.settings import Setting, check_number
from glassloop.experiments.subjects import Build, name_of

AMPLE_PER_ROUND = 100


def needed_recursion_limit(build: Build, *, rounds: int) -> int:
    """The least `recursion_limit` under which a graph runs that many tool rounds and answers.

    `build(model, tools)` is called several times, with a scripted model and one tool. It returns
    any LangGraph graph, compiled or not, that takes `{"messages": [...]}`. A run that ends
    cleanly but early, with a notice or a wrap-up, has not finished.

    Raises:
        UsageError: No limit is enough, because something else ends the run. It says what.
    """
    check_number("rounds", rounds, least=0)

    def run(limit: int) -> ScriptedRow:
        return play(Scenario("done", "", rounds), name_of(build), build, Setting(limit))

    ample = AMPLE_PER_ROUND * (rounds + 10)
    free = run(ample)
    if obstacle := _obstacle(free, rounds):
        raise UsageError(f"No recursion_limit is enough for {rounds} rounds: {obstacle}")

    def is_enough(limit: int) -> bool:
        row = run(limit)
        return row.outcome == free.outcome and not _obstacle(row, rounds)

    # The answer lies just above the supersteps that the free run took, so the search starts there.
    return next(filter(is_enough, range(max(free.supersteps, 1), ample)), ample)


def _obstacle(row: ScriptedRow, rounds: int) -> str | None:
    """What kept a run from finishing its rounds, and the fix."""
    after = f"after {row.tool_calls} of them"
    if row.stop_reason == "max_steps":
        return (
            f"max_steps ends the turn {after}. The rounds and the answer take {rounds + 1} steps, "
            f"so build the agent with limits=Limits(max_steps={rounds + 1}) or more."
        )
    if row.stop_reason not in (None, "done"):
        return f"the turn ends {after}, with stop_reason {row.stop_reason!r}."
    if row.outcome == "crashed":
        return f"the run fails {after}, with {row.error}"
    if row.outcome == "paused":
        return (
            f'the run pauses {after}, at an interrupt or at a limit under on_limit="ask". '
            "Leave the interrupt out, or raise that limit."
        )
    if row.outcome == "runaway":
        return f"the graph keeps calling the model {after}, and never ends."
    if not row.model_calls or (rounds and not row.tool_calls):
        return "the graph runs no tool. It must bind the given tools to the given model."
    if row.tool_calls < rounds or not row.got_answer:
        return f"the graph ends {after}, unfinished. Raise its own limit on steps or calls."
    return None
