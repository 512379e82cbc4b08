import copy
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import posbias
from posbias.influence import dtype_trial, measuring
from posbias.influence import measurement as profile
from posbias.influence.kernels import contribution_tiled
from posbias.influence.kernels.base import Tile, normalised
from posbias.influence.kernels.contribution_fused import FusedScorer
from posbias.models.cpu import attention_fused, fast, lean
from posbias.models.loading import machine
from posbias.models.tap.attention import Attention
from posbias.stats.distances import rebin, w1
from posbias.theory.mixing import mixing
from tests import oracle
from tests.tiny_models import run, texts, tiny, tokenizer


def test_gradient_equals_finite_differences():
    model = tiny("gpt2").double()
    row = run("profile", model, prompts=1, length=4, dtype="auto").rows[0]
    steps = 1e-5 * torch.eye(4 * 48, dtype=torch.float64).view(-1, 4, 48)
    embeddings = model.get_input_embeddings()(torch.tensor(row["tokens"]))
    with torch.no_grad():
        up, down = (model(inputs_embeds=embeddings + s).logits[:, -1].softmax(-1) for s in (steps, -steps))
    slopes = ((up - down)[:, row["explained"]] / 2e-5).view(4, 48)
    np.testing.assert_allclose(row["gradient"], slopes.norm(dim=1), rtol=1e-6)


def test_profiles_average_raw_norms_and_per_prompt_rollouts():
    model = tiny("llama")
    result = run("profile", model, prompts=4)
    rows = [oracle.row(model, row["tokens"]) for row in result.rows]
    for row, saved in zip(rows, result.rows, strict=True):
        row["token_energy"] = oracle.row(model, saved["tokens"], rule="token-energy", drop_sink=True)["adaptive"]
    means = {name: np.mean([row[name] for row in rows], axis=0) for name in rows[0]}
    for name, found in result.profiles.items():
        oracle.assert_close(found, means[name] / means[name].sum())
    oracle.assert_close(result.to_dict()["mixing"], means["mixing"])


@pytest.mark.parametrize("family", ["gpt2", "gpt_oss"])
def test_batch_size_and_checkpointing_change_nothing(family, monkeypatch):
    model = tiny(family)
    results = [run("profile", model, prompts=5, batch_size=size) for size in (1, 3)]
    monkeypatch.setattr(measuring, "passes_that_fit", lambda *_: 0)
    results.append(run("profile", model, prompts=5))
    assert [r.to_dict()["settings"]["checkpointing"] for r in results] == [False, False, True]
    for other in results[1:]:
        for name, expected in results[0].profiles.items():
            oracle.assert_close(other.profiles[name], expected, 1e-4)


@given(
    st.integers(1, 3),
    st.integers(1, 3),
    st.sets(st.integers(0, 59), min_size=1, max_size=50),
    st.integers(1, 140),
    st.integers(1, 9),
    st.sampled_from([0, 30_000, 10**9]),
)
def test_fused_and_tiled_scores_equal_the_dense_ones(groups, repeats, rows, width, size, room):
    torch.manual_seed(width)
    heads, rows = groups * repeats, np.array(sorted(rows))
    probabilities = (3 * torch.randn(heads, 60, 60)).softmax(-1).tril()
    values, weight = torch.randn(groups, 60, size), torch.randn(heads * size, width)
    repeated = values.repeat_interleave(repeats, dim=0)
    outputs = (probabilities @ repeated).transpose(0, 1).flatten(1) @ weight
    expected = oracle.contribution_scores(probabilities.double(), repeated.double(), weight.double())
    for kind in (contribution_tiled.Scorer, FusedScorer):
        scorer = kind(values, kind.arranged(weight), heads, room)
        for some in np.array_split(rows, min(len(rows), 2)):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(contribution_tiled, "TILE", 3 * len(rows) * width)
                found = scorer.scores(probabilities[:, some, : some[-1] + 1], some, outputs[some])
            np.testing.assert_allclose(
                found, expected[some, : some[-1] + 1], atol=1e-5 * outputs.abs().sum(dim=1).max().item()
            )
            assert not found[np.arange(some[-1] + 1) > some[:, None]].any()


@pytest.mark.parametrize("kind", [contribution_tiled.Scorer, FusedScorer])
@pytest.mark.parametrize("room", [0, 10**6])
def test_values_are_projected_once_where_there_is_room(kind, room):
    values, rows = torch.randn(2, 20, 4), np.arange(20)
    arguments = torch.rand(2, 20, 20).tril(), rows, torch.randn(20, 8)
    scorer = kind(values, kind.arranged(torch.randn(8, 8)), 2, room)
    first = scorer.scores(*arguments)
    values.zero_()
    assert first.any() and scorer.scores(*arguments).equal(first) == bool(room)


@given(
    st.integers(1, 2),
    st.integers(1, 3),
    st.sampled_from([1, 7, 64, 150]),
    st.sampled_from([0, 3, 70]),
    st.sampled_from([5, 64, 80]),
    st.sampled_from([0.1, 3.0]),
)
def test_fused_attention_and_its_gradient_equal_the_dense_ones(groups, repeats, rows, offset, size, scaling):
    torch.manual_seed(size)
    query = torch.randn(2, rows, groups * repeats, size, requires_grad=True).transpose(1, 2)
    key, value = torch.randn(2, 2, groups, rows + offset, size, requires_grad=True)
    scores = scaling * query.double() @ key.double().repeat_interleave(repeats, dim=1).mT
    probabilities = (scores + torch.full_like(scores, -torch.inf).triu(offset + 1)).softmax(-1)
    expected = probabilities @ value.double().repeat_interleave(repeats, dim=1)
    call, probe = Attention(query, key, value, scaling), torch.randn(expected.shape)
    found, some = attention_fused.output(call), np.unique(np.random.default_rng(size).integers(rows, size=rows))
    gradients = (torch.autograd.grad((y * probe).sum(), [query, key, value]) for y in (found, expected))
    for ours, dense in (
        (found, expected),
        (attention_fused.probabilities(call, np.arange(rows)), probabilities),
        (attention_fused.probabilities(call, some), probabilities[:, :, some, : some[-1] + offset + 1]),
        *zip(*gradients, strict=True),
    ):
        torch.testing.assert_close(ours, dense.float(), rtol=0, atol=2e-4 * max(dense.abs().max().item(), 1))


def test_the_tiled_path_end_to_end(monkeypatch):
    monkeypatch.setattr(contribution_tiled, "TILE", 3000)
    model = tiny("qwen2")
    row = run("profile", model, dtype="float64").rows[0]
    oracle.assert_close(row["adaptive"], oracle.row(model, row["tokens"])["adaptive"])


def test_degenerate_rows_and_streams():
    tile = normalised(Tile(0, np.array([1, 2]), torch.tensor([[[0.0, 0, 0], [1, 0, 3]]])))
    np.testing.assert_array_equal(tile.scores[0], [[0, 1, 0], [0.25, 0, 0.75]])
    assert mixing(np.array([[4.0, 4, -4], [9, 16, 0], [4, 0, 0]]), "norm-shapley") == pytest.approx([0.5, 0.6, 0])


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_tuned_cpu_path_equals_the_plain_one(family, monkeypatch):
    monkeypatch.setattr(machine, "onednn_is_faster", lambda: True)
    monkeypatch.setattr(fast, "_FEWEST_WEIGHTS", 0)
    model, options = tiny(family, hidden_size=240), {"prompts": 1, "length": 70, "data": texts(1, 80)}
    with torch.profiler.profile() as trace:
        row = run("profile", model, blank_out=True, **options).rows[0]
    assert {"mkldnn::_linear_pointwise", "_AttendBackward"} <= {event.key for event in trace.key_averages()}
    for name, expected in oracle.row(model, row["tokens"]).items():
        oracle.assert_close(row[name], expected, name=name)
    oracle.assert_close(row["blank_out"], oracle.blank_out(model, row["tokens"]), 1e-2)
    tuned = run("adjoint", model, rate=True, **options).rows[0]
    monkeypatch.setattr(machine, "onednn_is_faster", lambda: False)
    for name, expected in run("adjoint", model, rate=True, **options).rows[0].items():
        oracle.assert_close(tuned[name], expected, 1e-2, name)


def test_long_prompts_get_the_compiled_attention_without_onednn(monkeypatch):
    monkeypatch.setattr(machine, "onednn_is_faster", lambda: False)
    monkeypatch.setattr("posbias.models.cpu.attention.LONG_PROMPT", 70)
    model, lengths, output = tiny("llama", hidden_size=240), set(), attention_fused.output
    monkeypatch.setattr(attention_fused, "output", lambda call: lengths.add(call.length) or output(call))
    for length in (69, 70):
        (row,) = run("profile", model, 1, length, data=texts(1, 80), rollout=False).rows
        oracle.assert_close(row["gradient"], oracle.gradient(model, row["tokens"]))
    assert lengths == {70}


@pytest.mark.parametrize(
    ("family", "stand_ins"),
    [
        ("llama", "_Norm _Rotation"),
        ("qwen3", "_Norm _Rotation"),
        ("gemma2", "_Rotation"),
        ("cohere", ""),
        ("gpt_neox", ""),
    ],
)
def test_lean_layers_stand_in_only_for_their_equals(family, stand_ins, monkeypatch):
    """Gemma's norm adds 1 to its weight, Cohere's takes off the mean and turns neighbours, and NeoX turns a part."""
    model = tiny(family)
    expected = run("profile", model, prompts=2, heads=True).rows[1]
    monkeypatch.setattr(lean, "FEWEST_ENTRIES", 0)
    used = set()
    for name in ("_Norm", "_Rotation"):
        function = getattr(lean, name)
        monkeypatch.setattr(lean, name.lower(), lambda *a, f=function: used.add(f.__name__) or f.apply(*a))
    found = run("profile", model, prompts=2, heads=True)
    with fast.fast_layers(model.requires_grad_(False), onednn=False):
        used.clear()
        model(torch.arange(9)[None])
    assert used == set(stand_ins.split())
    for name in ("gradient", "adaptive", "head_slopes"):
        assert np.linalg.norm(found.rows[1][name] - expected[name]) < 1e-4 * np.linalg.norm(expected[name]), name


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_bfloat16_head_gets_one_matrix(family):
    """For a slice of the positions, PyTorch takes a product of batches, which is far slower."""
    model, tokens = tiny(family).bfloat16().requires_grad_(False), torch.arange(18).view(2, 9)
    expected = model(tokens).logits[:, -2:]
    with fast.fast_layers(model, onednn=False), torch.profiler.profile(record_shapes=True) as profiler:
        found = model(tokens, logits_to_keep=2).logits
    shapes = [event.input_shapes for event in profiler.events() if event.name == "aten::linear"]
    assert shapes[-1][0] == [4, model.config.hidden_size]
    assert found.shape == expected.shape and (found - expected).norm() < 0.03 * expected.norm()


def state_of(model):
    return (
        [
            (n, w.dtype, w.requires_grad, w.data_ptr(), w.sum().item(), None if w.grad is None else w.grad.sum().item())
            for n, w in model.named_parameters()
        ],
        [(m.training, sorted(vars(m)), len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()],
        model.config._attn_implementation,
        torch.get_rng_state().sum().item(),
        torch.get_num_threads(),
    )


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("profile", {"blank_out": True, "dtype": "bfloat16"}),
        ("profile", {"dtype": "auto"}),
        ("adjoint", {"rate": True, "observability": True}),
        ("intervene", {}),
        ("birth", {"pretrained": True, "steps": 1}),
    ],
)
def test_the_callers_model_is_left_as_it_was(command, options):
    model = tiny("gpt2").train()
    model(torch.tensor([[1, 2, 3]])).logits.sum().backward()  # installs transformers' own lazy hooks too
    model.transformer.wpe.requires_grad_(False)
    model.transformer.h[0].eval()
    before = state_of(model)
    with torch.no_grad():
        run(command, model, **options)
    assert state_of(model) == before


def test_the_model_is_restored_after_a_failure():
    model = tiny("bloom").train()
    model.lm_head.weight.data[5] = torch.nan
    before = repr(state_of(model))
    with pytest.raises(posbias.InputError, match="not finite"):
        run("profile", model, dtype="bfloat16")
    assert repr(state_of(model)) == before


@pytest.mark.parametrize(
    ("speedup", "tolerance", "dtype"), [(9, 1, "bfloat16"), (9, 1e-9, "float32"), (-1, 1, "float32")]
)
def test_auto_dtype_needs_speed_and_accuracy(speedup, tolerance, dtype, monkeypatch):
    monkeypatch.setattr(dtype_trial, "bfloat16_speedup", lambda *_: speedup)
    monkeypatch.setattr(dtype_trial, "_WORTHWHILE", 0)
    monkeypatch.setattr(dtype_trial, "TOLERANCE", tolerance)
    model = tiny("llama")
    result = run("profile", model, dtype="auto")
    assert result.to_dict()["settings"]["dtype"] == dtype and result.to_dict()["settings"]["dtype_reason"]
    np.testing.assert_array_equal(result.profiles["gradient"], run("profile", model, dtype=dtype).profiles["gradient"])


def test_blank_out_stays_in_float32_or_warns(monkeypatch):
    monkeypatch.setattr(measuring, "try_bfloat16", pytest.fail)
    auto, half = (run("profile", tiny("llama"), blank_out=True, dtype=d).to_dict() for d in ("auto", "bfloat16"))
    assert auto["settings"]["dtype"] == "float32" and "16 bits" in half["warnings"][0]


def test_auto_dtype_keeps_stored_bfloat16_where_float32_would_not_fit(tmp_path, monkeypatch):
    tiny("llama").bfloat16().save_pretrained(tmp_path)
    monkeypatch.setattr(machine, "free_memory", lambda _: 1000)
    assert run("profile", tmp_path, dtype="auto").to_dict()["settings"]["loaded_dtype"] == "bfloat16"


def test_auto_batch_size_backs_off(monkeypatch):
    model, original = tiny("llama"), profile.ProfileMeasurement.__call__
    expected = run("profile", model, prompts=7)

    def cramped(self, prompts):
        if len(prompts) > 1 or not self.subject.checkpointing:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return original(self, prompts)

    monkeypatch.setattr(profile.ProfileMeasurement, "__call__", cramped)
    oracle.assert_close(run("profile", model, prompts=7).profiles["adaptive"], expected.profiles["adaptive"])
    with pytest.raises(posbias.PosbiasError, match='batch_size="auto"'):
        run("profile", model, batch_size=2)


def test_says_when_rollouts_dominate(monkeypatch, caplog):
    monkeypatch.setattr("posbias.influence.profile.steps._LONG_RUN_SECONDS", 0)
    monkeypatch.setattr(profile.ProfileMeasurement, "__init__", _with_seconds(profile.ProfileMeasurement.__init__))
    with caplog.at_level("INFO", "posbias"):
        run("profile", tiny("llama"), prompts=4, batch_size=1, quiet=False)
    assert caplog.text.count("`rollout=False`") == 1


def _with_seconds(init):
    return lambda self, *args, **named: init(self, *args, **named, rollout_seconds=1e3)


def test_offloaded_weights_give_the_same_profiles(model_folder, tmp_path):
    places = {"model.embed_tokens": "cpu", "model.rotary_emb": "cpu", "model.norm": "cpu", "lm_head": "cpu"}
    places.update({"model.layers.0": "cpu", "model.layers.1": "disk", "model.layers.2": "disk"})
    model = transformers.AutoModelForCausalLM.from_pretrained(model_folder, device_map=places, offload_folder=tmp_path)
    assert model.model.layers[1].mlp.up_proj.weight.is_meta
    expected = run("profile", model_folder, device_map="auto")
    for result in (run("profile", model, dtype="auto"), run("profile", model_folder, device_map=places)):
        assert result.to_dict()["settings"]["checkpointing"]
        for name, values in expected.profiles.items():
            oracle.assert_close(result.profiles[name], values)


def test_layers_without_gradients_are_named_as_quantisation():
    model = tiny("llama")
    model.model.norm.forward = torch.no_grad()(model.model.norm.forward)
    with pytest.raises(posbias.InputError, match=r"no gradients.*quantised"):
        run("profile", model)


def test_whole_prompts_with_targets(tmp_path):
    model = tiny("gpt2")
    rows = [
        {"text": text[:length] + ":", "answer": "ab"} for text, length in zip(texts(), (9, 30, 30, 17), strict=False)
    ]
    result = run(
        "profile", model, prompts=4, data=rows, length=256, whole_prompts=True, target_column="answer", out=tmp_path
    )
    assert [len(row["tokens"]) for row in result.rows] == [10, 31, 31, 18]
    norms = [oracle.gradient(model, row["tokens"], tokenizer().encode(" ")[0]) for row in result.rows]
    mean = np.mean([rebin(norm, 10) for norm in norms], axis=0)
    oracle.assert_close(result.profiles["gradient"], mean / mean.sum())
    assert "".join(result.to_dict()["examples"][0]["pieces"]) == rows[0]["text"]
    np.testing.assert_array_equal(posbias.load(tmp_path).rows[3]["adaptive"], result.rows[3]["adaptive"])


def test_skip_first_changes_the_regions_only():
    model = tiny("llama")
    whole, skipped = (run("profile", model, length=22, skip_first=k).to_dict() for k in (0, 2))
    rest = np.array(whole["profiles"]["gradient"][2:])
    assert skipped["profiles"] == whole["profiles"]
    assert skipped["shape"]["gradient"]["left"] == pytest.approx(rest[:4].mean() / rest.mean())


def test_few_windows_warn_and_are_never_repeated():
    result = run("profile", tiny("llama"), prompts=50, data=texts(2))
    assert len({row["tokens"].tobytes() for row in result.rows}) == len(result.rows) == 4
    assert "only 4 of the 50" in result.to_dict()["warnings"][0]


def test_precision_stops_early_and_keeps_its_word():
    model, data = tiny("llama"), texts(400, 19)
    early = run("profile", model, prompts=400, data=data, precision=0.01, batch_size=4, rollout=False)
    full = run("profile", model, prompts=400, data=data, rollout=False)
    assert 16 <= len(early.rows) == early.to_dict()["settings"]["prompts"] < 400
    assert w1(early.profiles["gradient"], full.profiles["gradient"]) < 0.015


def test_command_line(cli, model_folder, tmp_path):
    code, out, messages = cli("profile", model_folder, "--length", 32, "--prompts", 10, "--out", tmp_path / "a")
    assert code == 0 and "built-in English text" in messages
    assert "Spearman" in out and "█" in out and str(tmp_path / "a" / "report.html") in out
    code, out, _ = cli("profile", model_folder, "--length", 32, "--prompts", 1, "--no-rollout", "--json")
    summary = json.loads(out, parse_constant=pytest.fail)
    assert (code, list(summary["profiles"]), summary["verdict"]["shape"]) == (0, ["gradient"], "undecided")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--length", 129], "Lower --length"),
        (["--length", 100], "--pack"),
        (["--data", "absent.txt"], "does not exist"),
        (["--device", "cuda:99"], "--device cpu"),
        (["--kernel", "other"], "one of auto"),
        (["--prompts", 0], "at least 1"),
        (["--batch-size", "many"], "whole number"),
        (["--target-column", "x"], "--whole-prompts"),
        (["--ablations", "--length", 100_000], "--ablations needs about"),
    ],
)
def test_mistakes_exit_with_2_and_leave_no_folder(arguments, words, cli, model_folder, corpus, tmp_path):
    code, out, messages = cli(
        "profile", model_folder, "--data", corpus, "--length", 16, "--out", tmp_path / "a", *arguments
    )
    assert (code, out) == (2, "") and words in messages and "Traceback" not in messages
    assert not (tmp_path / "a").exists()


def test_unknown_and_encoder_models(cli, tmp_path):
    transformers.BertConfig(architectures=["BertForMaskedLM"]).save_pretrained(tmp_path / "bert")
    transformers.T5Config().save_pretrained(tmp_path / "t5")
    for name, words in (("bert", "not a causal"), ("t5", "not a causal"), ("absent", "Cannot find the model")):
        code, _, messages = cli("profile", tmp_path / name)
        assert code == 2 and words in messages


def test_start_up_imports_nothing_heavy():
    code = "import sys, posbias, posbias.cli.main; print({'torch', 'numpy', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_inference_mode_and_a_copied_model_work():
    model = tiny("llama")
    expected = run("profile", copy.deepcopy(model), dtype="bfloat16").profiles["gradient"]
    with torch.inference_mode():
        np.testing.assert_array_equal(run("profile", model, dtype="bfloat16").profiles["gradient"], expected)


def test_one_profile_gives_both_rules_and_says_which_fits(tmp_path):
    model = tiny("llama")
    both = run("profile", model, prompts=12, out=tmp_path)
    alone = run("profile", model, prompts=12, mixing_rule="token-energy", drop_sink=True)
    np.testing.assert_allclose(both.profiles["token_energy"], alone.profiles["adaptive"])
    rule, distances = both.to_dict()["rule"], both.to_dict()["distances"]["gradient"]
    assert rule["w1_gain"] == pytest.approx(distances["adaptive"]["w1"] - distances["token_energy"]["w1"])
    assert rule["fits"] == min(("adaptive", "token_energy"), key=lambda name: distances[name]["w1"])
    assert "fits this model better" in (tmp_path / "report.html").read_text()
    assert alone.to_dict()["rule"]["fits"] is None


def test_the_compiled_loops_run_where_no_cache_can_be_written(tmp_path):
    """Numba may look only in a folder that cannot be made."""
    (tmp_path / "file").touch()
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": f"{tmp_path}/file/cache"}
    code = "import posbias, posbias.theory.monotone; print(posbias.predict(layers=2, heads=2, alibi=True).kind)"
    done = subprocess.run([sys.executable, "-c", code], env={**os.environ, **nowhere}, capture_output=True, check=False)
    assert done.stdout == b"predict\n", done.stderr
    sources = Path(posbias.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search(r"jit\(.*cache=", path.read_text())] == ["compiling.py"]
