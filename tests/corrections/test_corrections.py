"""Applying, saving and exporting corrections."""

import copy
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import posbias
from posbias.corrections import load
from posbias.corrections.weights.bias import Bias
from posbias.corrections.weights.correction import correction_of
from posbias.corrections.weights.gains import Gains
from posbias.corrections.weights.lora import Lora
from posbias.corrections.weights.rope import Rope
from posbias.models.blocks import Untappable
from posbias.models.tap.edits import tap_on, working_route
from tests import oracle
from tests.tiny_models import FAMILIES, run, tiny, tiny_family, tokenizer

TOKENS = torch.randint(4, 256, (2, 21), generator=torch.Generator().manual_seed(1))
WITH_ATTENTION = [*FAMILIES, "lfm2", "falcon_h1"]


@torch.no_grad()
def logits(model, tokens=TOKENS):
    return model(input_ids=tokens, use_cache=False).logits


def random_gains(model, size=0.3):
    gains, generator = Gains.zero(model), torch.Generator().manual_seed(0)
    for value in gains.values.values():
        if value.is_floating_point():
            value += size * torch.randn(value.shape, generator=generator)
    return gains


def adapted(model):
    config = peft.LoraConfig(r=2, lora_alpha=3, target_modules="all-linear", init_lora_weights=False)
    return peft.get_peft_model(copy.deepcopy(model), config).eval()


def lora_of(model):
    """From a model into which PEFT has put the layers of one plain LoRA adapter."""
    layers, values = {name: m for name, m in model.named_modules() if getattr(m, "lora_A", None)}, {}
    for name, layer in layers.items():
        down, up = (part["default"].weight.detach().cpu().float() for part in (layer.lora_A, layer.lora_B))
        values.update({f"{name}.down": down.clone(), f"{name}.up": layer.scaling["default"] * up})
    return Lora({"modules": list(layers)}, values)


U_SHAPE = 0.02 + (np.linspace(-1, 1, 100)) ** 4
MAKERS = {
    "gains": random_gains,
    "lora": lambda model: lora_of(adapted(model).get_base_model()),
    "rope": lambda model: Rope.of(model, 1.7, first_layer=1),
    "bias": lambda model: Bias.of(model, U_SHAPE, 0.5, layers=2),
}


def made(method, model):
    return correction_of(model, MAKERS[method](model))


def state(model):
    hooks = [len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.modules()]
    weights = [(w.data_ptr(), w.requires_grad, w.sum().item()) for w in model.parameters()]
    return hooks, weights, [sorted(vars(m)) for m in model.modules()], model.config.to_dict()


def assert_exports_itself(model, folder):
    plain, before = logits(model), state(model)
    with correction_of(model, Gains.zero(model))(model):
        assert logits(model).equal(plain)
    gains = random_gains(model)
    assert all(layer["query"] for layer in gains.options["layers"])
    correction = correction_of(model, gains)
    with correction(model):
        hooked = logits(model)
    exported = AutoModelForCausalLM.from_pretrained(correction.export(model, folder))
    assert (hooked - plain).norm() > 1e-3 * plain.norm() and state(model) == before
    torch.testing.assert_close(logits(exported), hooked, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("family", WITH_ATTENTION)
def test_zero_gains_change_nothing_and_the_export_gives_the_hooked_logits(family, tmp_path):
    assert_exports_itself(tiny(family), tmp_path)


@pytest.mark.parametrize("family", ["qwen3_next", "deepseek_v3", "hunyuan_v1_dense", "persimmon"])
def test_gates_latent_queries_and_norms_after_the_rotation(family, tmp_path):
    assert_exports_itself(tiny_family(family), tmp_path)


def attention_of(model, layer=0):
    calls, (route, _) = [], working_route(model)
    with tap_on(model, route) as tap, tap.editing(lambda _, call: calls.append(call) or call):
        logits(model)
    return calls[layer]


@pytest.mark.parametrize(
    ("family", "pairs", "heads"),
    [
        ("llama", [0, 1, 2, 3, 0, 1, 2, 3], 6),
        ("cohere", [0, 0, 1, 1, 2, 2, 3, 3], 6),
        ("gptj", [0, 0, 1, 1, 2, 3, 4, 5], 6),
        ("gpt_neox", [0, 0, 1, 2, 3, 4, 5, 6], 6),
        ("gpt2", list(range(8)), 6),
        ("bloom", list(range(8)), 6),
        ("gemma3", [0, 1, 2, 3, 4, 5] * 2, 1),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_query_gain_scales_both_coordinates_of_its_rotary_pair(family, pairs, heads, dtype):
    model = tiny(family).to(dtype)
    gains, plain = random_gains(model), attention_of(model)
    with gains.applied(model):
        scaled = attention_of(model)
    logs = gains.values["0.head"][:, None] + gains.values["0.pair"].view(heads, -1)[:, pairs]
    expected = plain.query.double() * logs.exp()[:, None]
    assert (scaled.query - expected).norm() <= 2 * torch.finfo(dtype).eps * expected.norm()
    assert scaled.key.equal(plain.key) and scaled.value.equal(plain.value)


def test_an_output_gain_scales_its_heads_values():
    model = tiny("llama", num_key_value_heads=6, attention_bias=False)
    gains, expected = Gains.zero(model), copy.deepcopy(model)
    gains.values["1.output"][4] = np.log(3)
    expected.model.layers[1].self_attn.v_proj.weight.data[32:40] *= 3
    with gains.applied(model):
        torch.testing.assert_close(logits(model), logits(expected), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_lora_gives_the_logits_of_peft(family, tmp_path):
    model = tiny(family)
    theirs = adapted(model)
    correction = correction_of(model, lora_of(theirs.get_base_model()))
    with correction(model):
        torch.testing.assert_close(logits(model), logits(theirs), rtol=1e-4, atol=1e-4)
    exported = AutoModelForCausalLM.from_pretrained(correction.export(model, tmp_path))
    torch.testing.assert_close(logits(exported), logits(theirs), rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_saved_lora_is_an_adapter_of_peft_until_another_correction_replaces_it(family, tmp_path):
    model = tiny(family)
    lora = Lora.zero(model, 0)
    for value in lora.values.values():
        value.normal_(0, 0.3, generator=torch.Generator().manual_seed(0))
    theirs = peft.PeftModel.from_pretrained(tiny(family), correction_of(model, lora).save(tmp_path))
    with load(tmp_path)(model):
        torch.testing.assert_close(logits(model), logits(theirs), rtol=1e-4, atol=1e-4)
    assert not logits(model).allclose(logits(theirs), atol=1e-2)
    made("gains", model).save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["correction.json", "correction.safetensors"]


@pytest.mark.parametrize("family", ["llama", "gpt_neox"])
def test_rope_in_every_layer_is_the_librarys_linear_scaling(family):
    model = tiny(family)
    scaled = tiny(family, rope_parameters={**model.config.rope_parameters, "rope_type": "linear", "factor": 1.5})
    with Rope.of(model, 1.5, first_layer=0).applied(model):
        torch.testing.assert_close(logits(model), logits(scaled), rtol=1e-4, atol=1e-4)
    plain = attention_of(model, 0)
    with Rope.of(model, 1.5, first_layer=1).applied(model):
        assert attention_of(model, 0).query.equal(plain.query) and not logits(model).allclose(logits(scaled))


def test_bias_in_every_layer_is_a_mask_written_out_by_hand():
    model, length = tiny("llama"), TOKENS.shape[1]
    density = U_SHAPE.reshape(50, 2).mean(axis=1) / U_SHAPE.mean()
    mask = torch.full((1, 1, length, length), -torch.inf)
    for i in range(length):
        for j in range(i + 1):
            part = int(50 * (j + 0.5) / (i + 1))
            mask[0, 0, i, j] = -0.5 * np.log(density[part]) if 5 <= part < 45 else 0
    with torch.no_grad():
        expected = oracle.eager(model)(input_ids=TOKENS, attention_mask=mask).logits
    with Bias.of(model, U_SHAPE, 0.5, layers=3).applied(model):
        torch.testing.assert_close(logits(model), expected, rtol=1e-4, atol=1e-4)


def test_what_a_model_cannot_take_is_refused():
    with pytest.raises(Untappable, match="not handed rotary"):
        MAKERS["rope"](tiny("gpt2"))
    with pytest.raises(Untappable, match="no attention layers"):
        Gains.zero(tiny("mamba"))


def assert_generates_as_without_a_cache(model, **options):
    prompts = [TOKENS[0, :13], TOKENS[1, :7]]
    padded = torch.stack([torch.nn.functional.pad(p, (13 - len(p), 0), value=256) for p in prompts])
    found = model.generate(
        padded,
        attention_mask=(padded != 256).long(),
        max_new_tokens=4,
        eos_token_id=None,
        return_dict_in_generate=True,
        output_logits=True,
        **options,
    )
    for row, prompt in enumerate(prompts):
        alone = logits(model, torch.cat([prompt, found.sequences[row, 13:-1]])[None])[0, -4:]
        torch.testing.assert_close(torch.stack(found.logits)[:, row], alone, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("family", WITH_ATTENTION)
def test_the_tap_holds_with_caches_padding_and_batches(family):
    model = tiny(family)
    plain = logits(model)
    with Bias.of(model, U_SHAPE, 0.5, layers=3).applied(model):
        assert_generates_as_without_a_cache(model)
        assert (logits(model) - plain).norm() > 1e-3 * plain.norm()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("method", MAKERS)
def test_every_method_holds_while_generating_and_leaves_the_model_as_it_was(method, cache, tmp_path):
    model = tiny("gemma2")
    plain, correction = logits(model), made(method, model)
    with correction(model):
        corrected = logits(model)
    before, loaded = state(model), load(correction.save(tmp_path))
    with pytest.raises(ZeroDivisionError), loaded(model):
        assert logits(model).equal(corrected) and not corrected.allclose(plain, atol=1e-3)
        assert state(model) != before
        1 / 0  # noqa: B018
    assert state(model) == before and (loaded.method, loaded.fingerprint) == (method, correction.fingerprint)
    with loaded(model):
        assert_generates_as_without_a_cache(model, cache_implementation=cache)


def test_edits_stack_in_order_and_leave_in_turn():
    model, seen = tiny("llama"), []

    def times(factor):
        return lambda _, call: seen.append(call.scaling) or replace(call, scaling=call.scaling * factor)

    route, _ = working_route(model)
    with tap_on(model, route) as outer, outer.editing(times(2)):
        with tap_on(model, route) as inner, inner.editing(times(3)):
            logits(model)
        logits(model)
    assert np.array(seen) * 8**0.5 == pytest.approx([1, 2] * 3 + [1] * 3)


@pytest.mark.parametrize("made_in", [torch.float32, torch.bfloat16, torch.float16])
def test_a_correction_knows_its_model_in_any_dtype(made_in, tmp_path):
    model = tiny("llama").to(made_in)
    correction = load(made("gains", model).save(tmp_path / "saved"))
    folded = AutoModelForCausalLM.from_pretrained(correction.export(model, tmp_path / "model"))
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.float64):
        with correction(own := tiny("llama").to(dtype)):
            assert logits(own).dtype == dtype
        tuned = tiny("llama")
        tuned.lm_head.weight.data *= 1.02  # a little more than rounding can do
        for other in (
            tiny("llama", seed=1),
            tiny("llama", num_hidden_layers=4),
            tiny("gpt2"),
            copy.deepcopy(folded),
            tuned,
        ):
            with pytest.raises(posbias.InputError, match="another model"), correction(other.to(dtype)):
                pass
    with pytest.raises(posbias.InputError, match="another model"), correction(adapted(model)):
        pass


def test_export_keeps_the_dtype_brings_the_tokenizer_and_overwrites_nothing(tmp_path):
    model = tiny("llama")
    correction, before = made("gains", model), state(model)
    correction.export(model, tmp_path / "a", tokenizer=tokenizer(), dtype=torch.bfloat16)
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "a", dtype="auto").dtype == torch.bfloat16
    assert AutoTokenizer.from_pretrained(tmp_path / "a").encode("hi") == tokenizer().encode("hi")
    assert state(model) == before and [path.name for path in tmp_path.iterdir()] == ["a"]
    with pytest.raises(posbias.InputError, match="already holds"):
        correction.export(model, tmp_path / "a")
    with pytest.raises(posbias.InputError, match="already inside"), correction(model):
        correction.export(model, tmp_path / "b")


@pytest.mark.parametrize(
    ("method", "build", "words"),
    [
        ("rope", lambda: tiny("llama"), "no weight can hold"),
        ("bias", lambda: tiny("llama"), "no weight can hold"),
        ("gains", lambda: tiny_family("nanochat"), "has no weights"),
        ("gains", lambda: tiny_family("zaya"), "more than the queries"),
    ],
)
def test_what_cannot_fold_says_so_and_exports_nothing(method, build, words, tmp_path):
    model = build()
    with pytest.raises(posbias.InputError, match=words):
        made(method, model).export(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_an_export_has_the_models_adapter_merged_in_and_leaves_that_in_place(tmp_path):
    model = adapted(tiny("llama"))
    correction, before = made("gains", model.get_base_model()), state(model)
    exported = AutoModelForCausalLM.from_pretrained(correction.export(model, tmp_path))
    assert state(model) == before
    with correction(model):
        torch.testing.assert_close(logits(exported), logits(model), rtol=1e-3, atol=1e-3)


def test_a_wrong_fold_is_caught_by_the_logits(tmp_path, monkeypatch):
    model, folded = tiny("llama"), Gains.folded
    monkeypatch.setattr(Gains, "folded", lambda *given: dict(list(folded(*given).items())[1:]))
    with pytest.raises(posbias.InputError, match="do not give the corrected model's logits"):
        made("gains", model).export(model, tmp_path)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("correction.json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "newer posbias"),
        ("correction.json", lambda data: data[:-9], "damaged"),
        ("correction.json", lambda data: b"[]", "damaged"),
        ("correction.safetensors", lambda data: data[:-1] + b"\1", "damaged"),
    ],
)
def test_damaged_and_newer_corrections_are_named(name, change, words, tmp_path):
    path = made("gains", tiny("llama")).save(tmp_path) / name
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(posbias.InputError, match=words):
        load(tmp_path)


ASKING = {"tokenizer": tokenizer(), "template": "{context}{question}", "items": 3, "positions": 3, "trials": 1}


@pytest.mark.parametrize("method", ["gains", "lora"])
def test_commands_with_a_correction_equal_those_on_its_export(method, tmp_path):
    model = tiny("llama")
    correction = made(method, model)
    exported = AutoModelForCausalLM.from_pretrained(correction.export(model, tmp_path))
    for command, names, options in (
        ("profile", ["gradient", "adaptive", "blank_out"], {"blank_out": True}),
        ("adjoint", ["influence"], {}),
    ):
        ours, theirs = run(command, model, correction=correction, **options), run(command, exported, **options)
        for name in names:
            oracle.assert_close(ours.profiles[name], theirs.profiles[name], 1e-3, name)
    ours, theirs = posbias.retrieve(model, correction=correction, **ASKING), posbias.retrieve(exported, **ASKING)
    assert [row["reply"] for row in ours.rows] == [row["reply"] for row in theirs.rows]


@pytest.mark.parametrize(
    ("method", "family"), [("rope", "llama"), ("bias", "llama"), ("bias", "gemma2"), ("bias", "bloom")]
)
def test_commands_measure_a_correction_that_does_not_fold(method, family):
    model = tiny(family)
    correction = made(method, model)
    row = run("profile", model, correction=correction, blank_out=True, kernel="contribution").rows[0]
    asked = posbias.retrieve(model, correction=correction, influence_trials=0, **ASKING).rows[0]
    with correction(model):
        gradient = oracle.embedding_gradient(model, row["tokens"], lambda scores: scores.softmax(-1).max())
        whole = torch.tensor([[*asked["tokens"], *asked["answer_tokens"]]])
        logs = logits(model, whole)[0, len(asked["tokens"]) - 1 : -1].log_softmax(-1)
    oracle.assert_close(row["gradient"], gradient.norm(dim=-1).numpy())
    assert "adaptive" in row and not np.allclose(row["gradient"], oracle.gradient(model, row["tokens"]), rtol=1e-2)
    assert asked["log_probability"] == pytest.approx(
        logs[range(len(logs)), asked["answer_tokens"]].sum().item(), rel=1e-4
    )


@pytest.mark.parametrize("method", MAKERS)
def test_corrections_saved_in_format_1_give_the_logits_that_they_gave(method):
    model = AutoModelForCausalLM.from_pretrained(Path(__file__).parents[1] / "release" / "ecf125e" / "model")
    folder = Path(__file__).parents[1] / "corrections" / "format1" / method
    with load(folder)(model):
        found = logits(model, torch.arange(4, 28)[None])[0, -1, :8]
    assert found.tolist() == pytest.approx(json.loads((folder / "logits.json").read_text()), abs=1e-4)


def test_the_flag_and_resuming_with_another_correction(model_folder, tmp_path, cli):
    made("gains", tiny("llama")).save(tmp_path / "gains")
    flags = ["--length", 16, "--prompts", 2, "--dtype", "float32", "--json", "--out", tmp_path / "out"]
    settings = json.loads(cli("profile", model_folder, *flags, "--correction", tmp_path / "gains")[1])["settings"]
    assert settings["correction"].startswith("gains ")
    assert "correction was" in cli("profile", model_folder, *flags)[2]
    assert "not a saved correction" in cli("profile", model_folder, "--correction", tmp_path)[2]
