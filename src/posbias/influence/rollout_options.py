"""From the options of a rollout to one that the model has, with each choice recorded."""

from dataclasses import dataclass

from posbias.influence.kernels import KERNELS, kernel_for
from posbias.influence.rollout import Rollout
from posbias.models.families.alibi import alibi_slopes
from posbias.models.families.config import Config
from posbias.models.subject import Subject
from posbias.runs.run import Run
from posbias.theory.mixing import MIXING_RULES
from posbias.values import check_choice, check_count_or


@dataclass(frozen=True)
class RolloutOptions:
    kernel: str
    rule: str
    rows: int | str
    drops_sink: bool
    ablations: bool = False

    @property
    def settings(self) -> dict[str, object]:
        return {"mixing_rule": self.rule, "drop_sink": self.drops_sink}

    def chosen(self, run: Run, subject: Subject, config: Config, length: int) -> Rollout:
        """For prompts of at most `length` tokens. Raises `Untappable` if the model has no such rollout."""
        slopes = alibi_slopes(config)
        name = kernel_for(self.kernel, subject, slopes)
        run.require(kernel=name)
        kind, rows = KERNELS[name], self.rows
        if kind.is_exact:
            rows = "all"
        elif rows == "auto":
            # Some ablations need every row. Only where each row costs a backward pass are they left out instead.
            is_whole = length <= kind.exact_length or (self.ablations and not kind.repeats_blocks)
            rows = run.choose("rollout_rows", lambda: "all" if is_whole else kind.default_rows)
        run.require(rollout_rows=rows)
        if not subject.layers:
            run.note(kernel_reason=subject.why_no_layers)
        if kind.repeats_blocks and any(mixer.reads_embedding for mixer in subject.mixers()):
            run.warn(
                "This model's layers also read each token's embedding directly. The rollout follows the residual "
                "stream alone, so it leaves that path out."
            )
        return Rollout(name, self.rule, slopes, rows if isinstance(rows, int) else None, self.drops_sink)


def rollout_options(
    kernel: str, rule: str, rows: int | str, drop_sink: bool, ablations: bool = False
) -> RolloutOptions:
    return RolloutOptions(
        check_choice("--kernel", kernel, ("auto", *KERNELS)),
        check_choice("--mixing-rule", rule, MIXING_RULES),
        check_count_or("--rollout-rows", rows, "auto", "all"),
        bool(drop_sink),
        bool(ablations),
    )
