"""The map of a model's heads, as a further measurement of a run's prompts."""

from collections.abc import Sequence
from dataclasses import replace

from posbias.errors import InputError
from posbias.influence.heads.measurement import HeadSlopes, head_counts, prompts_that_fit
from posbias.influence.measuring import Measuring
from posbias.models.blocks import Untappable
from posbias.schema import Row


class HeadMap:
    """Make it before anything is measured, since it refuses a model without a map, naming the `flag` that asked."""

    def __init__(self, ready: Measuring, length: int, flag: str) -> None:
        try:
            self.counts = head_counts(ready.subject)
        except Untappable as reason:
            raise InputError(f"This model's heads cannot be mapped, because {reason}. Leave out {flag}.") from reason
        fitting = prompts_that_fit(ready.subject, sum(self.counts), length)
        # A second derivative also keeps several times the other activations.
        size = ready.run.choose("heads_batch_size", lambda: min(fitting, -(-ready.batch_size // 4)))
        self._ready = replace(ready, batch_size=size)
        if ready.subject.dtype.itemsize < 4:
            ready.run.warn("Second derivatives in 16 bits are rough. Prefer --dtype float32 for the map of heads.")

    def measure(self, prompts: Sequence[Row]) -> Sequence[Row]:
        return self._ready.measure(prompts, HeadSlopes(self._ready.subject), gives="head_slopes", label="Mapping heads")
