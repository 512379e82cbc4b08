"""An export is its source, with some tensors replaced."""

import copy
import json

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

import posbias
from posbias.corrections import load
from posbias.models.loading.tiny import byte_tokenizer, randomise
from tests.corrections.test_corrections import logits, made
from tests.fixing.small import SMALL, build, fix, force, small  # noqa: F401
from tests.runs.test_folders import contents, put
from tests.tiny_models import texts, tiny, tokenizer

TEXT = {
    "vocab_size": 264,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "head_dim": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "pad_token_id": 256,
    "eos_token_id": 256,
}
TOWER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 8, "patch_size": 4}
VISION = {
    "gemma3": ({}, {**TOWER, "intermediate_size": 8}),
    "qwen3_5": (
        {"layer_types": ["full_attention"]},
        {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 16},
    ),
    "llama4": (
        {"intermediate_size_mlp": 16, "num_local_experts": 2},
        {**TOWER, "intermediate_size": 32, "vision_output_dim": 8, "projector_input_dim": 8, "projector_output_dim": 8},
    ),
}
FILES = (
    "LICENSE",
    "processor.json",
    "spiece.model",
    "assets/card.png",
    "mmproj.gguf",
    "vad/silero.onnx",
    ".gitattributes",
)


def vision_model(family, folder):
    text, tower = VISION[family]
    config = AutoConfig.for_model(family, text_config={**TEXT, **text}, vision_config=tower)
    randomise(AutoModelForImageTextToText.from_config(config)).save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    weights = load_file(folder / "model.safetensors")
    draft = next(tensor for name, tensor in weights.items() if name.endswith("o_proj.weight")).bfloat16()
    save_file(
        {**weights, "mtp.layers.0.self_attn.o_proj.weight": draft}, folder / "model.safetensors", {"format": "pt"}
    )
    put(folder, *FILES)
    return folder


def tensors(folder):
    read = {".safetensors": load_file, ".bin": torch.load}
    return {(p.name, k): v for p in folder.iterdir() if p.suffix in read for k, v in read[p.suffix](p).items()}


def changed_tensors(source, export):
    """Asserts that nothing else differs."""
    old, new = tensors(source), tensors(export)
    assert {k: (v.dtype, v.shape) for k, v in old.items()} == {k: (v.dtype, v.shape) for k, v in new.items()}
    changed = [key for key in old if not old[key].equal(new[key])]
    shards = {shard for shard, _ in changed}
    before, after = ({k: v for k, v in contents(folder).items() if k not in shards} for folder in (source, export))
    assert before == after
    return [name for _, name in changed]


def assert_exported(source, target, method="gains", dtype=torch.float32):
    model = AutoModelForCausalLM.from_pretrained(source, dtype=dtype)
    correction = made(method, model)
    correction.export(model, target, tokenizer=AutoTokenizer.from_pretrained(source))
    names = changed_tensors(source, target)
    assert names and all("att" in name and "vis" not in name and "mtp" not in name for name in names)
    with correction(model):
        expected = logits(model).float()
    found = logits(AutoModelForCausalLM.from_pretrained(target, dtype=dtype)).float()
    assert (found - expected).norm() < 0.2 * (logits(model) - expected).norm()


@pytest.mark.parametrize("family", VISION)
def test_a_vision_model_keeps_its_class_its_tower_its_draft_head_and_its_files(family, tmp_path):
    assert_exported(vision_model(family, tmp_path / "source"), tmp_path / "export")


def saved(folder, model, **options):
    model.save_pretrained(folder, **options)
    tokenizer().save_pretrained(folder)
    return folder


def test_shards_keep_their_names_and_dtypes_whatever_the_config_says(tmp_path):
    source = saved(tmp_path / "source", tiny("llama").bfloat16(), max_shard_size="20KB")
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps({key: config[key] for key in config if key != "dtype"}))
    assert len(list(source.glob("model-*"))) > 2
    assert_exported(source, tmp_path / "export")


def test_a_model_that_was_loaded_in_16_bits_loses_no_digits_of_its_source(tmp_path):
    assert_exported(saved(tmp_path / "source", tiny("llama")), tmp_path / "export", dtype=torch.bfloat16)


def test_a_checkpoint_in_the_older_format_and_without_the_prefix(tmp_path):
    source = saved(tmp_path / "source", tiny("gpt2"))
    weights = {
        name.removeprefix("transformer."): t.clone() for name, t in load_file(source / "model.safetensors").items()
    }
    (source / "model.safetensors").unlink()
    torch.save(weights, source / "pytorch_model.bin")
    assert_exported(source, tmp_path / "export")


def test_the_uncorrected_weights_in_other_formats_do_not_come_along(tmp_path, caplog):
    source = saved(tmp_path / "source", tiny("llama"))
    expected = contents(source).keys()
    put(source, "pytorch_model.bin", "onnx/model.onnx", "original/consolidated.00.pth", "model.gguf", ".git/HEAD")
    model = AutoModelForCausalLM.from_pretrained(source)
    for name in ("first", "second"):
        assert contents(made("gains", model).export(model, source / name)).keys() == expected
    assert "model.gguf" in caplog.text


def test_what_the_caller_has_changed_in_memory_is_exported_too(tmp_path):
    model, words = AutoModelForCausalLM.from_pretrained(saved(tmp_path / "source", tiny("llama"))), byte_tokenizer()
    words.add_tokens(["<new>"])
    model.resize_token_embeddings(300, mean_resizing=False)
    model.model.norm.weight.data += 1
    model.generation_config.eos_token_id = [3, 4]
    correction = made("gains", model)
    exported = AutoModelForCausalLM.from_pretrained(correction.export(model, tmp_path / "export", tokenizer=words))
    with correction(model):
        torch.testing.assert_close(logits(exported), logits(model), rtol=1e-4, atol=1e-4)
    assert exported.generation_config.eos_token_id == [3, 4]
    assert "<new>" in AutoTokenizer.from_pretrained(tmp_path / "export").get_vocab()


def test_a_fix_beside_its_model_exports_that_model_whole(small, tmp_path, monkeypatch):  # noqa: F811
    force(monkeypatch, "lora")
    source = vision_model("qwen3_5", tmp_path / "source")
    posbias.fix(source, out=source / "fixed", **{**SMALL, "steps": 1, "max_harm": 10})
    (source / "fixed").rename(tmp_path / "fixed")
    (tmp_path / "fixed/model/README.md").unlink()  # the card is the one file that a fix adds
    modules = load(tmp_path / "fixed" / "corrections" / "lora")._method.options["modules"]
    assert len(changed_tensors(source, tmp_path / "fixed" / "model")) == len(modules) == 4


def test_a_trained_vision_model_keeps_its_tower_and_its_files(tmp_path):
    source, options = vision_model("qwen3_5", tmp_path / "source"), {"length": 16, "prompts": 2, "data": texts(40)}
    posbias.train(source, remedy="none", steps=2, batch_size=2, out=tmp_path / "out", quiet=True, **options)
    model = tmp_path / "out" / "models" / "baseline"
    old, new = tensors(source), tensors(model)
    assert old.keys() == new.keys() and contents(model).keys() == contents(source).keys()
    assert all(new[key].equal(old[key].float()) == ("visual" in key[1] or "mtp" in key[1]) for key in old)


def state(model):
    modules = [(name, type(module), sorted(vars(module))) for name, module in model.named_modules()]
    weights = [(name, w.tolist(), w.requires_grad) for name, w in model.named_parameters()]
    return modules, weights, copy.deepcopy(model.config.to_dict())


IA3 = {"target_modules": ["k_proj", "v_proj"], "feedforward_modules": [], "init_ia3_weights": False}


@pytest.mark.parametrize(
    "adapter", [None, peft.IA3Config(**IA3), peft.LoHaConfig(target_modules=["v_proj"])], ids=["plain", "ia3", "loha"]
)
def test_a_callers_model_is_left_as_it_was(adapter, small, tmp_path, monkeypatch):  # noqa: F811
    model = peft.get_peft_model(build(), adapter) if adapter else build()
    force(monkeypatch, "gains")
    before = state(model)
    summary = fix(tmp_path, model, method="lora,gains", steps=1, max_harm=10).to_dict()
    assert state(model) == before and summary["exported"]
