"""A language model as strategist: it reads the project, and answers with a plan."""

import os
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel, Field
from pydantic_ai import Agent, ModelRetry, UsageLimits
from pydantic_ai.exceptions import AgentRunError, UnexpectedModelBehavior, UserError
from pydantic_ai.messages import ModelMessage, ModelResponse

from eventplan.actors.prices import price
from eventplan.domain.errors import ConfigurationError, PlanError, ValidationError
from eventplan.plan import planfile
from eventplan.plan.planfile import Plan, source_of

MAX_CORRECTIONS = 3
MAX_REQUESTS = 40
# A small model can repeat itself for ever.
MAX_REPLY_TOKENS = 16_000
_LISTED_FILES = 200
_READ_BYTES = 20_000

# The shape is spelled out for local models whose chat template shows them no tools.
_INSTRUCTIONS = """\
You plan one change to a code base. Split the goal into a few subplans. Each runs in its own copy of the
project, from its root, and their edits are merged. Subplans that edit the same lines must be ordered
with `needs`. Read the files that matter first. Then give the plan as your final result.
If you have no tools, answer with nothing but JSON of this shape:
{"decisions": ["what is true when done"], "subplans": [{"name": "a name", "run": "a shell command", "needs": []}], \
"checks": ["a shell command that must pass"]}"""


class Step(BaseModel):
    name: str = Field(description="A short, unique name.")
    run: str = Field("", description="A shell command that makes the edit.")
    agent: str = Field("", description="Instead of `run`: a coding agent. Only if the goal names one.")
    prompt: str = Field("", description="What the agent is to do.")
    needs: list[str] = Field([], description="Names of the subplans that must finish first.")


class Answer(BaseModel):
    """The plan."""

    decisions: list[str] = Field(description="What must be true when the work is done, one line each.")
    subplans: list[Step]
    checks: list[str] = Field([], description="Shell commands that must pass on the merged result.")


def _as_plan(goal: str, answer: Answer) -> Plan:
    subplans = {
        step.name: {key: value for key, value in step.model_dump(exclude={"name"}).items() if value}
        for step in answer.subplans
    }
    if len(subplans) < len(answer.subplans):
        raise ValidationError("two subplans have the same name")
    done = "".join(f"- {' '.join(line.split())}\n" for line in answer.decisions)
    data = {"name": goal, "definition_of_done": done, "checks": answer.checks, "subplans": subplans}
    return planfile.validate(data, "the plan")


def _spent(messages: list[ModelMessage], model: str) -> dict[str, float | None]:
    used = [one.usage for one in messages if isinstance(one, ModelResponse)]
    counts = {
        "input_tokens": sum(one.input_tokens for one in used),
        "output_tokens": sum(one.output_tokens for one in used),
        "cached_read_tokens": sum(one.cache_read_tokens for one in used),
        "cached_write_tokens": sum(one.cache_write_tokens for one in used),
    }
    if not (total := counts["input_tokens"] + counts["output_tokens"]):
        return {}
    return {"cost": price(counts | {"total_tokens": total}, model), "tokens": total}


def propose(goal: str, model: str, root: Path, files: list[str], validate: Callable[[Plan], object]) -> Plan:
    """Ask for a plan. `files` are all that the model may read, so ignored files stay out of its sight."""
    rejections: list[str] = []

    def list_files(prefix: str = "") -> str:
        """List the project's files whose path begins with the prefix."""
        found = [path for path in files if path.startswith(prefix)]
        more = [f"... and {len(found) - _LISTED_FILES} more"] if len(found) > _LISTED_FILES else []
        return os.fsencode("\n".join(found[:_LISTED_FILES] + more)).decode(errors="replace")

    def read_file(path: str) -> str:
        """Read the start of one of the project's files."""
        if os.path.normpath(path) not in files or (root / path).resolve() != root / os.path.normpath(path):
            return "There is no such file in the project."
        with (root / path).open("rb") as file:
            return file.read(_READ_BYTES).decode(errors="replace")

    def check(answer: Answer) -> Answer:
        try:
            validate(_as_plan(goal, answer))
        except ValidationError as error:
            rejections.append(str(error))
            raise ModelRetry(f"{error}. {error.hint or ''}") from None
        return answer

    try:
        agent = Agent(
            model,
            output_type=Answer,
            instructions=_INSTRUCTIONS,
            tools=[list_files, read_file],
            retries=MAX_CORRECTIONS,
            model_settings={"max_tokens": MAX_REPLY_TOKENS},
        )
        agent.output_validator(check)
        request = f"The project's files:\n{list_files()}\n\nThe goal: {goal}"
        result = agent.run_sync(request, usage_limits=UsageLimits(request_limit=MAX_REQUESTS))
    except (UserError, ImportError, ValueError) as error:
        hint = "write it as PROVIDER:NAME. For a local server, use openai-chat:NAME and set OPENAI_BASE_URL."
        raise ConfigurationError(f'cannot use the model "{model}": {error}', hint) from None
    except UnexpectedModelBehavior as error:
        why = rejections[-1] if rejections else f"its answers did not have a plan's shape ({error.message})"
        message = f"the model gave no valid plan in {MAX_CORRECTIONS + 1} tries: {why}"
        raise PlanError(message, "try a clearer goal or a stronger model. Nothing ran.") from None
    except AgentRunError as error:
        raise PlanError(f"the model failed: {error}", "check its address and key. Nothing ran.") from None
    plan = _as_plan(goal, result.output)
    proposal = {"goal": goal, "model": model, "answer": result.output.model_dump(), "rejections": rejections}
    source_of(plan).proposal = proposal | _spent(result.all_messages(), model.partition(":")[2])
    return plan
