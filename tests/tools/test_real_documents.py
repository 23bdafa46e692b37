"""Answers from a small guide, with the default encoders."""

import shutil

import pytest
from command import SCALE, Chat, result, skip_if_offline, thimble
from documents import GERMAN, MUSEUM, check_sources


@pytest.fixture(scope="module")
def index(real_encoders, tmp_path_factory):
    path = tmp_path_factory.mktemp("index") / "museum.index"
    assert "warning" not in thimble("index", MUSEUM, "-o", path)[1]
    return path


@pytest.mark.parametrize(
    ("question", "words", "heading"),
    [
        ("When are you open?", "10:00 to 17:00", "Opening hours"),
        ("how much for a student", "Student; Price: 7 euros", "Tickets"),
        ("Can I bring my dog?", "Dogs must wait outside", "House rules"),
        ("Can I swim here?", "You may not:\n", "House rules"),
        ("Where is the restroom?", "next to the cloakroom", "Toilets"),
    ],
)
def test_a_question_gets_the_deciding_words_under_their_heading(index, question, words, heading):
    reply = result("run", "--documents", index, "-p", question)
    check_sources(reply)
    assert words in reply["text"] and reply["sources"][0]["heading"].endswith(heading)


@pytest.mark.parametrize(
    "question", ["What is the wifi password?", "Who won the World Cup?", "asdf qwer", "?"]
)
def test_a_question_that_the_guide_does_not_cover_is_declined(index, question):
    reply = result("search", index, "-p", question)
    assert not reply["answered"] and reply["sources"] == []


def test_a_follow_up_stays_on_its_topic_and_a_new_question_leaves_it(index):
    with Chat(f"--documents={index}") as chat:
        chat.say("When are you open?")
        assert "On Mondays the museum is closed" in chat.say("And on Monday?")["text"]
        chat.say("Is there a car park?")
        assert "3 euros a day" in chat.say("How much does it cost?")["text"]
        assert not chat.say("What is the wifi password?")["answered"]


def test_an_index_with_no_reranker_and_few_bits_answers_and_declines(real_encoders, tmp_path):
    index = tmp_path / "small.index"
    assert "warning" not in thimble("index", MUSEUM, "-o", index, "--no-rerank", "--fit", "13M")[1]
    for question, words in [
        ("When are you open?", "10:00 to 17:00"),
        ("how much for a student", "Student; Price: 7 euros"),
        ("Are dogs allowed?", "Dogs must wait outside"),
        ("Where is the restroom?", "next to the cloakroom"),
    ]:
        assert words in result("search", index, "-p", question)["text"]
    for question in ("What is the wifi password?", "Who won the World Cup?", "asdf qwer", "?"):
        assert not result("search", index, "-p", question)["answered"]
    # In so short a document, a follow-up scores just too little for the default.
    with Chat(f"--documents={index}", "--strictness=-4") as chat:
        chat.say("Is there a car park?")
        assert "3 euros a day" in chat.say("How much does it cost?")["text"]


def test_text_in_a_language_that_the_encoders_do_not_know_is_named(real_encoders, tmp_path):
    folder = shutil.copytree(MUSEUM, tmp_path / "docs")
    (folder / "de.md").write_text(GERMAN)
    english = ("--embedder", real_encoders[0], "--reranker", real_encoders[1])
    message = thimble("index", folder, "-o", tmp_path / "a.index", *english)[1]
    assert "is in German" in message and "--multilingual" in message


@pytest.mark.skipif(SCALE == 1, reason="it downloads a gigabyte; run tools/test.sh --long")
def test_german_documents_get_the_multilingual_encoders(tmp_path):
    (tmp_path / "de.md").write_text(GERMAN)
    skip_if_offline("index", tmp_path / "de.md", "-o", tmp_path / "de.index")

    def ask(question):
        return result("search", tmp_path / "de.index", "-p", question)

    assert "draußen warten" in ask("Sind Hunde erlaubt?")["text"]
    assert not ask("Wie lautet das WLAN-Passwort?")["answered"]
