"""How the reports of `retrieve` and `fix` say why a run stopped, and what it took."""

from posbias.render.parts import money
from posbias.schema import Fields
from posbias.stats.sampling import SIGNIFICANCE

_REASONS = {
    "clear": "since the verdict was clear",
    "rows": "since the data has no more. A run on more rows would have narrower intervals",
    "budget": "since its budget was spent. The same command with a higher --token-budget or --max-cost goes on",
    "limit": "which is the most that it takes by itself. The same command with more --trials goes on",
    "saved": "which were saved and only scored again. The same command once more goes on",
    "unscored": "since too many of its requests failed or had no readable reply",
}


def sentences(summary: Fields, subject: str) -> list[str]:
    said = []
    if reason := _REASONS.get(summary.get("stopped", "")):
        said.append(f"{subject} stopped at {summary['trials']:,} questions, {reason}.")
    if usage := summary.get("usage"):
        cost = f", which cost {money(usage['cost'])} at --price" if "cost" in usage else ""
        said.append(
            f"In all, {usage['requests']:,} requests took {usage['prompt_tokens']:,} prompt tokens and "
            f"{usage['reply_tokens']:,} new ones{cost}."
        )
    return said


def level_of(summary: Fields) -> float:
    return float(summary.get("level", SIGNIFICANCE))


def method(summary: Fields) -> str:
    if (level := level_of(summary)) == SIGNIFICANCE:
        return ""
    return (
        f" The run could look at its trials several times. So that the intervals hold 95% over all looks, those of "
        f"this look are at {1 - level:.1%}, and a p-value counts only below {level:.2g}."
    )
