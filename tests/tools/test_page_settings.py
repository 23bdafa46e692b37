"""What an operator sets on the kiosk page: its language, words, keys, size, logo and colour."""

import base64
import json
import re

import pytest
from browser import page_fixture  # noqa: F401
from command import ROOT, failure
from server import Server, wait_until

PAGE = ROOT / "tools" / "serve" / "page"
LANGUAGES = json.loads((PAGE / "languages.json").read_text())
SCRIPTED_SVG = b"""<svg xmlns="http://www.w3.org/2000/svg" width="3" height="2" onload="top.hit=1">
<script>top.hit=1; fetch("/wipe", {method: "POST"})</script></svg>"""


def test_every_language_has_every_word_and_the_manual_lists_them():
    names = list(LANGUAGES["en"]["words"])
    assert all(list(language["words"]) == names for language in LANGUAGES.values())
    manual = (ROOT / "docs" / "page.md").read_text()
    assert [name for name in names if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("code", "ask", "row", "accented"),
    [
        ("de-CH", "Fragen", "qwertzuiopü", "äöüß"),
        ("fr", "Envoyer", "azertyuiop", "éèàçœ"),
        ("es", "Enviar", "asdfghjklñ", "¿ñáü"),
        ("it", "Chiedi", "qwertyuiop", "àèìòù"),
        ("nl", "Vraag", "qwertyuiop", "ëïé"),
    ],
)
def test_a_built_in_language_has_its_words_and_keys(page, model, code, ask, row, accented):
    words = LANGUAGES[code[:2]]["words"]
    with Server(model, "--language", code, "--temp", 0, "-n", 2) as server:
        page.open(server.url)
        assert page.each("html", "[e.lang, e.dir]") == [[code, "ltr"]]
        assert page.driver.title == words["title"] and page["small-print"].text == words["footer"]
        assert all(page.each("button, h2, dialog p", "e.textContent.trim() || e.ariaLabel"))
        page.tap(page["question"])
        assert row in page.texts("#keys div")
        for label in (*accented, ask):
            page.press(label)
        page.wait_for("ready")
        assert page.said()[0] == accented and page["status"].text == words["cut_short"]


def test_an_operators_language_may_run_from_the_right(page, model, tmp_path):
    words = tmp_path / "words.json"
    words.write_text(json.dumps({"ask": "שאל", "title": "<b>שלום"}))
    flags = ("--language", "he", "--words", words, "--keys", "קראטו", "--keys", "שׁ ל .com")
    with Server(model, *flags) as server:
        page.open(server.url, screen=(480, 800))
        assert page.each("html", "[e.lang, e.dir]") == [["he", "rtl"]]
        assert page.texts("#title, #reset, #ask") == ["<b>שלום", "Start over", "שאל"]
        assert page["ask"].rect["x"] < page["question"].rect["x"]
        page.tap(page["question"])
        keys = page.boxes("#keys button")
        assert [key["name"] for key in keys] == [*"קראטו", "שׁ", "ל", ".com", "space", "delete"]
        assert keys[0]["x"] < keys[1]["x"] and all(key["reachable"] for key in keys)
        page.press("שׁ")
        assert page.typed() == "שׁ"
        assert "leaves these words in English: welcome, start_over" in server.log()


def test_a_visitors_text_size_lasts_for_the_visit(page, model):
    def size():
        return float(page.style("#log", "fontSize").removesuffix("px"))

    with Server(model, "--text-size", 150) as server:
        page.open(server.url, screen=(480, 800))
        sizes = []
        for _ in range(5):
            sizes.append(size())
            page.press("Text size")
        assert sizes == [27, 36, 18, 22.5, 27] and size() == 36
        page.press("Start over")
        assert size() == 27


def contrast(*colours):
    """WCAG's ratio for two colours of the form rgb(1, 2, 3)."""

    def luminance(colour):
        levels = [int(part) / 255 for part in re.findall(r"\d+", colour)]
        linear = [v / 12.92 if v <= 0.04045 else ((v + 0.055) / 1.055) ** 2.4 for v in levels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    dark, light = sorted(map(luminance, colours))
    return (light + 0.05) / (dark + 0.05)


@pytest.mark.parametrize(
    ("flag", "colour", "shown"),
    [
        ("--colour", "#fD0", "rgb(255, 221, 0)"),
        ("--color", "#0000ff", "rgb(0, 0, 255)"),
        ("--colour", "#777", "rgb(119, 119, 119)"),
    ],
)
def test_text_on_the_operators_colour_stays_readable(page, model, flag, colour, shown):
    with Server(model, flag, colour) as server:
        page.open(server.url)
        assert {page.style(each, "backgroundColor") for each in ("header", "#ask")} == {shown}
        for each in ("#title", "#reset", "#text-size", "#ask"):
            assert contrast(page.style(each, "color"), shown) >= 4.5


@pytest.mark.parametrize("kind", ["png", "jpeg", "webp", "svg+xml"])
def test_a_logo_is_known_by_its_content_and_is_only_an_image(page, model, tmp_path, kind):
    image = SCRIPTED_SVG
    if kind != "svg+xml":
        canvas = "Object.assign(document.createElement('canvas'), {width: 3, height: 2})"
        image = base64.b64decode(
            page.run(f"return {canvas}.toDataURL('image/{kind}')").split(",")[1]
        )
    (tmp_path / "logo.gif").write_bytes(image)
    with Server(model, "--logo", tmp_path / "logo.gif") as server:
        page.open(server.url)
        wait_until(lambda: page["logo"].get_property("complete"))
        assert page["logo"].get_property("src").startswith(f"data:image/{kind};")
        assert page["logo"].is_displayed() and page["logo"].get_property("naturalWidth") == 3
        assert page.run("return window.hit") is None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--language", "pl"], "needs --words FILE; the built-in languages are en, de, fr"),
        (["--language", "German"], "a code such as de"),
        (["--keys", ""], "1 to 14 keys"),
        (["--keys", "é" * 15], "has 15"),
        (["--keys", "a"] * 7, "at most 6 rows"),
        (["--keys", "\udc80"], "not valid UTF-8"),
        (["--text-size", 201], "--text-size"),
        (["--colour", "red"], "#rrggbb"),
        (["--colour", "#12345"], "#rrggbb"),
        (["--colour", "#12;456"], "#rrggbb"),
    ],
)
def test_a_bad_flag_is_refused(model, flags, message):
    assert message in failure("serve", model, "--port", 0, *flags, status=2, timeout=60)


@pytest.mark.parametrize(
    ("flag", "content", "message"),
    [
        ("--words", '{"asc": "Go"}', "no word 'asc'; its words are title, "),
        ("--words", '{"ask": 1}', "ask must be a string"),
        ("--words", '{"ask": " "}', "ask must not be blank"),
        ("--words", '["ask"]', "not a JSON object"),
        ("--logo", "GIF89a", "PNG, JPEG, SVG or WebP"),
        ("--logo", "RIFF", "PNG, JPEG, SVG or WebP"),
        pytest.param("--logo", SCRIPTED_SVG.decode() + " " * 2**18, "may take 256", id="large"),
    ],
)
def test_a_bad_file_is_refused_by_name(model, tmp_path, flag, content, message):
    (tmp_path / "given").write_text(content)
    error = failure("serve", model, "--port", 0, flag, tmp_path / "given", timeout=60)
    assert message in error and str(tmp_path / "given") in error
