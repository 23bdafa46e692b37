"""index, search, eval answers, and --documents in run and chat, with tiny encoders."""

import json
import random
import shutil

import pytest
from command import FIXTURES, Chat, failure, flip_bit, result, thimble
from documents import ALWAYS, GERMAN, MUSEUM, NEVER, TINY, check_sources

pytestmark = pytest.mark.usefixtures("private_caches")
QUESTION = ("-p", "When is the museum open?")


@pytest.fixture
def index(tmp_path, private_caches):
    thimble("index", MUSEUM, "-o", tmp_path / "museum.index", *TINY)
    return tmp_path / "museum.index"


def test_an_index_answers_as_its_folder_does_and_needs_nothing_else(index, private_caches):
    from_folder = result("search", MUSEUM, *QUESTION, *TINY, *ALWAYS)
    check_sources(from_folder)
    shutil.rmtree(private_caches / "packed")
    assert result("search", index, *QUESTION, *ALWAYS) == from_folder
    assert not (private_caches / "packed").exists()


def test_an_index_has_the_same_bytes_on_any_threads_and_backend(index, tmp_path):
    made = result("index", MUSEUM, "-o", tmp_path / "b", *TINY, "-t", 1, "--backend", "scalar")
    assert (tmp_path / "b").read_bytes() == index.read_bytes()
    assert (made["files"], made["passages"], made["language"]) == (2, 7, "en")


def test_a_declined_question_gets_the_fixed_text_and_no_source(index):
    reply = result("search", index, *QUESTION, *NEVER, "--no-answer", "Ask at the desk.")
    assert (reply["answered"], reply["sources"], reply["text"]) == (False, [], "Ask at the desk.")
    assert thimble("search", index, *QUESTION, *NEVER)[0].startswith("Sorry")


def test_the_fixed_text_is_in_the_documents_language(tmp_path):
    (tmp_path / "a.md").write_text(GERMAN)
    out, err = thimble("search", tmp_path / "a.md", *QUESTION, *TINY, *NEVER)
    assert "Unterlagen" in out and "is in German" in err


def test_the_terminal_shows_the_heading_and_marks_the_quotation(tmp_path):
    (tmp_path / "a.md").write_text("# Café\n\nÉclairs cost €3.\n")
    out = thimble("run", "--documents", tmp_path / "a.md", *QUESTION, *TINY, *ALWAYS)[0]
    assert out == "Éclairs cost €3.\n\n[1] a.md: Café\n    »Éclairs cost €3.«\n"


@pytest.mark.parametrize(
    ("text", "lead_in"),
    [
        ("# Rules\n\nYou may not:\n\n", "You may not:"),
        ("# Park\n\n## Banned\n\n### Lake\n\n", "Banned › Lake"),
    ],
)
def test_an_item_is_never_quoted_without_what_introduces_it(tmp_path, text, lead_in):
    (tmp_path / "a.md").write_text(text + "".join(f"- thing number {n}\n" for n in range(90)))
    for question in ("thing number 7", "thing number 85"):
        reply = result("search", tmp_path / "a.md", "-p", question, *TINY, *ALWAYS)
        assert reply["text"].startswith(f"{lead_in}\n- thing")


def test_a_quotation_is_not_cut_and_asks_no_model(index, model):
    quoted = result("search", index, *QUESTION, *ALWAYS)
    reply = result("run", model, "--documents", index, *QUESTION, *ALWAYS, "-n", 1)
    assert (reply["text"], reply["sources"]) == (quoted["text"], quoted["sources"])
    assert reply["quoted"] and reply["passes"] == 0


def test_a_model_writes_only_when_asked_to_and_only_from_sources(index, model):
    write = ("run", model, "--documents", index, *QUESTION, "--reply", "write", "-c", 2048)
    written = result(*write, *ALWAYS, "-n", 5, "--ignore-end")
    check_sources(written)
    assert not written["quoted"] and len(written["tokens"]) == 5
    assert written["prompt_tokens"] > len(written["sources"][0]["text"]) / 5
    declined = result(*write, *NEVER)
    assert declined["passes"] == 0 and declined["text"].startswith("Sorry")


def test_a_follow_up_is_read_with_the_question_before_until_a_reset(index):
    def score(reply):
        return reply["sources"][0]["score"]

    with Chat(f"--documents={index}", *ALWAYS) as chat:
        alone = chat.say("And on Monday?")
        chat.send("/reset")
        chat.say("When are you open?")
        follow_up = chat.say("And on Monday?")
        chat.say("And on Sunday?")
        assert chat.say("And on Monday?") == follow_up
        assert score(follow_up) != score(alone)
        chat.send("/reset")
        assert chat.say("And on Monday?") == alone


def test_a_folder_is_indexed_again_only_when_it_has_changed(tmp_path, private_caches):
    (tmp_path / "docs").mkdir()
    ask = ("search", tmp_path / "docs", *QUESTION, *TINY, *ALWAYS)
    (tmp_path / "docs/a.txt").write_text("We open at nine.")
    thimble(*ask)
    (cached,) = (private_caches / "packed").glob("*.index")
    first = cached.stat()
    assert first.st_mode & 0o077 == 0
    assert result(*ask)["text"] == "We open at nine." and cached.stat().st_ino == first.st_ino
    (tmp_path / "docs/a.txt").write_text("We open at five.")
    assert result(*ask)["text"] == "We open at five."
    flip_bit(cached, -9)
    out, err = thimble(*ask)
    assert out.startswith("We open at five.") and "indexing again" in err


@pytest.mark.parametrize("name", ["museum.index", "museum"])
def test_a_damaged_index_is_refused_by_name(index, name):
    whole = index.read_bytes()
    path = index.with_name(name)
    for offset in [0, 20, 100, *random.Random(1).sample(range(len(whole)), 5)]:
        path.write_bytes(whole)
        flip_bit(path, offset)
        message = failure("search", path, *QUESTION)
        assert str(path) in message and ("damaged" in message or "cut short" in message)
    path.write_bytes(whole[:-1])
    assert "cut short" in failure("search", path, *QUESTION)


def test_another_kind_of_file_is_not_taken_for_an_index(tmp_path, model):
    (tmp_path / "notes.index").write_text("Some other program's index.\n")
    for path in (model, tmp_path / "notes.index"):
        assert f"{path}: this is not a Thimble index" in failure("search", path, *QUESTION)


def test_an_index_never_replaces_a_document_or_a_model(tmp_path, model):
    document = shutil.copy(MUSEUM / "guide.md", tmp_path)
    for output in (document, model):
        assert "is not an index" in failure("index", document, "-o", output, *TINY)
    assert (tmp_path / "guide.md").read_bytes() == (MUSEUM / "guide.md").read_bytes()


def test_a_pdf_is_refused_with_the_command_that_converts_it(tmp_path):
    folder = shutil.copytree(MUSEUM, tmp_path / "docs")
    (folder / "map.pdf").write_bytes(b"%PDF-1.7\n")
    assert "pdftotext" in failure("index", folder, "-o", tmp_path / "a.index", *TINY)
    (folder / "map.txt").write_text("The exit is on the left.")
    assert result("index", folder, "-o", tmp_path / "a.index", *TINY)["files"] == 3


@pytest.mark.parametrize(
    ("question", "message"),
    [(" ", "empty"), ("word " * 200, "too many tokens"), ("x" * 100000, "too many bytes")],
    ids=["blank", "long", "huge"],
)
def test_a_question_that_cannot_be_searched_for_is_refused(index, question, message):
    assert message in failure("search", index, "-p", question)


def test_flags_that_contradict_each_other_are_refused(index, model):
    def usage(*args):
        return failure(*args, *QUESTION, status=2)

    assert "MODEL is required" in usage("run")
    assert "needs a MODEL" in usage("run", "--documents", index, "--reply", "write")
    assert "--documents" in usage("run", model, "--reply", "write")
    assert "--reply write" in usage("run", "--documents", index, "--logits", "a.npy")
    assert "--choice" in usage("run", model, "--documents", index, "--choice", "a")
    assert "its own encoders" in usage("search", index, *TINY)
    assert "cannot be joined" in usage("search", index, MUSEUM)
    swapped = ("--embedder", FIXTURES / "bert_reranker", "--reranker", FIXTURES / "bert_embedder")
    assert "is a reranker" in failure("search", MUSEUM, *QUESTION, *swapped)


@pytest.fixture
def one_passage(tmp_path):
    (tmp_path / "a.md").write_text("# The café\n\nIt’s open at nine.")
    return ("eval", "answers", "--documents", tmp_path / "a.md", *TINY, "-f", tmp_path / "q")


@pytest.mark.parametrize(
    "questions",
    [
        '{"question": "When?", "answers": ["no", "IT\'S  open"]}\n\n'
        '{"question": "What?", "answer": "café"}\n'
        '{"question": "Cost?", "answers": ["5 euros"]}\n'
        '{"question": "Dogs?", "answers": []}\n',
        "\ufeffOur questions\r\nQuestion;Answer;Answer 2\r\nWhen?;no;it's open\r\nWhat?;café\r\n"
        "Cost?;5 euros;\r\nDogs?;;\r\n",
        '[{"question": "When?", "answer": "open"}, {"question": "What?", "answer": "café"},\n'
        '{"question": "Cost?", "answer": ["5 euros"]}, {"question": "Dogs?", "answer": null}]',
    ],
    ids=["json lines", "csv", "json list"],
)
def test_eval_answers_counts_each_outcome_and_lists_the_misses(tmp_path, one_passage, questions):
    def counts(report):
        return [report[key] for key in ("answerable", "found", "right", "declined", "wrong")]

    (tmp_path / "q").write_text(questions)
    out, err = thimble(*one_passage, *ALWAYS, "--json")
    assert counts(json.loads(out)) == [3, 2, 1, 0, 3]
    assert [miss["question"] for miss in json.loads(out)["misses"]] == ["What?", "Cost?", "Dogs?"]
    assert 'no document has the words "5 euros"' in err
    assert counts(result(*one_passage, *NEVER)) == [3, 0, 0, 1, 0]
    printed = thimble(*one_passage, *ALWAYS)[0]
    assert "Dogs?\n  answered, though it has no answer" in printed and "When?" not in printed


def test_a_part_of_a_word_is_not_an_answer(tmp_path, one_passage):
    (tmp_path / "q").write_text("question,answer\nA,pen\nB,nin\nC,nine\n")
    marks = [each["right"] for each in result(*one_passage, *ALWAYS)["results"]]
    assert marks == [False, False, True]


@pytest.mark.parametrize(
    ("questions", "message"),
    [
        ("When do you open?\n", 'columns "question" and "answer"'),
        ('{"question": "When?"}', "answers is missing"),
        ('{"question": "A", "answers": []}\n{"question"', "q:2"),
        ("question,answer\nWhen, then?,nine\n", "row 2: it has more cells"),
        ("question,answer\n", "no questions"),
    ],
)
def test_eval_answers_names_what_is_wrong_with_its_file(tmp_path, one_passage, questions, message):
    (tmp_path / "q").write_text(questions)
    assert message in failure(*one_passage)
