"""The measurement of *Lost in the Middle at Birth*: `‖∂(sum of the last logits)/∂e_j‖₂`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from posbias.influence.gradient import position_norms
from posbias.models.calling import rotary_modules
from posbias.models.subject import Subject
from posbias.models.tap.attention import Attention
from posbias.runs.storage.rows import Measured, rows_from
from posbias.schema import Row


@dataclass
class BirthGradient:
    """Gives the value `name`, and with `pathways` also `name/value` and `name/score`."""

    subject: Subject
    name: str
    pathways: bool = False

    def __call__(self, prompts: Sequence[Row]) -> Measured:
        tokens = self.subject.tokens(prompts)
        gradients = {self.name: self._gradient(tokens)}
        if self.pathways:
            with self.subject.any_attention() as tap, tap.editing(_constant_probabilities):
                value = self._gradient(tokens)
            gradients.update({f"{self.name}/value": value, f"{self.name}/score": gradients[self.name] - value})
        return rows_from({name: position_norms(gradient) for name, gradient in gradients.items()})

    def _gradient(self, tokens: Tensor) -> Tensor:
        with self.subject.run(tokens) as done:
            return torch.autograd.grad(done.logits.sum(), done.embeddings)[0]


def _constant_probabilities(_: nn.Module, attention: Attention) -> Attention:
    return replace(attention, query=attention.query.detach(), key=attention.key.detach())


@contextmanager
def without_rope(model: nn.Module) -> Iterator[None]:
    """Give every position the rotation of the first, which is none."""

    def unrotated(_: nn.Module, __: object, output: Tensor | tuple[Tensor, ...]) -> Tensor | tuple[Tensor, ...]:
        if isinstance(output, Tensor):
            return output[..., :1, :].expand_as(output)
        return tuple(part[..., :1, :].expand_as(part) for part in output)

    with ExitStack() as stack:
        for module in rotary_modules(model):
            stack.enter_context(module.register_forward_hook(unrotated))
        yield
