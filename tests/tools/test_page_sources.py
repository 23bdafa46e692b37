"""How the kiosk page shows a reply's sources: from chunks made here, and from real documents."""

import pytest
from browser import SCREENS, page_fixture  # noqa: F401
from server import Server, wait_until

FILLER = "The keepers clean the tanks before the doors open. " * 12
HOURS = "The museum is open from nine until five."
GUIDE = f"""# Hours

{HOURS} It is closed on Monday.

# Tickets

A ticket to the museum costs twelve euros. Children are free.

# Dogs

Dogs must wait outside the museum. Guide dogs are welcome.
"""
ATTACKS = (
    '<script>window.hit=1</script><img src=x onerror="window.hit=1">'
    '<a href="javascript:window.hit=1">a</a> [b](javascript:window.hit=1) **c**'
)
LONG_WORD = "W" * 120
OWN_TAGS = {
    "article",
    "section",
    "div",
    "p",
    "h3",
    "span",
    "bdi",
    "mark",
    "button",
    "ul",
    "ol",
    "li",
}


def source(quote, before="", after="", heading="Visiting › Hours", file="guide.md"):
    text = before + quote + after
    return {
        "file": file,
        "heading": heading,
        "text": text,
        "quote": quote,
        "quote_start": len(before),
    }


@pytest.fixture(scope="module")
def url(model):
    with Server(model) as server:
        yield server.url


def begin(page, url, **options):
    page.open(url, **options)
    page.reply_by_hand()
    page.ask("When?", "busy")


def assert_harmless(page):
    assert page.run("return window.hit") is None
    assert set(page.each("#log *", "e.localName")) <= OWN_TAGS
    assert "\u202e" not in page.texts("#log")[0]
    for screen in SCREENS:
        page.resize(screen)
        assert not page.scrolls_sideways(), screen
        assert all(box["reachable"] for box in page.boxes("header button, form > *")), screen
    assert page.driver.get_log("browser") == []


def test_the_best_source_comes_with_the_first_chunk_and_the_others_with_a_tap(page, url):
    begin(page, url)
    # The same words come twice, after letters that take two UTF-16 units each.
    best = source("Open daily.", before="🐟🐟 Open daily. Really? ", after=" Come in.")
    others = [source("Shut.", heading="", file="notes.txt"), source("Ajar.", heading="Doors")]
    page.send_chunk(answered=True, quoted=False, sources=[best, *others])
    wait_until(lambda: page.texts(".source h3") == ["Visiting › Hours"])
    around = "[e.previousSibling.data, e.textContent, e.nextSibling.data]"
    assert page.each("mark", around) == [["🐟🐟 Open daily. Really? ", "Open daily.", " Come in."]]

    page.send_chunk("**Daily**", last=True)
    assert page.texts(".reply .label, .reply strong") == [
        "Written by AI, and can be wrong",
        "Daily",
    ]
    page.press("Other sources (2)")
    assert page.texts(".source h3") == ["Visiting › Hours", "notes.txt", "Doors"]
    page.press("Start over")
    assert page.texts("#log *") == []


def test_stopping_before_the_reply_keeps_the_source(page, url):
    begin(page, url)
    page.send_chunk(answered=True, quoted=False, sources=[source(HOURS)])
    wait_until(lambda: page.texts("mark"))
    page.press("Stop")
    page.wait_for("ready")
    assert page.texts("mark") == [HOURS]
    page.ask("Where?", "busy")
    assert page.run("return asked.at(-1)") == [{"role": "user", "content": "Where?"}]


def test_a_quotation_is_verbatim_and_the_fixed_text_is_not_called_one(page, url):
    begin(page, url)
    quote = "Bring *these*:\n- a `hat`\n4. # water"
    page.send_chunk(quote, True, answered=True, quoted=True, sources=[source(quote, after="\n- x")])
    lines = ["Bring *these*:", "a `hat`", "# water"]
    assert page.texts(".reply .text :is(p, li)") == page.texts("mark") == lines
    assert page.each(".source li", "e.dataset.marker") == ["•", "4.", "•"]
    page.ask("Why?", "busy")
    page.send_chunk("Ask *us*.", True, answered=False, quoted=True, sources=[])
    assert page.said()[-1] == "Ask *us*." and len(page.texts(".source")) == 1
    assert page.texts(".reply .label") == ["Quoted from the documents"]


@pytest.mark.parametrize("screen", SCREENS)
def test_the_question_the_reply_and_the_deciding_sentence_are_in_view(page, url, screen):
    def in_view(selector):
        return [box["reachable"] for box in page.boxes(f".turn:last-child {selector}")] == [True]

    begin(page, url, screen=screen)
    long = source(HOURS, before=FILLER, after=f" {FILLER}")
    page.send_chunk(FILLER * 3, True, answered=True, quoted=False, sources=[long])
    assert in_view(".question") and in_view(".reply span")
    page.ask("And when?", "busy")
    page.send_chunk(HOURS, True, answered=True, quoted=True, sources=[long, long])
    assert all(map(in_view, (".question", ".reply", "h3", "mark", ".sources > button")))
    assert len(page.texts(".source .text")[0]) < 400
    page.press("Show the whole passage")
    assert page.texts(".source .text")[0] == long["text"] and page.texts("mark")[0] == HOURS

    for _ in ("125%", "150%", "200%"):
        page.press("Text size")
    page.run("question.value = arguments[0]", FILLER)
    page.ask("", "busy")
    page.send_chunk(FILLER, True)
    assert in_view(".question") and in_view(".reply span")


def test_markup_and_overrides_in_a_source_stay_text(page, url):
    begin(page, url)
    hostile = f"{ATTACKS} \u202e{LONG_WORD}"
    sources = [source(hostile, "- ", f"\n{hostile}", name, hostile) for name in (hostile, "")]
    page.send_chunk(hostile, True, answered=True, quoted=True, sources=sources)
    page.press("Other sources (1)")
    shown = page.texts(".reply .text, .source :is(bdi, h3, mark)")
    assert shown == [f"{ATTACKS} {LONG_WORD}"] * 6
    assert_harmless(page)


def test_documents_are_quoted_with_their_source_or_the_question_is_declined(
    page, real_encoders, tmp_path
):
    (tmp_path / "guide.md").write_text(GUIDE)
    with Server(f"--documents={tmp_path}") as server:
        page.open(server.url, screen=(480, 800))
        assert "check the source" in page["small-print"].text
        page.ask("When is the museum open?")
        assert HOURS in page.said()[1] and HOURS in page.texts("mark")[0]
        assert page.texts(".reply .label, .source h3") == ["Quoted from the documents", "Hours"]
        assert all(box["reachable"] for box in page.boxes(".question, .reply, mark"))

        page.press("Start over")
        page.wait_for("ready")
        unknown = "Who wrote the opera Carmen?"
        page.ask(unknown)
        assert page.said() == [unknown, server.chat(unknown)["choices"][0]["message"]["content"]]
        assert page.texts(".source, .label") == []


def test_a_hostile_document_is_only_text(page, real_encoders, tmp_path):
    # Escaped, so that the markup is the document's text and no parser drops it.
    escaped = "".join(f"\\{letter}" if letter in "<>[]*" else letter for letter in ATTACKS)
    name = f"<img src=x onerror=window.hit=1>\u202e{LONG_WORD}.md"
    heading = f"Hours \\<script\\>window.hit=1\\</script\\> \u202e{LONG_WORD}"
    (tmp_path / name).write_text(f"# {heading}\n\n{HOURS} {escaped} \u202e{LONG_WORD}\n")
    with Server(f"--documents={tmp_path}") as server:
        page.open(server.url, screen=(480, 800))
        page.ask("When is the museum open?")
        page.run("document.querySelector('.source button')?.click()")
        assert ATTACKS in page.texts(".source .text")[0]
        assert "<script>" in page.texts(".source h3")[0] and "<img" in page.texts("bdi")[0]
        assert_harmless(page)
