import copy

import numpy as np
import pytest
import torch
from torch.autograd.functional import jacobian
from torch.nn.functional import cross_entropy

import posbias
from posbias.influence import measuring
from posbias.influence.papers.adjoint.certificate import PAIRS
from posbias.models.tap.attention import Attention
from posbias.stats.regions import regions
from tests import oracle
from tests.tiny_models import FAMILIES, run, tiny


def loss_of(logits, tokens, weight=0.85):
    losses = cross_entropy(logits, torch.as_tensor(tokens[1:]), reduction="none")
    return weight * losses[-1] + (1 - weight) * losses.mean()


def energy(model, tokens, weight=0.85):
    model, kept = oracle.eager(model), []
    with model.get_input_embeddings().register_forward_hook(lambda *call: kept.append(call[2])):
        logits = model(input_ids=torch.as_tensor(tokens[:-1])[None], use_cache=False).logits[0]
    return torch.autograd.grad(loss_of(logits, tokens, weight), kept)[0][0].square().sum(dim=1).numpy()


@pytest.mark.parametrize("family", [*FAMILIES, "lfm2"])
def test_energy_and_the_sum_of_channels(family):
    model = tiny(family)
    result = run("adjoint", model, prompts=2, last_token_weight=0.3)
    row, summary = result.rows[1], result.to_dict()
    oracle.assert_close(row["influence"], energy(model, row["tokens"], 0.3))
    assert result.profiles["influence"].sum() == pytest.approx(1) and len(row["influence"]) == 19
    if reason := {"opt-post-norm": "not a plain sum", "lfm2": "hybrid"}.get(family):
        assert summary["channels"] is None and reason in summary["warnings"][0]
    else:
        oracle.assert_close(
            np.sum(list(summary["channels"]["by_position"].values()), axis=0), 19 * result.profiles["influence"]
        )


def explicit_channels(model, tokens):
    """Each layer as functions of separate copies of its input, and their Jacobians as whole matrices."""
    n, body = len(tokens) - 1, model.transformer
    streams = [body.wte(torch.as_tensor(tokens[:-1])) + body.wpe.weight[:n]]

    def attend(block, for_query, for_keys):
        query = block.attn.c_attn(block.ln_1(for_query)).view(n, 3, 2, 4)[:, 0]
        _, key, value = block.attn.c_attn(block.ln_1(for_keys)).view(n, 3, 2, 4).unbind(1)
        scores = torch.einsum("ihk,jhk->hij", query, key) * block.attn.scaling + torch.full((n, n), -1e30).triu(1)
        return block.attn.c_proj(torch.einsum("hij,jhk->ihk", scores.softmax(-1), value).reshape(n, 8))

    jacobians = []
    for block in body.h:
        by_query, by_keys = jacobian(lambda q, k, block=block: attend(block, q, k), (streams[-1], streams[-1].clone()))
        middle = streams[-1] + attend(block, streams[-1], streams[-1])
        jacobians.append((by_query, by_keys, jacobian(lambda x, block=block: block.mlp(block.ln_2(x)), middle)))
        streams.append(middle + block.mlp(block.ln_2(middle)))
    residual = jacobian(lambda x: loss_of(model.lm_head(body.ln_f(x)), tokens), streams[-1])
    cone, local, by_layer = 0, 0, []
    for by_query, by_keys, by_mlp in reversed(jacobians):
        local = local + torch.tensordot(residual + cone + local, by_mlp)
        adjoint = residual + cone + local
        cone, local = cone + torch.tensordot(adjoint, by_keys), local + torch.tensordot(adjoint, by_query)
        parts = residual, cone, local
        by_layer.insert(0, np.array([(1 + (a != b)) * (parts[a] * parts[b]).sum(dim=1).numpy() for a, b in PAIRS]))
    return np.array(by_layer)


def small_gpt2():
    return tiny("gpt2", hidden_size=8, num_attention_heads=2).double()


@pytest.mark.parametrize("checkpointing", [False, True])
def test_channels_equal_explicit_jacobians(checkpointing, monkeypatch):
    monkeypatch.setattr(measuring, "passes_that_fit", lambda *_: 0 if checkpointing else 100)
    model = small_gpt2()
    row = run("adjoint", model, length=6, dtype="auto").rows[1]
    expected = explicit_channels(model, row["tokens"])
    np.testing.assert_allclose(row["terms"], expected[0], rtol=1e-7, atol=1e-14)
    np.testing.assert_allclose(row["layer_terms"], np.stack(regions(expected), axis=-1), rtol=1e-7, atol=1e-14)


def test_the_cone_is_the_only_way_back_in_a_parallel_block():
    row = run("adjoint", tiny("gpt_neox", num_hidden_layers=1), last_token_weight=1).rows[0]
    np.testing.assert_allclose(row["terms"][1, :-1], row["influence"][:-1], rtol=1e-5)
    assert not row["terms"][[0, 2], :-1].any() and row["terms"][:3, -1].all()


def assert_rate_is_that_of_a_small_step(result, model, step, rtol):
    prompts, model = [row["tokens"] for row in result.rows], oracle.eager(model).requires_grad_()
    mean = sum(loss_of(model(torch.as_tensor(t[:-1])[None]).logits[0], t) for t in prompts) / len(prompts)
    gradients, ends = torch.autograd.grad(mean, list(model.parameters()), materialize_grads=True), []
    for signed in (step, -step):
        moved = copy.deepcopy(model)
        for weight, gradient in zip(moved.parameters(), gradients, strict=True):
            weight.data -= signed * gradient
        ends.append(np.mean([energy(moved, tokens) for tokens in prompts], axis=0))
    found = result.to_dict()["rate"]
    for name, of in (
        ("density", lambda e: e / e.mean()),
        ("energy", np.mean),
        ("index", lambda e: regions(e).lost_in_middle),
    ):
        expected = (of(ends[0]) - of(ends[1])) / (2 * step)
        np.testing.assert_allclose(found[name], expected, rtol=rtol, atol=rtol * np.abs(expected).mean())


def test_rate_equals_central_differences_also_in_a_run_that_was_extended(tmp_path):
    model = small_gpt2()
    run("adjoint", model, prompts=2, length=10, dtype="auto", rate=True, out=tmp_path)
    result = run("adjoint", model, length=10, dtype="auto", rate=True, out=tmp_path)
    assert_rate_is_that_of_a_small_step(result, model, 1e-6, 1e-4)


@pytest.mark.parametrize("family", ["llama", "gpt_oss", "bloom", "mixtral"])
def test_rate_equals_central_differences_on_other_families(family):
    """Their norms and softmaxes work in float32 whatever the weights, so the step cannot be as small.

    A step that large could send a token to another expert, so each token takes all of them.
    """
    model = tiny(family, num_experts_per_tok=4)
    assert_rate_is_that_of_a_small_step(run("adjoint", model, prompts=2, rate=True), model, 1e-4, 0.02)


@pytest.mark.parametrize("output", [None, lambda logits: logits[:, :3]])
def test_probes_estimate_the_exact_trace(output, tmp_path):
    model = small_gpt2()
    result = run(
        "adjoint", model, prompts=2, length=6, dtype="auto", observability=True, probes=400, output=output, out=tmp_path
    )

    def y(embeddings):
        hidden = model.transformer(inputs_embeds=embeddings[None]).last_hidden_state[:, -1]
        return (output(model.lm_head(hidden)) if output else hidden)[0]

    embedded = (model.transformer.wte(torch.as_tensor(row["tokens"][:-1])) for row in result.rows)
    exact = np.mean([jacobian(y, e).square().sum(dim=(0, 2)).numpy() for e in embedded], axis=0)
    found = result.to_dict()["observability"]
    np.testing.assert_array_less(np.abs(found["traces"] - exact), 4 * np.array(found["probe_error"]))
    assert found["relative_probe_error"] < 0.06


def assert_first_order(errors):
    np.testing.assert_allclose(np.divide(errors[:-1], errors[1:]), 2, rtol=0.15)


def test_the_adjoint_converges_in_depth_at_first_order():
    def at_depth(layers):
        shared = tiny("gpt_neox", num_hidden_layers=1, hidden_size=12, num_attention_heads=1).state_dict()
        model = tiny("gpt_neox", num_hidden_layers=layers, hidden_size=12, num_attention_heads=1)
        for name, weight in model.named_parameters():
            step = 1 / layers if ".dense." in name or "4h_to_h" in name else 1
            weight.data = step * shared[".".join("0" if part.isdigit() else part for part in name.split("."))]
        return run("adjoint", model, prompts=1, length=6, dtype="float64").rows[0]["influence"]

    assert_first_order(np.abs(np.diff([at_depth(layers) for layers in (32, 64, 128, 256)], axis=0)).sum(axis=1))


def test_attention_converges_to_its_volterra_operator_at_first_order():
    def error(n):
        x = (torch.arange(1, n + 1, dtype=torch.float64) / n).view(1, 1, n, 1)
        limit = x / (1 - torch.exp(-x * x)) - 1 / x  # the mean of y on [0, x] under the density exp(x·y)
        return (Attention(x, x, x, 1.0).output() - limit).abs().mean()

    assert_first_order([error(n) for n in (32, 64, 128, 256)])


def test_report(cli, model_folder, corpus):
    code, out, _ = cli(
        "adjoint", model_folder, "--data", corpus, "--length", 20, "--prompts", 9, "--rate", "--observability"
    )
    assert code == 0 and all(
        words in " ".join(out.split()) for words in ("channel", "certified", "the dip in the middle", "probe error")
    )
    with pytest.raises(posbias.InputError, match="from 0 to 1"):
        posbias.adjoint(model_folder, last_token_weight=2)
