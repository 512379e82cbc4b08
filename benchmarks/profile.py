"""`profile` against the plain protocol and Captum, at 256 tokens in float32."""

from typing import Any

from benchmarks.common import in_own_process, model_and_prompts, race, verdict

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

    from posbias.models.fast import best_times, onednn_is_faster, onednn_linear

    a, b = torch.randn(2048, 1024), torch.randn(2048, 1024)
    ways = [lambda: a @ b.T]
    if onednn_is_faster():
        packed = torch.ops.mkldnn._reorder_linear_weight(b, len(a))
        ways += [lambda: onednn_linear(a, b), lambda: onednn_linear(a, packed)]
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
    from posbias.measure.profile import ProfileMeasurement
    from posbias.measure.rollout import Rollout
    from posbias.models.fast import onednn_is_faster
    from posbias.models.subject import tapped

    model, prompts = model_and_prompts(name, LENGTH, BATCH)
    untouched = copy.deepcopy(model)
    slow = [torch.from_numpy(prompt["tokens"]) for prompt in prompts[:SLOW_PROMPTS]]
    saliency = Saliency(lambda e: untouched(inputs_embeds=e, use_cache=False).logits[:, -1].softmax(-1).amax(-1))

    def captum() -> list[Any]:
        embedded = (untouched.get_input_embeddings()(t[None]).detach().requires_grad_() for t in slow)
        return [saliency.attribute(e, abs=False)[0].norm(dim=-1) for e in embedded]

    with tapped(model, prompts[0]["tokens"], name, onednn=onednn_is_faster()) as subject:
        contenders = {
            "plain": lambda: [(plain.gradient(untouched, t), plain.rollouts(untouched, t)) for t in slow],
            "all": lambda: ProfileMeasurement(subject, Rollout("contribution"), by_depth=True)(prompts),
            "captum": captum,
            "gradient": lambda: ProfileMeasurement(subject)(prompts),
        }
        first = {key: work() for key, work in contenders.items()}  # also the warm-up
        row = first["all"].rows[0]
        np.testing.assert_allclose(row["gradient"], first["captum"][0], rtol=5e-3)
        np.testing.assert_allclose(row["adaptive"], first["plain"][0][1][0], rtol=5e-3)
        each = {key: s / (BATCH if key in ("all", "gradient") else SLOW_PROMPTS) for key, s in race(contenders).items()}
    shares = [flop / each[key] / rate for key, flop in zip(("gradient", "all"), needed_flop(model), strict=True)]
    print(f"{name}, seconds a prompt:")
    print(f"  all profiles {each['all']:.2f}, plain {each['plain']:.2f}: {verdict(each['plain'] / each['all'], 4)}")
    ratio = each["captum"] / each["gradient"]
    print(f"  gradient {each['gradient']:.2f}, Captum {each['captum']:.2f}: {verdict(ratio, 2)}")
    print(f"  share of the best rate ({rate / 1e9:.0f} GFLOP/s): all {shares[1]:.0%}, gradient {shares[0]:.0%}")


if __name__ == "__main__":
    start_up_and_memory()
    for model_name in MODELS:
        compare(model_name, best_rate())
