"""Several questions to one context, and the decoder that reads such a context once."""

import re
from collections import Counter, defaultdict
from itertools import groupby

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import posbias
from posbias.models.cpu import attention_fused
from posbias.models.decoding import forest, shared_prefix
from posbias.models.decoding.checks import sharing_of
from posbias.models.decoding.drafts import draft
from posbias.models.decoding.generation import ReplyRequest
from posbias.models.decoding.shared_prefix import decode_together
from posbias.models.decoding.trees import trees_of
from posbias.models.tap.attention import Attention
from tests import oracle
from tests.accuracy.test_generation import ask, assert_plain
from tests.corrections.test_corrections import made
from tests.mock_server import serving
from tests.tiny_models import tiny, tokenizer

BARE = [{"question": f"Q{n}?", "answer": f"x{n}", "context": f"It is x{n}."} for n in range(300)]


def rows_of(**options):
    return posbias.retrieve(lambda prompt: "", quiet=True, **options).rows


def context_of(row):
    return row["prompt"].rpartition("\n\n")[0]


@pytest.mark.parametrize("options", [{}, {"task": "qa", "data": BARE}, {"length": 400}], ids=["kv", "qa", "length"])
@pytest.mark.parametrize("positions", [2, 3, 5])
def test_a_context_serves_a_question_at_each_slot(options, positions):
    rows = rows_of(trials=24, positions=positions, **options)
    by_context = defaultdict(list)
    for row in rows:
        by_context[context_of(row)].append(row)
        assert row["answers"][0] in row["prompt"][slice(*row["span"])]
        assert len(re.findall(rf"\b{row['answers'][0]}\b", row["prompt"])) == 1
    assert len(by_context) == -(-24 // positions) * positions
    for own in by_context.values():
        assert len({row["slot"] for row in own}) == len({row["question"] for row in own}) == len(own)
        assert len({(row["group"], row["context"]) for row in own}) == 1
    assert [(row["document"], row["slot"]) for row in rows] == [(n, s) for n in range(24) for s in range(positions)]
    assert all(row["place"] == round(row["slot"] * (row["items"] - 1) / (positions - 1)) for row in rows)


@pytest.mark.parametrize("trials", [1, 7, 24, 50])
def test_a_trial_has_the_same_prompts_however_many_follow(trials):
    few, many = ([row["prompt"] for row in rows_of(task="qa", data=BARE, trials=n)] for n in (trials, 120))
    assert few == many[: len(few)]


def test_many_slots_still_leave_several_groups_and_later_groups_grow():
    sizes = Counter(row["group"] for row in rows_of(positions=20, trials=192)[::20])
    assert [size for group, size in sizes.items() if group < 24] == [5, 5, 5, 5, 4] and max(sizes.values()) == 12


def test_questions_whose_passages_answer_each_other_never_share_a_context():
    """Each three have one passage, and every tenth passage also holds the answer of the first."""
    data = [
        {"question": f"Q{n}?", "answer": f"x{n}", "context": f"x{k} x{k + 1} x{k + 2}{' x0' * (k % 10 == 0)}"}
        for n in range(90)
        for k in [n // 3 * 3]
    ]
    rows = rows_of(task="qa", data=data, trials=48)
    assert all("group" in row for row in rows)
    for row in rows:
        lines = [line for line in row["prompt"].splitlines() if re.search(rf"\b{row['answers'][0]}\b", line)]
        assert len(lines) == 1


def test_rows_with_their_own_distractors_and_too_few_for_a_group_are_asked_alone():
    own = [{**row, "distractors": [f"No {k}." for k in range(4)]} for row in BARE[:10]]
    assert not any("group" in row for row in rows_of(task="qa", data=own, trials=10))
    # Each of the last five passages holds the answer of one of the first five, so none suits their whole group.
    tight = [{**row, "context": row["context"] + f" x{n - 5}" * (n >= 5)} for n, row in enumerate(BARE[:10])]
    rows = rows_of(task="qa", data=tight, trials=5, items=8)
    assert {row["items"] for row in rows} == {8} and not any("group" in row for row in rows)


def test_a_server_gets_the_questions_of_a_context_one_after_another():
    with serving() as server:
        posbias.retrieve("m", base_url=server.url, trials=10, concurrency=1, baselines=False, quiet=True)
    contexts = [context_of({"prompt": body["messages"][0]["content"]}) for body in server.bodies]
    assert [len(list(run)) for _, run in groupby(contexts)] == [5] * 10


def test_a_local_model_reads_each_context_once_and_replies_as_generate_does():
    model, read = tiny("llama", max_position_embeddings=1024), []
    with model.model.embed_tokens.register_forward_hook(lambda _, tokens, __: read.append(tokens[0].numel())):
        result = ask(model, items=30, positions=5, trials=20, baselines=False, max_new_tokens=3)
    assert sum(read) < 0.3 * sum(row["token_count"] for row in result.rows)
    assert_plain(result, model, every=7)


@given(st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=9), max_size=40), st.booleans())
def test_trees_hold_each_prompt_once_and_their_trunks_are_shared(prompts, may_branch):
    trees = list(trees_of(prompts, may_branch=may_branch))
    assert [place for tree in trees for place in tree.members] == list(range(len(prompts)))
    for members, trunk in trees:
        assert len({tuple(prompts[place][:trunk]) for place in members}) == 1
        assert all(len(prompts[place]) > trunk for place in members) and (may_branch or len(members) == 1)


def test_a_draft_goes_on_as_the_text_did_before():
    assert draft([7, 1, 2, 3, 4, 9, 1, 2], 2) == [3, 4] and draft([5, 1, 2, 1, 2], 5) == [1, 2, 1, 2, 1]
    assert draft([1, 2, 3, 4], 3) == draft([1, 1, 1], 0) == []


def requests_of(count=7, limit=70):
    generator = np.random.default_rng(0)
    trunks = generator.integers(256, size=(3, 30)).tolist()
    tails = (generator.integers(256, size=2 + n).tolist() for n in range(count))
    return [ReplyRequest(trunks[n // 3][n // 3 :] + tail, [3, 4], limit - 9 * n) for n, tail in enumerate(tails)]


def assert_as_alone(model, requests, sharing):
    for request, (reply, logits) in zip(requests, decode_together(model, requests, {256}, sharing), strict=True):
        assert reply.tokens == oracle.reply(model, request.tokens, request.limit)
        expected = oracle.log_probability(model, request.tokens, request.answer)
        assert logits.log_softmax(-1)[[0, 1], request.answer].sum().item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("family", ["llama", "gpt2", "bloom", "mistral"])
def test_long_replies_of_unequal_length_outgrow_the_reserved_room_and_stay_right(family, monkeypatch):
    monkeypatch.setattr(forest, "SPARE", 8)
    model, requests = tiny(family), requests_of()
    sharing = sharing_of(model, requests[0].tokens, 40, 70, onednn=False)
    assert sharing.may_branch == (family in ("llama", "gpt2"))
    assert_as_alone(model, requests, sharing)


def test_right_guesses_save_passes_and_wrong_ones_change_nothing(monkeypatch):
    model, passes, (request,) = tiny("llama"), [], requests_of(1)
    sharing, truth = sharing_of(model, request.tokens, 40, 70, onednn=False), oracle.reply(model, request.tokens, 70)

    def guess(tokens, count):
        written = len(tokens) - len(request.tokens)
        return [token if at % 9 else 0 for at, token in enumerate(truth[written : written + count], written)]

    monkeypatch.setattr(shared_prefix, "draft", guess)
    with model.lm_head.register_forward_hook(lambda *_: passes.append(1)):
        assert decode_together(model, [request], {256}, sharing)[0].reply.tokens == truth
    assert len(truth) == 70 and len(passes) < 25


def test_a_reply_that_outgrows_a_window_is_finished_with_it():
    model, requests = tiny("mistral", sliding_window=50), requests_of(4)
    sharing = sharing_of(model, requests[0].tokens, 40, 5, onednn=False)
    assert sharing.may_branch
    assert_as_alone(model, requests, sharing)


@pytest.mark.parametrize("method", ["bias", "rope", "gains"])
def test_a_corrected_model_shares_contexts_too(method):
    model, requests = tiny("llama"), requests_of(5, 45)
    sharing = sharing_of(model, requests[0].tokens, 40, 45, onednn=False)
    with made(method, tiny("llama"))(model):
        replies = [one.reply.tokens for one in decode_together(model, requests, {256}, sharing)]
        for request, reply in zip(requests, replies, strict=True):
            assert (
                model.generate(torch.tensor([request.tokens]), max_new_tokens=request.limit)[0].tolist()
                == request.tokens + reply
            )
    assert replies != [oracle.reply(model, request.tokens, request.limit) for request in requests]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("family", ["llama", "mistral", "gemma3", "mpt", "lfm2"])
def test_in_16_bits_replies_are_batched_and_differ_only_at_a_tie(family, dtype):
    model, requests = tiny(family).to(dtype), requests_of(6, 55)
    sharing = sharing_of(model, requests[0].tokens, 40, 55, onednn=False)
    assert (sharing and sharing.may_branch) == {"llama": True, "lfm2": None}.get(family, False)
    for request, (reply, _) in zip(
        requests, decode_together(model, requests, {256}, sharing) if sharing else (), strict=False
    ):
        with torch.no_grad():
            logits = model(torch.tensor([request.tokens + reply.tokens[:-1]])).logits[0, -len(reply.tokens) :].float()
        shortfall = logits.amax(-1) - logits[range(len(logits)), reply.tokens]
        assert (shortfall <= 8 * torch.finfo(dtype).eps * logits.abs().amax(-1)).all()


def test_retrieve_batches_in_16_bits():
    assert ask(tiny("llama").bfloat16(), dtype="bfloat16", tokenizer=tokenizer()).to_dict()["settings"]["shared_prefix"]


@pytest.mark.parametrize(
    ("batch", "masks", "rows", "is_added"), [(2, 2, 70, True), (2, 1, 150, False), (1, 1, 150, True)]
)
def test_the_compiled_attention_takes_a_mask(batch, masks, rows, is_added):
    torch.manual_seed(0)
    parts = [torch.randn(batch, *shape, 48, requires_grad=True) for shape in ((4, rows), (2, 150), (2, 150))]
    allowed = (torch.rand(masks, 1, rows, 150) < 0.5).index_fill(3, torch.tensor([0]), True).tril(150 - rows)
    call = Attention(*parts, 0.2, torch.where(allowed, 0.0, torch.finfo().min) if is_added else allowed)
    assert attention_fused.suits(call, with_mask=True) and not attention_fused.suits(call)
    keys, values = (part.repeat_interleave(2, dim=1) for part in parts[1:])
    expected = (0.2 * parts[0] @ keys.mT).masked_fill(~allowed, -torch.inf).softmax(-1) @ values
    pull, found = torch.randn_like(expected), attention_fused.output(call)
    gradients = (torch.autograd.grad(output, parts, pull) for output in (found, expected))
    for ours, theirs in ((found, expected), *zip(*gradients, strict=True)):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
