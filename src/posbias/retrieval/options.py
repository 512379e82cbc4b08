"""The options that make a task's prompts, which `retrieve` and `fix` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from posbias.corpus.files import check_encoding
from posbias.corpus.roles import check_columns
from posbias.corpus.sources import Data, describe
from posbias.errors import InputError
from posbias.retrieval.tasks import TASKS
from posbias.retrieval.tasks.base import Material, Task
from posbias.retrieval.tasks.chain import MOST_HOPS
from posbias.retrieval.templates import Wording, check_fields, fields_in, read_item_template, read_template
from posbias.runs.run import Run
from posbias.values import check_choice, check_count, check_length, check_numbers, listed

DEFAULT_POSITIONS = 5
_MOST_ITEMS, _MOST_TOKENS, _MOST_DISTANCES = 1_000_000, 10_000_000, 20


@dataclass(frozen=True)
class TaskOptions:
    task: str
    data: Data
    column: str | None
    columns: str | Mapping[str, str] | None
    encoding: str | None
    positions: int
    items: int | None
    length: int | str | Sequence[int | str] | None
    hops: int | None
    distances: str | Sequence[float] | None
    template: Wording | None
    item_template: Wording | None
    scorer: object
    seed: int

    @property
    def spec(self) -> Task:
        return TASKS[check_choice("--task", self.task, TASKS)]

    @property
    def inputs(self) -> list[Any]:
        """What may name a file or a folder."""
        return [self.data, self.template, self.item_template]

    def settings(self) -> dict[str, Any]:
        """Checked, and as a run records them."""
        spec = self.spec
        wanted = spec.length if self.length is None and self.items is None else self.length
        lengths = [check_length("--length", one, _MOST_TOKENS) for one in listed(wanted)]
        if lengths and self.items is not None:
            raise InputError("--items and --length both set the size of a prompt. Choose one.")
        if spec.picks and lengths:
            raise InputError(f"In --task {self.task}, each row sets the size of its prompt. Leave out --length.")
        positions = check_count("--positions", self.positions, least=2)
        return {
            "task": self.task,
            "data": None if self.data is None else describe(self.data),
            "columns": check_columns(self.columns, spec.roles) or None,
            **({} if spec.picks else {"positions": positions}),
            "items": None if self.items is None else check_count("--items", self.items, 2, _MOST_ITEMS),
            "lengths": lengths,
            **self._of_a_chain(),
            "seed": check_count("--seed", self.seed, least=0),
        }

    def _of_a_chain(self) -> dict[str, Any]:
        if not self.spec.distances:
            if self.hops is not None or self.distances is not None:
                raise InputError("--hops and --distances are for --task chain. Leave them out, or change the task.")
            return {}
        distances = sorted(set(check_numbers("--distances", self.distances, 0, 1))) or list(self.spec.distances)
        check_count("The number of --distances", len(distances), most=_MOST_DISTANCES)
        return {
            "hops": check_count("--hops", 2 if self.hops is None else self.hops, 2, MOST_HOPS),
            "distances": distances,
        }

    def begun(self, run: Run) -> tuple[Task, Material]:
        """The task in the user's wording, and what its trials are made from. `run` has the `settings`."""
        task, settings = self.spec, run.settings
        if self.template is not None:
            task = replace(task, template=read_template(self.template, run.warn))
        if self.item_template is not None:
            wording = read_item_template(self.item_template, run.warn, labelled=bool(task.picks))
            task = replace(task, item_template=wording, label="")
            if task.fields:
                check_fields(fields_in(wording), task.fields)
        run.require({"template": task.template, "item_template": task.item_template})
        material = Material(
            self.data,
            self.seed,
            run.warn,
            run.tell,
            self.column,
            check_encoding(self.encoding),
            columns=settings["columns"] or {},
            fields=fields_in(task.item_template),
            items=self.items,
            hops=settings.get("hops", 2),
            has_own_scorer=self.scorer is not None or "scorer" in run.earlier,
        )
        return replace(task, distances=tuple(settings.get("distances", ()))), material

    def check_slots(self, run: Run, count: int) -> None:
        """Record the number of slots, which for some tasks only the data shows."""
        if self.positions not in (DEFAULT_POSITIONS, count):
            raise InputError(f"In --task {self.task}, the slots are the {count} letters. Leave out --positions.")
        run.require({"positions": count})
