"""The replies of a local model, against transformers' own `generate` on one prompt at a time."""

import json

import numpy as np
import pytest
import tokenizers
import torch
from transformers import AutoModelForCausalLM

import posbias
from posbias.accuracy.readers.local import Local
from posbias.influence.answer import answer_norms
from posbias.models.decoding import forest, generation, shared_prefix
from posbias.models.loading.tiny import byte_tokenizer
from posbias.models.subject import tapped
from tests import oracle
from tests.tiny_models import FAMILIES, UNTAPPABLE, run, tiny, tiny_family, tokenizer

LOCAL = {
    "tokenizer": tokenizer(),
    "template": "{context}{question}",
    "positions": 3,
    "trials": 2,
    "max_new_tokens": 6,
    "influence_trials": 0,
    "baselines": False,
    "quiet": True,
}


def ask(model, **options):
    return posbias.retrieve(model, **{**LOCAL, **({} if "length" in options else {"items": 3}), **options})


def assert_plain(result, model, every=2):
    steps = result.to_dict()["settings"]["max_new_tokens"]
    for row in result.rows[::every]:
        assert row["reply"] == tokenizer().decode(oracle.reply(model, row["tokens"], steps), skip_special_tokens=True)
        expected = oracle.log_probability(model, row["tokens"], row["answer_tokens"])
        assert row["log_probability"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("family", [*FAMILIES, *UNTAPPABLE])
def test_replies_equal_those_of_generate(family):
    model = tiny(family)
    model.generation_config.eos_token_id = [256, *range(0, 256, 6)]  # so that replies end at different steps
    result = ask(model, length=[70, 110], trials=1)
    assert len({len(row["tokens"]) for row in result.rows}) == 2
    assert_plain(result, model)
    if family in ("gpt2", "llama", "mistral", "bloom", "mamba", "lfm2"):
        assert result.to_dict()["settings"]["shared_prefix"] == (family in FAMILIES)


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_a_checkpoints_generation_settings_do_not_leak_in(family):
    model = tiny(family)
    model.generation_config.update(no_repeat_ngram_size=1, repetition_penalty=1.5, do_sample=True, min_new_tokens=5)
    kept = []
    with model.lm_head.register_forward_hook(lambda _, __, logits: kept.append(logits.shape[1])):
        result = ask(model, max_new_tokens=12)
    assert_plain(result, model)
    assert max(kept) <= 32 < len(result.rows[0]["tokens"]) and model.generation_config.no_repeat_ngram_size == 1


LONG = {"short_factor": [1.0] * 4, "long_factor": [1.0, 4.0, 16.0, 64.0], "original_max_position_embeddings": 75}
ROPES = {
    "longrope": lambda: tiny(
        "phi3",
        sliding_window=None,
        original_max_position_embeddings=75,
        rope_parameters={"rope_type": "longrope", "rope_theta": 1e4, **LONG},
    ),
    "dynamic": lambda: tiny(
        "llama", max_position_embeddings=75, rope_parameters={"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0}
    ),
}


@pytest.mark.parametrize("lengths", [[110, 90, 70], [70]])
@pytest.mark.parametrize("rope", ROPES)
def test_frequencies_that_depend_on_the_length(rope, lengths):
    assert_plain(ask(ROPES[rope](), length=lengths, max_new_tokens=12, trials=1), ROPES[rope](), every=1)


def test_dynamic_rope_forgets_a_longer_prompt_when_measuring_too():
    result = run("profile", ROPES["dynamic"](), prompts=2, data=["ab" * 100, "cd" * 45], whole_prompts=True)
    oracle.assert_close(result.rows[1]["gradient"], oracle.gradient(ROPES["dynamic"](), result.rows[1]["tokens"]))


def test_sparse_attention_with_an_indexer():
    model = tiny_family("deepseek_v32")
    assert_plain(ask(model, trials=1), model)


def test_embeddings_on_disk(model_folder, tmp_path):
    places = {"model.embed_tokens": "disk", **dict.fromkeys(("model.layers", "model.norm", "lm_head"), "cpu")}
    model = AutoModelForCausalLM.from_pretrained(
        model_folder, device_map={**places, "model.rotary_emb": "cpu"}, offload_folder=tmp_path
    )
    assert_plain(ask(model, trials=1), tiny("llama"))


def test_the_check_catches_a_decoder_that_disagrees(monkeypatch):
    model, forward = tiny("llama"), forest._forward
    monkeypatch.setattr(forest, "_forward", lambda *given, position_ids=None, **more: forward(*given, **more))
    result = ask(model, length=[70, 110])
    assert not result.to_dict()["settings"]["shared_prefix"]
    assert_plain(result, model)


def test_a_near_tie_is_decided_by_generate_itself(monkeypatch):
    model, alone = tiny("llama"), []
    monkeypatch.setattr(shared_prefix, "reply_alone", lambda *a: alone.append(a) or generation.reply_alone(*a))
    first = oracle.reply(model, ask(model).rows[0]["tokens"], 1)[0]
    assert not alone
    model.lm_head.weight.data[first + 1] = model.lm_head.weight.data[first] * (1 + 1e-6)
    assert_plain(ask(model), model, every=1)
    assert alone


def test_influence_is_the_gradient_and_a_model_without_one_still_answers():
    model = tiny("llama")
    result = ask(model, influence_trials=1)
    row = result.rows[1]
    assert (row["wording"], row["explained"].strip()) == ("", row["answers"][0])  # it was never right
    oracle.assert_close(row["gradient"], oracle.answer_gradient(model, row["tokens"], row["answer_tokens"].tolist()))
    assert "gradient" not in result.rows[3]
    with model.lm_head.register_forward_hook(lambda _, __, logits: logits.detach()):
        quantised = ask(model, influence_trials=1)
    assert [row["reply"] for row in quantised.rows] == [row["reply"] for row in result.rows]
    assert "influence could not be measured" in " ".join(quantised.to_dict()["warnings"])


def test_influence_is_on_the_answer_in_the_wording_of_a_right_reply_to_the_trial(monkeypatch):
    model, written = tiny("llama"), Local._row

    def right_in_one_slot(self, prompt, *rest):
        reply = f" Its value is '{prompt['answers'][0].upper()}', yes." if prompt["slot"] == 1 else "No idea."
        return {**written(self, prompt, *rest), "reply": reply}

    monkeypatch.setattr(Local, "_row", right_in_one_slot)
    for row in ask(model, influence_trials=2).rows[::2]:
        assert (row["wording"], row["explained"]) == (" Its value is '", row["answers"][0].upper())
        wording, answer = (tokenizer().encode(row[key], add_special_tokens=False) for key in ("wording", "explained"))
        expected = oracle.answer_gradient(model, [*row["tokens"], *wording], answer)
        oracle.assert_close(row["gradient"], expected[: len(row["tokens"])])


def test_influence_on_a_certain_answer_does_not_vanish():
    model, tokens = tiny("llama"), list(range(40, 60))
    model.lm_head.weight.data *= 300
    answer = oracle.reply(model, tokens, 1)
    with tapped(model, np.array(tokens), "model") as subject:
        found = answer_norms(subject, tokens, answer)
    assert oracle.last_logits(model, tokens).softmax(-1).max() == 1
    expected = oracle.embedding_gradient(
        model, tokens, lambda x: (x - x[answer[0]])[torch.arange(len(x)) != answer[0]].exp().sum().log1p()
    ).norm(dim=-1)
    assert found.min() > 0
    oracle.assert_close(found / found.sum(), (expected / expected.sum()).numpy())


@pytest.mark.parametrize(("trials", "positions"), [(4, 8), (8, 3), (8, 8)])
def test_influence_gets_intervals_and_a_correlation_only_from_eight(trials, positions):
    model, sizes = tiny("llama", max_position_embeddings=512), {"length": [190, 220], "positions": positions}
    result = ask(model, trials=8, influence_trials=trials, max_new_tokens=1, **sizes)
    summary = result.to_dict()
    for value in (summary["agreement"]["log_probability"], summary["influence_interval"][0][0]):
        assert (value is not None) == (trials == 8)
    assert ("rank correlation" in result._repr_html_()) == (trials == positions == 8)


def chat(template):
    made = byte_tokenizer()
    made.chat_template = template
    return made


def seen(result):
    return tokenizer().decode(result.rows[0]["tokens"]).replace(result.rows[0]["prompt"], "…")


def test_chat_template_token_positions_and_refusal():
    made = chat("<|end|>U:{{ messages[0].content }}{% if add_generation_prompt %}A:{% endif %}")
    made.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<|end|> $A", special_tokens=[("<|end|>", 256)]
    )
    for chat_template, expected in ((True, "<|end|>U:…A:"), (False, "<|end|>…")):
        result = ask(tiny("llama"), tokenizer=made, chat_template=chat_template)
        assert seen(result) == expected
        for row in result.rows:
            item = made.decode(row["tokens"][row["token_start"] : row["token_stop"]])
            assert item == row["prompt"][slice(*row["span"])]
    with pytest.raises(posbias.InputError, match="do not fit"):
        ask(tiny("llama"), items=6)


def test_a_template_that_is_only_in_the_processors_file(tmp_path):
    for part in (tiny("llama"), tokenizer()):
        part.save_pretrained(tmp_path)
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": "U:{{ messages[0].content }} A:"}))
    assert seen(ask(tmp_path, tokenizer=None)) == "U:… A:"


def test_a_template_that_wants_parts_and_one_that_drops_the_prompt():
    parts = (
        "U:{% for part in messages[0].content %}{% if part.type == 'text' %}{{ part.text }}{% endif %}{% endfor %} A:"
    )
    assert seen(ask(tiny("llama"), tokenizer=chat(parts))) == "U:… A:"
    with pytest.raises(posbias.InputError, match="leaves out the user's message"):
        ask(tiny("llama"), tokenizer=chat("U: A:"))


def test_a_template_with_a_clock_is_extended_later(tmp_path):
    made, model = chat("{{ strftime_now('%S.%f') }} U:{{ messages[0].content }} A:"), tiny("llama")
    ask(model, tokenizer=made, out=tmp_path)
    rows = ask(model, tokenizer=made, out=tmp_path, trials=3).rows
    assert len(rows) == 9 and len({made.decode(row["tokens"][:9]) for row in rows}) == 1


def test_a_template_that_opens_a_think_block(cli, tmp_path):
    made = chat("U:{{ messages[0].content }} A:<think>\n{% if enable_thinking is false %}</think>\n{% endif %}")
    model = tiny("llama", max_position_embeddings=160)
    summary = ask(model, tokenizer=made, max_new_tokens=None, trials=1).to_dict()
    assert summary["settings"]["max_new_tokens"] == 160 - summary["prompt_tokens"] > 6 + 32
    assert summary["counts"]["cut_off"] == [1, 1, 1] and "log_probability" not in summary
    assert "enable_thinking" in summary["warnings"][0]
    for part in (model, made):
        part.save_pretrained(tmp_path)
    flags = ["--template", "{context}{question}", "--items", 3, "--positions", 2, "--trials", 1, "--json"]
    summary = json.loads(cli("retrieve", tmp_path, *flags, "--template-options", '{"enable_thinking": false}')[1])
    assert summary["settings"]["max_new_tokens"] == 6 + 32 and "log_probability" in summary
    assert not json.loads(cli("retrieve", tmp_path, *flags, "--no-chat-template")[1])["settings"]["chat_template"]


def writing(monkeypatch, made, text):
    """Have the model reply with `text`, with the answer in its braces, for as long as it gets room."""

    def decoded(model, request, stops):
        reply = generation.Reply(request, stops)
        for token in made.encode(text.format(made.decode(request.answer).strip())):
            if not reply.is_done:
                reply.add(token)
        return generation.Decoded(reply, torch.zeros(len(request.answer), 260))

    monkeypatch.setattr("posbias.accuracy.readers.local.sharing_of", lambda *_, **__: None)
    monkeypatch.setattr("posbias.accuracy.readers.local.decode_alone", decoded)


def test_special_tokens_that_mark_reasoning_are_kept(monkeypatch):
    made = byte_tokenizer()
    made.add_special_tokens({"additional_special_tokens": ["<think>", "</think>", "<other>"]})

    writing(monkeypatch, made, "<think>{}?</think><other>No.<|end|>")
    result = ask(tiny("llama"), tokenizer=made, max_new_tokens=20)
    assert result.rows[0]["reply"] == f"<think>{result.rows[0]['answers'][0]}?</think>No."
    assert result.to_dict()["accuracy"] == [0, 0, 0] and "log_probability" not in result.to_dict()


def test_the_budget_fits_the_longest_answer_of_all_trials(tmp_path, monkeypatch):
    answers = ["x" * (60 if n == 9 else 2) + str(n) for n in range(10)]
    rows = [{"question": "?", "answer": answer, "context": answer} for answer in answers]
    options = {"task": "qa", "data": rows, "items": 2, "positions": 2, "max_new_tokens": None}
    monkeypatch.setattr("posbias.accuracy.readers.local.more_room", lambda *_, **__: None)
    model = tiny("llama", max_position_embeddings=256)
    assert ask(model, out=tmp_path, **options).to_dict()["settings"]["max_new_tokens"] == 3 + 32
    extended = ask(model, trials=10, out=tmp_path, **options)
    assert extended.to_dict()["settings"]["max_new_tokens"] == 61 + 32
    assert_plain(extended, model, every=10)


def test_a_reply_that_is_cut_before_its_answer_gets_more_room_as_far_as_the_context_allows():
    model = tiny("llama", max_position_embeddings=160)
    result = ask(model, max_new_tokens=None, trials=1)
    longer = [row for row in result.rows if row["max_new_tokens"] > result.to_dict()["settings"]["max_new_tokens"]]
    assert longer
    for row in longer:
        reply = oracle.reply(model, row["tokens"], 160 - row["token_count"])
        assert row["reply"] == tokenizer().decode(reply, skip_special_tokens=True)


@pytest.mark.parametrize(("limit", "accuracy"), [(None, 1), (40, 0)])
def test_a_wordy_model_is_right_unless_the_user_has_fixed_the_limit(limit, accuracy, monkeypatch):
    writing(monkeypatch, byte_tokenizer(), "The table has many rows, and the one that you want says {}.<|end|>")
    model = tiny("llama", max_position_embeddings=256)
    assert ask(model, tokenizer=byte_tokenizer(), max_new_tokens=limit).to_dict()["overall"] == accuracy


@pytest.mark.parametrize("failure", [MemoryError(), torch.OutOfMemoryError("out of memory")], ids=["cpu", "device"])
def test_the_accuracy_is_reported_when_the_influence_does_not_fit(failure, monkeypatch):
    def fail(*_):
        raise failure

    monkeypatch.setattr("posbias.accuracy.retrieve.influence.answer_norms", fail)
    summary = ask(tiny("llama"), influence_trials=1).to_dict()
    assert summary["accuracy"] == [0, 0, 0] and "influence could not be measured" in " ".join(summary["warnings"])


def test_the_accuracy_is_reported_when_the_influence_fails_within_a_trial(monkeypatch):
    calls = []

    def fail_later(*arguments):
        calls.append(1)
        if len(calls) > 5:
            raise RuntimeError("no gradient")
        return answer_norms(*arguments)

    monkeypatch.setattr("posbias.accuracy.retrieve.influence.answer_norms", fail_later)
    summary = ask(tiny("llama"), influence_trials=2, batch_size=1).to_dict()
    assert summary["accuracy"] == [0, 0, 0] and summary["influence_prompts"] == 5
