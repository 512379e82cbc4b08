import bz2
import csv
import gzip
import io
import json
import lzma
import sys
from datetime import datetime
from itertools import count, islice
from pathlib import Path

import datasets
import openpyxl
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
import tokenizers
import zstandard

import posbias
from posbias.corpus import files, records
from posbias.corpus.documents import Document, Documents
from posbias.corpus.sources import describe
from posbias.corpus.windows import Encoder, packed, whole, windows
from posbias.influence.prompts import encoder_of
from posbias.models.loading.tiny import byte_tokenizer
from tests.tiny_models import run, tiny

TEXTS = ["Café “au lait”, s'il vous plaît; 5 €", 'Two\nlines, with "quotes"\tand a tab', "long " * 40_000 + "end"]
ROWS = [{"id": number, "title": f"T{number}", "text": text} for number, text in enumerate(TEXTS)]


def table(delimiter=",", header=("id", "title", "text")):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows([header, *(row.values() for row in ROWS)])
    return out.getvalue()


LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
CLEAN = {
    "a.jsonl": LINES,
    "a.json": json.dumps(ROWS, indent=1, ensure_ascii=False),
    "a.csv": table(),
    "a.tsv": table("\t"),
}
SAVED = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without mark": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank rows": lambda text: f"\n\n{text}\n \n".encode(),
    "upper case": lambda text: text.replace("text", "TEXT").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "unpacked on download": str.encode,
    "zstd frames": lambda text: zstandard.compress(text.encode()[:50]) + zstandard.compress(text.encode()[50:]),
}


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [document.text for document in Documents(path, lambda _: None, **options)]


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("saved", SAVED)
def test_files_as_people_save_them(name, saved, tmp_path):
    suffix = {"gzip": ".gz", "unpacked on download": ".gz", "zstd frames": ".zst", "bzip2": ".bz2", "xz": ".xz"}
    assert read(tmp_path / (name + suffix.get(saved, "")), SAVED[saved](CLEAN[name])) == TEXTS


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", table(";"), {}),
        ("a.csv", "sep=;\n" + table(";"), {}),
        ("a.CSV", "Export, March\n,,\n" + table(), {}),
        ("a.csv", "My export\n" + table(";", ("id", "title", "story")), {"column": "Story"}),
        ("a.json", json.dumps({"version": 1, "data": ROWS}), {}),
        ("a.json", LINES, {}),
        ("a.json", json.dumps(TEXTS), {}),
        ("no-suffix", LINES, {}),
        ("a.jsonl", "".join(json.dumps({"n": 1, "story": text}) + "\n" for text in TEXTS), {}),
    ],
    ids=range(9),
)
def test_other_layouts(name, content, options, tmp_path):
    assert read(tmp_path / name, content, **options) == TEXTS


def test_a_cell_that_looks_like_a_column_name_is_no_header(tmp_path):
    assert read(tmp_path / "a.csv", "id,kind,story\n1,article,One\n2,note,Two\n", column="story") == ["One", "Two"]
    with pytest.raises(posbias.InputError, match="one of: id, kind, story"):
        read(tmp_path / "a.csv")


def read_with_warnings(data, **options):
    warnings = []
    documents = Documents(data, warnings.append, render_chat=lambda messages: json.dumps(messages), **options)
    return [document.text for document in documents], documents.skipped, " ".join(warnings)


def chats(opening, replies):
    return [json.dumps([{"role": "user", "content": opening}, {"role": "assistant", "content": r}]) for r in replies]


STORIES = [
    'The harbour opens at dawn, and "boats" leave.',
    "Apples ripen late.\nThey are red.",
    "The old mill grinds wheat.",
]
PLAIN = ["The harbour opens at dawn.", "Apples ripen late.", "The old mill grinds wheat."]
PARAGRAPHS = ["The mill was built by the guild.", "The harbour opened in 1887.", "The orchard grows apples."]
CASES = {
    "pandas-index.csv": (PLAIN, 0, "'story'"),
    "cell-like-a-header.csv": (["One", "Two", "Content", "Three"], 0, "'story'"),
    "no-header.csv": (STORIES, 0, "no header"),
    "one-row.jsonl": (PLAIN[:1], 0, "'story'"),
    "first-row-lacks-text.jsonl": (STORIES, 1, ""),
    "first-row-null.jsonl": (STORIES, 1, "'review'"),
    "sharegpt.json": (chats("Hello there.", PLAIN[:1] * 3), 0, "'conversations'"),
    "chat.csv": (chats("Hi", STORIES), 0, ""),
    "squad-nested.json": (PARAGRAPHS, 0, ""),
    "pandas-default.json": (STORIES, 0, ""),
}


@pytest.mark.parametrize("name", CASES)
def test_files_that_were_misread_and_every_guess_is_announced(name):
    texts, skipped, warnings = read_with_warnings(Path(__file__).parents[1] / "cases" / name)
    assert (texts, skipped) == CASES[name][:2] and CASES[name][2] in warnings and bool(warnings) == bool(CASES[name][2])


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("index", [None, ["x", "y", "z"]])
@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table", "values"])
def test_every_json_orient_of_pandas(orient, index, rows, tmp_path):
    pd.DataFrame(ROWS[::-1], index=index)[:rows].to_json(tmp_path / "a.json", orient=orient)
    assert read(tmp_path / "a.json") == TEXTS[::-1][:rows]


def test_objects_and_folders_of_pandas_and_datasets(tmp_path):
    frame, dataset = pd.DataFrame(ROWS), datasets.Dataset.from_list(ROWS)
    splits = datasets.DatasetDict(test=dataset.select([0]), train=dataset)
    dataset.save_to_disk(tmp_path / "one")
    splits.save_to_disk(tmp_path / "splits")
    (tmp_path / "lists.json").write_text(json.dumps(dataset.to_dict()))
    frame["text"].to_json(tmp_path / "series.json")
    gaps = pd.DataFrame({"text": pd.array([None, *TEXTS], dtype="string")})
    objects = frame, frame["text"], gaps, dataset, dataset.with_format("pandas"), dataset.to_iterable_dataset(), splits
    for data in (*objects, *(tmp_path / name for name in ("one", "splits", "lists.json", "series.json"))):
        assert read(data) == TEXTS
    assert "only train is read" in read_with_warnings(splits)[2]
    with pytest.raises(posbias.InputError, match="has the splits a, b"):
        read(datasets.DatasetDict(a=dataset, b=dataset))


def test_a_workbook_with_a_cover_sheet_and_a_title(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Stories")
    for row in (["My export"], [], ["Id", "Text"], [1, STORIES[0]], [], [2, STORIES[1]], [3]):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    texts, skipped, warnings = read_with_warnings(tmp_path / "a.xlsx")
    assert (texts, skipped) == (STORIES[:2], 1) and "Only 'Stories'" in warnings
    monkeypatch.setattr("posbias.corpus.workbook.WORKBOOK_LIMIT", 1000)
    with pytest.raises(posbias.InputError, match="over the limit"):
        read(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("plain words\n" * 300_000 + "Café “au lait”", "utf-8"),
        ("plain words\n" * 300_000 + "Café “au lait”", "cp1252"),
        ("x" * 65_535 + "é", "utf-8"),
        ("BMW fährt.", "utf-8"),
        ("\x1b[31mRed\x1b[0m \x1b[1mcafé\x1b[0m", "utf-8"),
        ("Привет, мир, как дела", "cp1251"),
        ("Москва стоит на реке, и зимой там холодно.", "koi8-r"),
        ("Zażółć gęślą jaźń, to jest polski tekst.", "cp1250"),
        ("Şu güzel İstanbul'da yaşıyorum, ağaç çok.", "cp1254"),
        ("港口在黎明时开放，船只离开。苹果成熟得晚。", "gbk"),
        ("港は夜明けに開き、船が出ていきます。", "cp932"),
    ],
    ids=range(11),
)
def test_encodings_and_a_guess_is_announced(text, encoding, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    texts, _, warnings = read_with_warnings(tmp_path / "a.txt")
    assert texts == [text] and ("--encoding" in warnings) == (encoding != "utf-8")


CELLS = [
    (datetime(1969, 7, 20), "d mmmm yyyy", "20 July 1969"),
    (datetime(1969, 7, 20), r"[$-409]mmmm\ d\,\ yyyy;@", "July 20, 1969"),
    (datetime(1969, 7, 2), "dd.mm.yy", "02.07.69"),
    (datetime(1969, 7, 20), "mm-dd-yy", "1969-07-20"),
    (datetime(1969, 7, 20), "YYYY-MM-DD HH:MM:SS", "1969-07-20"),
    (datetime(1969, 7, 20, 20, 5), "ddd d-mmm h:mm AM/PM", "Sun 20-Jul 8:05 PM"),
    (datetime(1969, 7, 20, 9, 5).time(), "hh:mm", "09:05"),
    (0.25, "0%", "25%"),
    (0.145, "0%", "15%"),
    (-0.0725, "0.0#%", "-7.25%"),
    (1200.5, '"$"#,##0.00_);[Red]("$"#,##0.00)', "$1,200.50"),
    (1200, r"#,##0\ [$€-407]", "1,200 €"),
    (42, "00000", "00042"),
    (23456789, "000-00-0000", "023-45-6789"),
    (1500000, '0.0,,"M"', "1.5M"),
    (123456789012345, "General", "123456789012345"),
    (0.00012, "0.0E+00", "0.00012"),
]


def test_a_workbooks_cells_are_read_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text"])
    for row, (value, form, _) in enumerate(CELLS, 2):
        book.active.cell(row, 1, value).number_format = form
    book.save(tmp_path / "a.xlsx")
    assert read_with_warnings(tmp_path / "a.xlsx")[0] == [shown for *_, shown in CELLS]


def test_a_result_that_was_saved_among_the_data_is_not_read_as_data(tmp_path):
    (tmp_path / "a.txt").write_text("The only text.")
    posbias.predict(layers=2, out=tmp_path / "result")
    assert read_with_warnings(tmp_path)[0] == ["The only text."]


def test_the_encoding_can_be_named(tmp_path, cli, model_folder):
    text = "Zażółć gęślą jaźń"
    (tmp_path / "a.txt").write_bytes(text.encode("cp1250"))
    flags = ["--data", tmp_path / "a.txt", "--whole-prompts", "--no-rollout", "--dtype", "float32"]
    assert "UTF-8" not in cli("profile", model_folder, *flags, "--encoding", "cp1250", "--out", tmp_path / "out")[2]
    assert byte_tokenizer().decode(posbias.load(tmp_path / "out").rows[0]["tokens"]) == text
    for name, words in (("utf-8", "not text in utf-8"), ("base64", "must name an encoding")):
        code, _, message = cli("profile", model_folder, *flags, "--encoding", name)
        assert code == 2 and words in message


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            [{"story": "One", "note": None}] * 3 + [{"story": "Two", "note": "Seen by the editor"}],
            ["One"] * 3 + ["Two"],
        ),
        ([{"document": f"doc_{n}", "story": story} for n, story in enumerate(STORIES)], STORIES),
        ([{"content": "One", "title": "A far longer title than the text"}], ["One"]),
        ([{"text": "One"}, {"body": "Two"}], ["One", "Two"]),
    ],
)
def test_the_column_is_decided_from_many_rows(rows, expected):
    assert read(rows) == expected


def test_a_title_that_could_have_been_a_row_is_announced(tmp_path):
    (tmp_path / "a.csv").write_text("My export\ntext\nOne\n")
    texts, _, warnings = read_with_warnings(tmp_path / "a.csv")
    assert texts == ["One"] and "Left out above it: 'My export'" in warnings


def test_a_broken_row_that_the_run_does_not_need_is_no_error(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"story": "One"}\n{"story": "Two"}\n{"story": \n')
    assert [document.text for document in islice(Documents(tmp_path / "a.jsonl", print), 2)] == ["One", "Two"]


def test_parquet_folders_standard_input_and_datasets(tmp_path, monkeypatch):
    (tmp_path / "set").mkdir()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "set" / "train.parquet")
    (tmp_path / "b.md").write_text("second")
    (tmp_path / "a.txt").write_text("first")
    (tmp_path / ".hidden.txt").write_text("hidden")
    (tmp_path / "picture.png").write_bytes(b"\0")
    assert read(tmp_path) == ["first", "second", *TEXTS]
    assert read(f"hf:{tmp_path / 'set'}") == TEXTS
    assert describe("wikipedia") == "hf:wikimedia/wikipedia:20231101.en"
    for content, expected in ((gzip.compress(LINES.encode()), TEXTS), (b"just text", ["just text"])):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        assert read("-") == expected


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b\n{"text": "c"}\n', r"a\.jsonl, line 3: not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n{"text": 5}\n', "line 2: expected text"),
        ("a.jsonl", '{"left": "a", "right": "b"}\n', "`column` with one of: left, right"),
        ("a.csv", "id,text\n1,a\n2,b,c\n", r"a\.csv, line 3: the row has 3 cells"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "line 2: broken quotes"),
        ("a.csv", "text,Text\na,b\n", "two columns"),
        ("a.txt", "é\n".encode() * 99_999 + b"\xe9\n", "line 100000: .* `encoding`"),
        ("a.txt.xz", lzma.compress(LINES.encode())[:-30], "damaged"),
        ("a.xlsx", "text", "as a workbook"),
        ("a.json", '{"a": {"c": "x", "d": "y"}, "b": {"c": "x", "d": "y"}}', "not clear whether the columns"),
        ("a.txt", b"\x89PNG\0\0\0\1", "binary"),
        ("a.txt.gz", gzip.compress(LINES.encode())[:-30], "damaged"),
        ("a.txt.zst", zstandard.compress(LINES.encode())[:-5], "damaged"),
        ("a.parquet", "text", "Parquet"),
        ("a.json", "[" * 100_000, "nested"),
        ("a.jsonl", '{"text": "a", "b": ' + "[" * 200 + "]" * 200 + "}", "100 levels"),
        ("a.jsonl", '{"messages": [{"role": "user", "content": "a"}]}', "no chat template"),
    ],
    ids=range(17),
)
def test_broken_files_are_named(name, content, words, tmp_path):
    with pytest.raises(posbias.InputError, match=words):
        read(tmp_path / name, content)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", '{"text": "' + "a" * 3_000_000), ("a.csv", "text\n" + "a" * 3_000_000)],
    ids=range(2),
)
def test_records_have_a_limit(name, content, tmp_path, monkeypatch):
    for module in (files, records):
        monkeypatch.setattr(module, "RECORD_LIMIT", 1000)
    with pytest.raises(posbias.InputError, match="over the limit"):
        read(tmp_path / name, content)


def test_a_missing_extra_names_its_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(posbias.InputError, match=r'pip install ".\[data\]"'):
        read(tmp_path / "a.parquet", "")


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("a.txt", "words " * 500_000),
        ("a.jsonl", LINES * 9),
        ("a.json", "[" + LINES.replace("}\n", "},") * 40),
        ("a.csv", table() + table().partition("\n")[2] * 9),
    ],
    ids=range(4),
)
def test_only_the_start_of_a_huge_file_is_read(name, head, tmp_path):
    with (tmp_path / name).open("w") as file:
        file.write(head)
        file.truncate(5 * 10**9)  # sparse, and zeros are refused if they are ever reached
    assert len(run("profile", tiny("llama"), data=tmp_path / name, rollout=False).rows) == 3


def test_skipped_rows_are_reported():
    data = [{"text": "a" * 30}, {"text": " "}, {"text": None}, {"other": 1}, {"text": "b" * 30}]
    assert "Skipped 3 empty rows." in run("profile", tiny("llama"), prompts=2, data=data).to_dict()["warnings"]


CHARACTERS = Encoder(lambda text: list(text.encode()), start=b"^", separator=b"|")


def cut(how, texts, length, most=99):
    prompts = islice(how((Document(text, "here") for text in texts), CHARACTERS, length), most)
    return [(prompt["document"], bytes(prompt["tokens"].tolist()).decode()) for prompt in prompts]


def test_windows_come_in_rounds_and_each_has_the_start_token():
    assert cut(windows, ["abcdefg", "x", "ABCD"], 3) == [(0, "^ab"), (2, "^AB"), (0, "^cd"), (2, "^CD"), (0, "^ef")]
    assert cut(packed, ["ab", "c", "defghij"], 5) == [(0, "^ab|c"), (2, "^|def"), (2, "^ghij")]
    assert len(cut(windows, (f"text {n}" for n in count()), 4, most=3)) == 3
    for how, words in (
        (windows, "the longest has 4"),
        (packed, "together have 5"),
        (whole, "longer than the model's context"),
    ):
        with pytest.raises(posbias.InputError, match=words):
            cut(how, ["ab", "cde"], 3 if how is whole else 20)


def test_a_huge_document_is_not_tokenised_whole_yet_tokenised_alike():
    from pydoc_data.topics import topics

    text, sizes = topics["specialnames"] * 20, []
    merging = tokenizers.ByteLevelBPETokenizer()
    merging.train_from_iterator([text], vocab_size=600, show_progress=False)
    encoder = Encoder(lambda part: sizes.append(len(part)) or merging.encode(part).ids)
    found = [token for prompt in islice(windows([Document(text, "")], encoder, 100), 30) for token in prompt["tokens"]]
    assert found == merging.encode(text).ids[:3000] and max(sizes) < len(text) / 20


def test_chats_get_their_template_and_one_start_token():
    tokenizer = byte_tokenizer()
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<|end|> $A", special_tokens=[("<|end|>", 256)]
    )
    tokenizer.chat_template = "<|end|>{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    assert encoder_of(tokenizer).start == [256]
    chat = {"messages": [{"role": "user", "content": "hello there, how are you"}]}
    for options in ({"length": 12}, {"whole_prompts": True}):
        row = run("profile", tiny("llama"), prompts=1, tokenizer=tokenizer, data=[chat], **options).rows[0]
        assert tokenizer.decode(row["tokens"][:12]) == "<|end|>user: hello"
