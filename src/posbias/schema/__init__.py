"""What a result of each kind holds: the types of its summary, and in each file's docstring the fields of its rows.

A summary is strict JSON, in which a number that is undefined or infinite is None. An estimate `x` has its 95% bounds
beside it as `x_interval`. A key can be absent if it depends on the options, or if an earlier release did not save it.
"""

from typing import TypeAlias

from posbias.schema.adjoint import AdjointSummary
from posbias.schema.birth import BirthSummary
from posbias.schema.check import CheckSummary
from posbias.schema.compare import CompareSummary
from posbias.schema.fix import FixSummary
from posbias.schema.intervene import InterveneSummary
from posbias.schema.monitor import MonitorSummary
from posbias.schema.predict import PredictSummary
from posbias.schema.profile import ProfileSummary
from posbias.schema.retrieve import RetrieveSummary
from posbias.schema.study import StudySummary
from posbias.schema.train import TrainSummary

Summary: TypeAlias = (
    RetrieveSummary
    | FixSummary
    | CompareSummary
    | ProfileSummary
    | InterveneSummary
    | AdjointSummary
    | StudySummary
    | CheckSummary
    | PredictSummary
    | BirthSummary
    | TrainSummary
    | MonitorSummary
)
