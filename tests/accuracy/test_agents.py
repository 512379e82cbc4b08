"""The tasks `tools` and `chat`, whose prompts are real messages."""

import gzip
import json
import re

import pytest

import posbias
from posbias.accuracy.tasks.tools import do_the_same
from posbias.corpus.tools import tool_of
from tests import oracle
from tests.fixing.small import fix, small  # noqa: F401
from tests.mock_server import completion, error, serving
from tests.tiny_models import tiny, tokenizer

THINGS = [a + b for a in ("ba", "de", "ki", "mo", "su", "ta") for b in ("lun", "rek", "vis", "zom", "pag")]
SCHEMA = {"type": "object", "properties": {"size": {"type": "number"}}}


def tool(thing):
    return {"name": f"{thing}.get", "description": f"Get a {thing}.", "parameters": SCHEMA}


def requests(**more):
    return [
        {"question": f"One {thing} of size 2.", "tool": f"{thing}.get", "arguments": {"size": 2}, **more}
        for thing in THINGS
    ]


def with_own_tools():
    return [{**row, "tools": [tool(thing)]} for row, thing in zip(requests(), THINGS, strict=True)]


def ask(model, task="tools", **options):
    return posbias.retrieve(model, task=task, **{"trials": 8, "quiet": True, **options})


def finds_the_first(count, size=2):
    def agent(question, tools):
        names = [one["function"]["name"] for one in tools[:count]]
        name = next((name for name in names if name.removesuffix(".get") in question), names[0])
        return {"content": None, "tool_calls": [{"name": name, "args": {"size": size}}]}

    return agent


def test_the_right_tool_moves_and_its_call_is_scored():
    result = ask(finds_the_first(3), data=with_own_tools(), items=9)
    assert result.to_dict()["accuracy"] == [1, 1, 0, 0, 0] and result.to_dict()["alone"] == 1
    for row in result.rows:
        names = [one["function"]["name"] for one in row["tools"]]
        assert len(set(names)) == 9 and names.index(row["answers"][0]) == 2 * row["slot"]
    with pytest.raises(posbias.GateError) as caught:
        ask(finds_the_first(9, size=3), data=with_own_tools(), items=9, fail_under=0.5)
    summary = caught.value.result.to_dict()
    assert (summary["overall"], summary["by_kind"][0]["overall"], summary["no_call"]) == (0, 1, 0)
    assert summary["by_kind"][0]["counts"]["correct"] == summary["counts"]["wrong"]
    assert ask(finds_the_first(9, size=3), data=with_own_tools(), items=9, scorer="name").to_dict()["overall"] == 1


def as_mcp(one):
    return {"name": one["name"], "description": one["description"], "inputSchema": one["parameters"]}


LISTS = {
    "plain": lambda tools: tools,
    "openai": lambda tools: [{"type": "function", "function": one} for one in tools],
    "responses": lambda tools: [{"type": "function", **one} for one in tools],
    "mcp": lambda tools: {"tools": list(map(as_mcp, tools)), "nextCursor": None},
    "rpc": lambda tools: {"jsonrpc": "2.0", "id": 1, "result": {"tools": list(map(as_mcp, tools))}},
}


@pytest.mark.parametrize("layout", LISTS)
def test_a_list_of_tools_is_offered_whole_in_each_layout(layout, tmp_path):
    (path := tmp_path / "tools.json").write_text(json.dumps(LISTS[layout](list(map(tool, THINGS))), indent=1))
    for options in ({"data": requests(), "tools": path}, {"data": path}):
        result = ask(finds_the_first(30), **options)
        offered = sorted((one["function"] for one in result.rows[0]["tools"]), key=lambda one: one["name"])
        assert offered == list(map(tool, sorted(THINGS))) and result.to_dict()["overall"] == 1
        assert any("no requests" in one for one in result.to_dict()["warnings"]) == ("tools" not in options)


def test_a_logged_call_in_openais_form_is_the_right_one():
    def logged(thing):
        call = {"type": "function", "function": {"name": f"{thing}.get", "arguments": '{"size": 2}'}}
        said = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"One {thing}."}]
        return {"messages": [*said, {"role": "assistant", "tool_calls": [call]}], "tools": [tool(thing)]}

    prompts = []
    ask(lambda prompt: prompts.append(prompt), data=list(map(logged, THINGS)), system="You route.", items=5)
    assert [one["content"] for one in prompts[0].messages] == ["You route.\n\nBe brief.", "One balun."]
    assert len(prompts[0].tools) == 5
    assert ask(finds_the_first(5, size=1), data=list(map(logged, THINGS)), items=5).to_dict()["overall"] == 0


def test_the_last_request_of_a_logged_chat_counts_and_few_tools_are_all_offered():
    def called(thing):
        return {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": f"{thing}.get"}}]}

    def row(thing):
        earlier = [{"role": "user", "content": "Ping."}, called("x"), {"role": "tool", "content": "ok"}]
        later = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": f"One {thing}."}, called(thing)]
        return {"messages": earlier + later, "tools": [tool(thing), {"type": "function", "function": {"name": "ping"}}]}

    result = ask(finds_the_first(7), data=list(map(row, THINGS[:6])))
    assert (result.to_dict()["overall"], result.to_dict()["items"]) == (1, 7)
    assert [one["content"] for one in result.rows[0]["messages"]] == ["Ping.", "Done.", "One balun."]


def test_requests_are_read_after_a_very_long_list(monkeypatch):
    monkeypatch.setattr("posbias.accuracy.tasks.tools._POOL", 10)
    rows = ask(str, data=requests(answer="Here it is."), tools=list(map(tool, THINGS)), trials=1).rows
    assert rows[0]["question"] == "One balun of size 2."


def test_a_server_gets_tools_under_names_that_it_takes():
    """The first two would get one name."""
    tools = [{**tool("balun"), "name": name} for name in ("balun.get", "balun_get", "x" * 70 + "y", "x" * 71, "ünï")]
    rows = [{"question": f"Call number {n % 5}, try {n}.", "tool": tools[n % 5]["name"]} for n in range(8)]
    tools = [{**one, "description": f"number {n}"} for n, one in enumerate(tools)]
    with serving() as server:

        def respond(prompt):
            sent = {one["function"]["name"]: one["function"]["description"] for one in server.body["tools"]}
            if len(sent) < len(server.body["tools"]) or not all(
                re.fullmatch(r"[\w-]{1,64}", n, re.ASCII) for n in sent
            ):
                return error(400)
            call = {"function": {"name": next(n for n in sent if sent[n] in prompt), "arguments": "{}"}}
            return 200, {
                "choices": [{"finish_reason": "tool_calls", "message": {"content": None, "tool_calls": [call]}}]
            }

        server.respond = respond
        result = ask("m", data=rows, tools=tools, base_url=server.url)
        assert result.to_dict()["overall"] == 1 and all(row["called"] == row["answers"] for row in result.rows)
        assert server.bodies[0]["messages"] == [{"role": "user", "content": rows[0]["question"]}]
        server.respond = lambda prompt: completion("Hello.", usage={"prompt_tokens": 9, "completion_tokens": 2})
        with pytest.raises(posbias.InputError, match=r"leaves the tools out.*overwrite[^.]*\.$"):
            ask("m", data=rows, tools=tools, base_url=server.url)


TURNS = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>"
WITH_TOOLS = "{% for t in tools or [] %}[{{ t.function.name }}: {{ t.function.description }}]{% endfor %}" + TURNS


def chatting(template):
    words = tokenizer()
    words = type(words)(tokenizer_object=words.backend_tokenizer, eos_token=words.eos_token)
    words.chat_template = template
    return {"tokenizer": words, "max_new_tokens": 2, "influence_trials": 1, "positions": 3}


@pytest.mark.parametrize(("task", "template"), [("tools", WITH_TOOLS), ("tools", TURNS), ("chat", TURNS)])
def test_a_local_model_reads_what_its_chat_template_makes_of_the_messages(task, template):
    model, options = tiny("llama", max_position_embeddings=4096), chatting(template)
    result = ask(model, task, data=with_own_tools() if task == "tools" else None, items=3, trials=3, **options)
    words, is_listed = options["tokenizer"], (task, template) == ("tools", TURNS)
    for row in result.rows:
        text = words.apply_chat_template(row["messages"], tools=row.get("tools"), tokenize=False)
        assert words.decode(row["tokens"]).endswith(text) and (words.decode(row["tokens"]) == text) != is_listed
        assert row["reply"] == words.decode(oracle.reply(model, row["tokens"], 2), skip_special_tokens=True)
        assert row["answers"][0][2:] in words.decode(row["tokens"][row["token_start"] : row["token_stop"]])
    assert any("system message" in one for one in result.to_dict()["warnings"]) == is_listed


def test_a_conversation_fills_a_length_with_its_template():
    result = ask(tiny("llama", max_position_embeddings=4096), "chat", length=1500, trials=2, **chatting(TURNS))
    assert all(1150 < len(row["tokens"]) <= 1500 for row in result.rows)


def test_bfcl_reads_as_it_is_and_its_own_answers_are_right(shared):
    path = shared / "data" / "bfcl-multiple.jsonl.gz"
    truths = {
        row["question"][0][-1]["content"].strip(): row["ground_truth"][0]
        for row in map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
    }

    def plain(value):
        if isinstance(value, dict):
            return {key: plain(own[-1]) for key, own in value.items() if own[-1] != ""}
        return list(map(plain, value)) if isinstance(value, list) else value

    def agent(prompt):
        ((name, allowed),) = truths[prompt.messages[-1]["content"]].items()
        return json.dumps({"name": name, "arguments": plain(allowed)})

    result = ask(agent, data=path, trials=200)
    assert (result.to_dict()["trials"], result.to_dict()["items"], result.to_dict()["overall"]) == (200, 20, 1)
    assert not re.search(r'"type": "(dict|float|tuple|any)"|"optional"', json.dumps([r["tools"] for r in result.rows]))


@pytest.mark.parametrize(
    ("name", "description", "is_same"),
    [
        ("geometry.area_circle", "Calculate the area of a circle given the radius.", True),
        ("calcCircleArea", "Works out how large a round shape is, as its area.", True),
        ("get_weather", "Calculate the forecast given the city.", False),
    ],
)
def test_a_tool_that_does_the_same_job_is_no_distractor(name, description, is_same):
    right, other = (
        {**tool("x"), "name": "circle.area", "description": "Get a circle's area."},
        {**tool("x"), "name": name, "description": description},
    )
    assert do_the_same(tool_of(right), tool_of(other)) == is_same
    rows = [{"question": "How large?", "tool": one["name"], "tools": [one]} for one in (right, other)]
    prompt = ask(str, data=[*rows, *with_own_tools()], items=31, trials=1).rows[0]["prompt"]
    assert (name in prompt) <= (not is_same)


def remembers(turns):
    def assistant(prompt):
        *earlier, last = (one["content"] for one in prompt.messages)
        *quoted, asked = last.splitlines()
        for said in [*earlier[-2 * turns :: 2], *quoted]:
            if found := re.search(r'(the .*) is (\d{5})|write "(.*)", reply with just the word "(\w+)"', said):
                subject, answer = filter(None, found.groups())
                if asked in (subject, f"What is {subject}?"):
                    return answer
        return "I do not know."

    return assistant


def test_a_fact_or_an_instruction_moves_through_real_messages():
    result = ask(remembers(6), "chat", items=13)
    summary = result.to_dict()
    assert [one["accuracy"] for one in (summary, *summary["by_kind"])] == [[0, 0, 0, 1, 1]] * 3
    assert (summary["alone"], summary["no_item"]) == (1, 0) and "Standing instructions" in result._repr_html_()
    for row in result.rows:
        assert [one["role"] for one in row["messages"]] == ["user", "assistant"] * 13 + ["user"]
        holding = [place for place, one in enumerate(row["messages"]) if row["answers"][0] in one["content"]]
        assert holding == [6 * row["slot"]]
    with serving() as server:
        ask("m", "chat", items=13, trials=1, base_url=server.url, system="Be kind.")
    assert len(server.bodies[0]["messages"]) == 28
    with pytest.raises(posbias.InputError, match="real messages"):
        ask(str, "chat", template="{context}{question}")


SAID = [(f"Tell me about {thing}.", f"A {thing} is rare.") for thing in THINGS]
MESSAGES = [
    {"role": role, "content": text} for two in SAID for role, text in zip(("user", "assistant"), two, strict=True)
]


@pytest.mark.parametrize(
    "rows",
    [
        [{"messages": [{"role": "system", "content": "x"}, *MESSAGES[:20], MESSAGES[20]]}, {"messages": MESSAGES[20:]}],
        [{"conversations": json.dumps([{"from": "human", "value": a}, {"from": "gpt", "value": b}])} for a, b in SAID],
        [{"prompt": a, "response": b} for a, b in SAID],
        MESSAGES,
        [{"Role": f" {one['role'].title()}", "Content": one["content"]} for one in MESSAGES],
    ],
)
def test_the_users_chats_are_the_filler_in_any_layout(rows):
    expected, result = (ask(str, "chat", data=data, trials=1) for data in ([{"chat": MESSAGES}], rows))
    assert [row["messages"] for row in result.rows] == [row["messages"] for row in expected.rows]
    assert sum(one in MESSAGES for one in result.rows[0]["messages"]) == 2 * (20 - 5)  # five trials share it


def test_the_corrections_of_agents_are_proved_and_apply_as_they_were_tried(tmp_path):
    summary = posbias.fix(
        finds_the_first(3),
        task="tools",
        data=requests() + [{**r, "question": r["question"] + "!"} for r in requests()],
        tools=list(map(tool, THINGS)),
        out=tmp_path / "a",
    ).to_dict()
    assert (summary["chosen"], summary["after"]["overall"], summary["before"]["overall"]) == ("shortlist", 1, 0.2)
    kept = posbias.corrections.load(tmp_path / "a/corrections/shortlist").arrange(
        map(as_mcp, map(tool, THINGS)), question="A kivis!"
    )
    assert len(kept) == 5 and kept[0]["name"] == "kivis.get"
    result = posbias.fix(remembers(2), task="chat", items=13, out=tmp_path / "b")
    assert (result.to_dict()["chosen"], result.to_dict()["after"]["overall"]) == ("remind", 1)
    row = next(row for row in result.rows if row.get("candidates") == ["remind"])
    earlier = "\n".join(one["content"] for one in row["messages"][:-1:2])
    lead = posbias.corrections.load(tmp_path / "b/corrections/remind").lead(row["question"], earlier)
    assert row["messages"][-1]["content"] == lead + row["question"]


@pytest.mark.usefixtures("small")
@pytest.mark.parametrize("task", ["tools", "chat"])
def test_weights_are_fitted_on_messages(task, tmp_path):
    data = with_own_tools() + [{**row, "question": row["question"] + "!"} for row in with_own_tools()]
    options = {"data": data if task == "tools" else None, "tokenizer": chatting(WITH_TOOLS)["tokenizer"], "items": 3}
    model = tiny("llama", max_position_embeddings=4096, num_hidden_layers=2)
    result = posbias.fix(
        model, task=task, method="lora", steps=2, trials=8, positions=2, max_new_tokens=2, out=tmp_path, **options
    )
    assert result.to_dict()["candidates"]["lora"]["harm"]["kl"] > 0


def test_no_planted_turn_comes_twice_in_a_run_of_usual_size():
    rows = posbias.retrieve(str, task="chat", items=2, positions=2, trials=96, baselines=False, quiet=True).rows
    assert len({(row["question"], *row["answers"]) for row in rows}) == 96
