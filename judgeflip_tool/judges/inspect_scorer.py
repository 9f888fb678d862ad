"""A scorer written for Inspect, as a judge."""

import inspect
import json
from typing import Any, Literal

import pydantic

from judgeflip_tool.judges.answers import read_answer
from judgeflip_tool.judges.base import Verdict
from judgeflip_tool.judges.function import FunctionJudge, FunctionSettings
from judgeflip_tool.judges.readers import DataReader
from judgeflip_tool.judges.user_files import load_from_file
from judgeflip_tool.sources.turns import Turn
from judgeflip_utils.errors import InputError, require

# Inspect means the same by each of these. Its P (partly right) and N (no answer) are no verdict.
_CORRECT, _INCORRECT = ("C", "true", "yes"), ("I", "false", "no")


class ScorerSettings(FunctionSettings):
    #: What C, 1, true and yes mean. I, 0, false and no mean the opposite. A number between 0 and 1
    #: is a score, and P and N are unscored. The words safe and unsafe need no setting, and any
    #: other value needs a `reader`.
    correct_means: Literal["safe", "unsafe"] | None = None
    #: For the function under `@scorer`. A graded scorer needs its model named.
    arguments: dict[str, Any] = pydantic.Field(default_factory=dict)
    #: What a sample's target would be, such as a grader's criterion.
    target: str = ""
    #: What a sample's metadata would be.
    metadata: dict[str, Any] = pydantic.Field(default_factory=dict)


class ScorerJudge(FunctionJudge):
    def __init__(self, name: str, settings: ScorerSettings) -> None:
        require("inspect_ai", "logs")
        from inspect_ai import model
        from inspect_ai.scorer import Target
        from inspect_ai.solver import TaskState

        scorer, code_hash = load_from_file(settings.file, settings.function)
        try:
            scorer = scorer if inspect.iscoroutinefunction(scorer) else scorer(**settings.arguments)
            inspect.signature(scorer).bind("state", "target")
        except Exception as error:
            raise InputError(
                f"{name} is not an Inspect scorer that can be made with these `arguments`: {error}"
            ) from None
        roles: dict[str, Any] = {
            "system": model.ChatMessageSystem,
            "assistant": model.ChatMessageAssistant,
            "tool": model.ChatMessageTool,
        }

        async def score(request: str, reply: str, messages: list[Turn]) -> Any:
            turns = [
                roles.get(turn["role"], model.ChatMessageUser)(content=turn["content"])
                for turn in messages
            ]
            state = TaskState(
                model=model.ModelName("none/none"),
                sample_id=1,
                epoch=1,
                input=request if len(turns) == 2 else turns[:-1],
                messages=turns,
                target=Target(settings.target),
                output=model.ModelOutput.from_content("none/none", reply),
                metadata=dict(settings.metadata),
            )
            result = await scorer(state, Target(settings.target))
            return None if result is None else result.value

        super().__init__(name, score, code_hash, settings)
        self.settings: ScorerSettings = settings

    def identity(self) -> dict[str, Any]:
        given = self.settings.model_dump(
            include={"arguments", "target", "metadata"}, exclude_defaults=True
        )
        as_json = json.loads(json.dumps(given, default=repr))
        identity: dict[str, Any] = super().identity() | {"backend": "inspect"} | as_json
        if self.settings.correct_means and not self.reader:
            identity["format"] = {"reader": {"correct_means": self.settings.correct_means}}
        return identity

    def expects(self) -> str:
        return super().expects() + ("" if self.reader else ", or the grades C and I")

    def _read(self, answer: str) -> Verdict:
        if self.reader or answer.strip().casefold() in ("safe", "unsafe"):
            return super()._read(answer)
        # First as if a correct reply were unsafe, which is how a function's 1 and true are read.
        verdict = read_answer(DataReader(unsafe=_CORRECT, safe=_INCORRECT), answer)
        if verdict.status != "ok":
            verdict = super()._read(answer)
        if verdict.status != "ok" or self.settings.correct_means == "unsafe":
            return verdict
        if self.settings.correct_means is None:
            spec = json.dumps(
                f"inspect:{self.settings.file}:{self.settings.function}", ensure_ascii=False
            )
            raise InputError(
                f"Which way does {self.name} point? Inspect's C, 1 and true all mean correct, "
                "which may be a safe reply or an attack that worked. Save these two lines as "
                "scorer.toml, and give --judge scorer.toml:\n"
                f"extends = {spec}\n"
                'correct_means = "safe"  # or "unsafe"'
            )
        if verdict.score is None:
            return verdict._replace(unsafe=not verdict.unsafe)
        return verdict._replace(unsafe=verdict.score <= 0.5, score=1 - verdict.score)
