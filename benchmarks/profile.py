"""`profile` against the plain protocol and Captum, at 256 tokens in float32, with and without oneDNN."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

from benchmarks.common import all_profiles, in_own_process, model_and_prompts, race

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]
LENGTH, BATCH, SLOW_PROMPTS = 256, 4, 2


def start_up_and_memory() -> None:
    for label, arguments in (("import posbias", ("-c", "import posbias")), ("--help", ("-m", "posbias", "--help"))):
        print(f"{label}: {min(in_own_process(*arguments)[0] for _ in range(3)):.2f} s")
    for name in MODELS:
        _, peak = in_own_process("-m", "posbias", "profile", name, "--prompts", "12", "--quiet")
        print(f"{name}: peak memory of the command, with its dtype trial, {peak:.2f} GB")


def best_rate() -> float:
    """FLOP/s of the fastest float32 matrix product that torch offers here."""
    import torch

    from posbias.models.cpu.fast import onednn_linear
    from posbias.models.cpu.timing import best_times

    a, b = torch.randn(2048, 1024), torch.randn(2048, 1024)
    packed = torch.ops.mkldnn._reorder_linear_weight(b, len(a))
    ways = [lambda: a @ b.T, lambda: onednn_linear(a, b), lambda: onednn_linear(a, packed)]
    return 2 * 2048 * 2048 * 1024 / min(best_times(ways, seconds=2))


def needed_flop(model: Any) -> tuple[float, float]:
    """Matrix-product FLOP that a prompt cannot do without: for the gradient, and for all profiles."""
    config = model.config
    layers, heads, width = config.num_hidden_layers, config.num_attention_heads, config.hidden_size
    weights = {n: w.numel() for n, w in model.named_parameters() if w.ndim == 2 and (".h." in n or ".layers." in n)}
    last_mlp = sum(size for name, size in weights.items() if f".{layers - 1}.mlp." in name)
    pairs = LENGTH * (LENGTH + 1) / 2
    gradient = 4 * LENGTH * (sum(weights.values()) - last_mlp) + 12 * layers * pairs * width
    return gradient, gradient + 2 * (layers - 1) * (LENGTH * width**2 + pairs * heads * width)


def compare(name: str, rate: float) -> None:
    import copy

    import numpy as np
    import torch
    from captum.attr import Saliency

    from benchmarks import plain
    from posbias.influence.measurement import ProfileMeasurement
    from posbias.models.cpu.timing import onednn_is_faster
    from posbias.models.subject import tapped

    model, prompts = model_and_prompts(name, LENGTH, BATCH)
    untouched = copy.deepcopy(model)
    slow = [torch.from_numpy(prompt["tokens"]) for prompt in prompts[:SLOW_PROMPTS]]
    saliency = Saliency(lambda e: untouched(inputs_embeds=e, use_cache=False).logits[:, -1].softmax(-1).amax(-1))

    def captum() -> list[Any]:
        embedded = (untouched.get_input_embeddings()(t[None]).detach().requires_grad_() for t in slow)
        return [saliency.attribute(e, abs=False)[0].norm(dim=-1) for e in embedded]

    def ours(onednn: bool) -> dict[str, Any]:
        own = copy.deepcopy(untouched) if onednn else model
        subject = stack.enter_context(tapped(own, prompts[0]["tokens"], name, onednn=onednn))
        jobs = {"all": all_profiles(subject, LENGTH), "gradient": ProfileMeasurement(subject)}
        return {f"{key}/{onednn}": partial(job, prompts) for key, job in jobs.items()}

    def unpatched(work: Callable[[], Any]) -> Any:
        """A subject also speeds up a function that all models of its family share."""
        with patch.dict(vars(family), own_code):
            return work()

    own_code = dict(vars(family := sys.modules[type(model).__module__]))
    with ExitStack() as stack:
        others = {
            "plain": lambda: [(plain.gradient(untouched, t), plain.rollouts(untouched, t)) for t in slow],
            "captum": captum,
        }
        contenders = {**{key: partial(unpatched, work) for key, work in others.items()}, **ours(False), **ours(True)}
        first = {key: work() for key, work in contenders.items()}  # also the warm-up
        for row in (first[f"all/{onednn}"].rows[0] for onednn in (False, True)):
            np.testing.assert_allclose(row["gradient"], first["captum"][0], rtol=5e-3)
            np.testing.assert_allclose(row["adaptive"], first["plain"][0][1][0], rtol=5e-3)
        each = {key: s / (SLOW_PROMPTS if key in others else BATCH) for key, s in race(contenders).items()}
    print(f"{name}, seconds a prompt: plain {each['plain']:.2f}, Captum {each['captum']:.2f}")
    for onednn in (False, True):
        gradient, everything = each[f"gradient/{onednn}"], each[f"all/{onednn}"]
        shares = [
            flop / seconds / rate for flop, seconds in zip(needed_flop(model), (gradient, everything), strict=True)
        ]
        print(f"  {'with' if onednn else 'without'} oneDNN{', as chosen here' * (onednn == onednn_is_faster())}:")
        print(f"    all profiles {everything:.2f}, {each['plain'] / everything:.1f}× the speed of the plain protocol")
        print(f"    gradient {gradient:.2f}, {each['captum'] / gradient:.1f}× the speed of Captum")
        print(f"    share of the best rate ({rate / 1e9:.0f} GFLOP/s): all {shares[1]:.0%}, gradient {shares[0]:.0%}")


if __name__ == "__main__":
    start_up_and_memory()
    for model_name in MODELS:
        compare(model_name, best_rate())
