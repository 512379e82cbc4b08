"""The remedies in a plain loop."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy

import posbias
from posbias.training import balance, observe, reweight
from posbias.training.remedies.reweighting import updated
from tests import oracle
from tests.tiny_models import FAMILIES, tiny

TOKENS = torch.randint(250, (3, 9), generator=torch.Generator().manual_seed(0))


def gradient_of(model):
    flat = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])
    model.zero_grad()
    return flat


def step(remedy, model, tokens=TOKENS, targets=None, **masks):
    with remedy:
        loss = remedy.loss(
            model(tokens, use_cache=False, **masks), tokens[:, 1:] if targets is None else targets, **masks
        )
        loss.backward()
    return loss.item(), gradient_of(model)


def losses_and_density(model, shares):
    """One sequence at a time, through eager attention."""
    losses, energies = [], []
    for tokens in TOKENS:
        embeddings = model.get_input_embeddings()(tokens[:-1])
        losses.append(cross_entropy(model(inputs_embeds=embeddings[None]).logits[0], tokens[1:], reduction="none"))
        energies.append(torch.autograd.grad(losses[-1] @ shares, embeddings, create_graph=True)[0].square().sum(dim=1))
    energy = torch.stack(energies).mean(dim=0)
    return torch.stack(losses), energy / energy.mean()


def test_balance_and_its_gradient_equal_the_formula():
    model = tiny("gpt2").double()
    plain = oracle.eager(model)
    losses, density = losses_and_density(plain, torch.tensor([0.15 / 8] * 7 + [0.15 / 8 + 0.85], dtype=torch.float64))
    expected = losses.mean() + 0.5 * (density - 1).square().mean()
    expected.backward()
    loss, gradient = step(balance(model, weight=0.5), model)
    assert loss == pytest.approx(expected.item())
    oracle.assert_close(gradient, gradient_of(plain), 1e-5)


def test_reweight_trains_on_its_weights_and_updates_them():
    model = tiny("gpt2").double()
    remedy, weights = reweight(model, every=1), np.ones(8)
    for _ in range(2):
        losses, density = losses_and_density(oracle.eager(model), torch.tensor(weights) / 8)
        assert step(remedy, model)[0] == pytest.approx((losses * torch.tensor(weights)).mean().item())
        weights = weights / np.sqrt(density.detach().numpy())
        weights /= weights.mean()
        np.testing.assert_allclose(remedy.state_dict()["weights"], weights, rtol=1e-5)
    fixed = reweight(model, weights=[0] * 7 + [8])
    assert [step(fixed, model)[0] for _ in range(2)] == pytest.approx([losses[:, -1].mean().item()] * 2)


@given(st.lists(st.floats(1e-12, 1e6), min_size=1, max_size=30))
def test_updated_weights_are_bounded_and_average_one(influence):
    weights = updated(np.ones(len(influence)), np.array(influence), 0.5)
    assert weights.mean() == pytest.approx(1) and 0.15 - 1e-12 <= weights.min() <= weights.max() <= 8 + 1e-12


def test_observe_estimates_the_exact_imbalance():
    model, tokens = tiny("gpt2", hidden_size=12), TOKENS[:1]
    embeddings = model.transformer.wte(tokens[0, :-1])
    exact = torch.autograd.functional.jacobian(lambda e: model.transformer(inputs_embeds=e[None])[0][0, -1], embeddings)
    traces = exact.square().sum(dim=(0, 2))
    remedy, state = observe(model), torch.get_rng_state()
    step(remedy, model, tokens.repeat(1500, 1))
    assert remedy.imbalance == pytest.approx((traces / traces.mean() - 1).square().mean().item(), rel=0.08)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("make", [balance, reweight])
def test_padding_and_packing_change_nothing(make):
    model, (a, b) = tiny("llama"), (TOKENS[0], TOKENS[1, :5])
    pad, ignored = torch.zeros(4, dtype=torch.long), torch.tensor([-100])
    right = torch.stack([a, torch.cat([b, pad])]), torch.tensor([[1] * 9, [1] * 5 + [0] * 4])
    left = torch.stack([a, torch.cat([pad, b])]), torch.tensor([[1] * 9, [0] * 4 + [1] * 5])
    joined, targets = torch.cat([a, b])[None], torch.cat([a[1:], ignored, b[1:], ignored])[None]
    blocks = torch.block_diag(torch.ones(9, 9), torch.ones(5, 5)).tril().bool()[None, None]
    batches = [
        *(((t, t.masked_fill(mask == 0, -100)[:, 1:]), {"attention_mask": mask}) for t, mask in (right, left)),
        ((joined, targets), {"position_ids": torch.tensor([[*range(9), *range(5)]])}),
        ((joined, targets), {"attention_mask": blocks}),
    ]
    outcomes = []
    for batch, masks in batches:
        remedy = make(model, every=1)
        outcomes.append([step(remedy, model, *batch, **masks) for _ in range(2)][1])
    for loss, gradient in outcomes[1:]:
        assert loss == pytest.approx(outcomes[0][0], rel=1e-5)
        oracle.assert_close(gradient, outcomes[0][1], 1e-2)


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.out = nn.Embedding(250, 16), nn.Linear(16, 250)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)

    def forward(self, tokens, **_):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        return self.out(self.layer(self.words(tokens), mask, is_causal=True))


@pytest.mark.parametrize("make", [balance, observe])
def test_any_module_gets_flatter(make):
    torch.manual_seed(0)
    model = Plain()
    remedy, optimiser, seen = make(model, embedding="words", weight=1.0), torch.optim.Adam(model.parameters(), 0.02), []
    for _ in range(40):
        with remedy:
            remedy.loss(model(TOKENS), TOKENS[:, 1:]).backward()
        optimiser.step()
        optimiser.zero_grad()
        seen.append(remedy.imbalance)
    assert np.mean(seen[-5:]) < seen[0] / 3


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_has_a_double_backward(family):
    model = tiny(family)
    (_, plain), (_, penalised) = (step(balance(model, weight=weight), model) for weight in (0, 1))
    assert penalised.isfinite().all() and not torch.allclose(plain, penalised)


def test_every_k_steps_and_checkpointing():
    model = tiny("llama").train()
    sparse = balance(model, weight=0.5, every=2)
    first, second = step(sparse, model), step(sparse, model)
    assert second[0] == pytest.approx(step(balance(model, weight=0), model)[0])
    model.gradient_checkpointing_enable({"use_reentrant": False})
    oracle.assert_close(step(balance(model, weight=1), model)[1], first[1])


def test_set_ups_that_cannot_work_are_refused():
    model = tiny("llama")
    with pytest.raises(posbias.InputError, match="compil"):
        balance(torch.compile(model))
    with pytest.raises(posbias.InputError, match="FSDP"):
        reweight(
            type("Sharded", (torch.distributed.fsdp.FSDPModule, Plain), {"__new__": object.__new__})(),
            embedding="words",
        )
    with pytest.raises(posbias.InputError, match="such as: words"):
        balance(Plain(), embedding="tokens")
    with pytest.raises(posbias.InputError, match="with remedy"):
        balance(model).loss(model(TOKENS), TOKENS)
    model.gradient_checkpointing_enable({"use_reentrant": True})
    with pytest.raises(posbias.InputError, match="use_reentrant=False"):
        observe(model)
