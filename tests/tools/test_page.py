"""The kiosk page in Chromium, against a real server. Skipped with no Chromium, except in CI."""

import json
import re

import pytest
from browser import SCREENS, page_fixture  # noqa: F401
from selenium.webdriver import Keys
from server import ENDLESS, Server, user, wait_until

MARKUP = '<img src=x onerror="window.hit=1"><script>window.hit=1</script><b>&amp;'
WIDE_LOGO = '<svg xmlns="http://www.w3.org/2000/svg" width="2000" height="100"/>'
GREEDY = ("--temp", 0, "-n", 12)

# idleFor(ms) fires the long timers that have been set to at most that.
LONG_TIMERS_BY_HAND = """
const [set, clear, timers] = [window.setTimeout, window.clearTimeout, new Set()];
window.setTimeout = (action, ms) => {
  if (ms < 10000) return set(action, ms);
  const timer = {action, ms};
  timers.add(timer);
  return timer;
};
window.clearTimeout = (timer) => timers.delete(timer) || clear(timer);
window.idleFor = (ms) => timers.forEach((t) => t.ms <= ms && timers.delete(t) && t.action());
"""


def add_to_requests(page, **more):
    """So that a model of random weights says what a test needs."""
    page.run(
        """const [more, send] = [arguments[0], window.fetch];
        const add = (body) => body && JSON.stringify({...JSON.parse(body), ...more});
        window.fetch = (path, options) => send(path, {...options, body: add(options.body)});""",
        more,
    )


def test_a_conversation_by_touch_alone_with_nothing_from_outside(page, model):
    with Server(model, *GREEDY, "--title", "Reef <i>", "--suggest", "Who?") as server:
        page.open(server.url)
        assert page["title"].text == "Reef <i>"
        page.press("Keyboard")
        sizes = page.run(
            """return [...document.querySelectorAll('button, input')].filter(e => e.offsetParent)
              .map(e => Math.min(e.offsetWidth, e.offsetHeight))"""
        )
        assert len(sizes) > 40 and min(sizes) >= 64
        page.press("Who?")
        page.wait_for("ready")
        for label in ("Keyboard", "h", "x", "Delete", "i", "Space", "2", "Ask"):
            page.press(label)
        page.wait_for("ready")

        first = server.chat("Who?")["choices"][0]["message"]
        second = server.chat(messages=[*user("Who?"), first, *user("hi 2")])["choices"][0][
            "message"
        ]
        assert page.said() == ["Who?", first["content"], "hi 2", second["content"]]
        assert "length limit" in page["status"].text
        loaded = page.run("return performance.getEntriesByType('resource').map(e => e.name)")
        assert loaded and all(url.startswith(server.url) for url in loaded)
        assert page.driver.get_log("browser") == []


def test_markup_from_a_visitor_or_the_model_stays_text(page, model):
    with Server(model, "-c", 512) as server:
        page.open(server.url)
        add_to_requests(page, guided_choice=[MARKUP])
        page.ask(MARKUP)
        assert page.said() == [MARKUP, MARKUP]
        assert page.run("return window.hit") is None and not page.texts("#log :is(img, script, b)")
        forced = "try { document.body.innerHTML = '<b>' } catch (error) { return error.name }"
        assert page.run(forced) == "TypeError"


def test_an_answer_streams_until_it_is_stopped(page, model):
    with Server(model, "-c", 100000) as server:
        page.open(server.url)
        add_to_requests(page, **ENDLESS)
        page.ask("Go on", "busy")
        wait_until(lambda: page.said()[1])
        assert page["status"].text == "Answering…" and not page["ask"].is_displayed()
        page.press("Stop")
        page.wait_for("ready")
        assert page["status"].text == "Stopped." and page.said()[1]
        assert page.focused() == "question"
        server.wait_for(requests_running=0)


def test_a_busy_or_absent_server_is_said_plainly_and_the_question_is_kept(page, model):
    with Server(model, "-c", 100000, "--sessions", 1, "--queue", 0) as server:
        page.open(server.url)
        with server.begin(**ENDLESS):
            server.wait_for(requests_running=1)
            page.ask("Hello", "error")
        assert "try again in a moment" in page["status"].text
    page.ask("", "error")
    assert "not available" in page["status"].text
    assert (page.said(), page.typed()) == ([], "Hello")
    with Server(model, *GREEDY, "-c", 64, port=server.port):
        page.wait_for("ready")
        page.ask("")
        assert page.said()[0] == "Hello"
        page.ask("And then?")
        assert len(page.said()) == 4
        page.ask("x " * 60, "error")
        assert "too long" in page["status"].text


def test_idleness_wipes_the_visitor_here_and_on_the_server(page, model):
    with Server(model, *GREEDY, "--reset-after", 60) as server:
        page.open(server.url)
        page.run(LONG_TIMERS_BY_HAND)
        page.ask("I am 4471")
        first = page.said()
        page["question"].send_keys("and 4471 too")
        for label in ("Keyboard", *"4471"):
            page.press(label)
        assert server.metric("kv_blocks", state="cached") > 0
        page.run("idleFor(44000)")
        assert not page["idle"].is_displayed()
        page.run("idleFor(59000)")
        page.press("I am still here")
        assert page.said() == first and not page["idle"].is_displayed()

        page.run("idleFor(59000)")
        assert page.said() == first
        page.run("idleFor(60000)")
        page.wait_for("ready")
        assert page.said() == [] and not page["idle"].is_displayed()
        assert server.metric("kv_blocks", state="cached") == 0
        page["question"].send_keys(Keys.CONTROL, "z")
        kept = "[document.body.outerHTML, question.value, localStorage, sessionStorage]"
        assert "4471" not in page.run(f"return JSON.stringify({kept})")
        page.ask("I am 4471")
        assert page.said() == first


def test_start_over_ends_an_answer_and_wipes_it(page, model):
    with Server(model, "-c", 100000, "--sessions", 1) as server:
        page.open(server.url)
        add_to_requests(page, **ENDLESS)
        page.ask("Go on", "busy")
        wait_until(lambda: page.said()[1])
        page.press("Start over")
        page.wait_for("ready")
        server.wait_for(requests_running=0)
        assert page.said() == [] and server.metric("kv_blocks", state="cached") == 0


def test_the_page_takes_a_key_from_its_address(page, model):
    with Server(model, *GREEDY, "--api-key", "ses/ame+") as server:
        page.open(server.url, "error")
        assert "key" in page["status"].text
        page.open(f"{server.url}/#key=ses%2Fame+")
        page.ask("Hello")
        assert len(page.said()) == 2 and "key" not in page.driver.current_url


def test_keys_follow_the_caret_and_the_selection(page, model):
    with Server(model, *GREEDY, "--suggest", "Who?") as server:
        page.open(server.url, screen=(480, 800))
        assert not page["keys"].is_displayed()
        page.tap(page["question"])

        def edit(text, start, end, *labels):
            script = "question.value = arguments[0]; question.setSelectionRange(...arguments[1])"
            page.run(script, text, [start, end])
            for label in labels:
                page.press(label)
            return page.typed()

        assert edit("ad", 1, 1, "b", "c") == "abcd"
        assert edit("a big cat", 1, 6, "Space") == "a cat"
        assert edit("abcd", 1, 3, "Delete") == "ad"
        assert edit("a🐟b", 3, 3, "Delete") == "ab"
        assert edit("ab", 0, 0, "Delete", "x") == "xab"
        assert edit("x" * 999, 999, 999, "a", "b") == "x" * 999 + "a"
        assert page["question"].get_property("scrollLeft") > 0

        page.press("Who?")
        page.wait_for("ready")
        assert page.focused() == "question" and not page["keys"].is_displayed()
        page.press("Start over")
        page.wait_for("ready")
        page.tap(page["question"])
        assert page["keys"].is_displayed()


# The last has the most keys, and far longer words than any built-in language.
@pytest.mark.parametrize("language", ["en", "fr", "crowded"])
def test_every_control_is_in_reach_on_every_screen_at_every_size(page, model, tmp_path, language):
    flags = ["--language", language]
    if language == "crowded":
        words = dict.fromkeys(("title", "start_over", "ask", "space", "delete", "footer"), "W" * 90)
        (tmp_path / "words.json").write_text(json.dumps(words))
        (tmp_path / "logo.svg").write_text(WIDE_LOGO)
        flags = ["--words", tmp_path / "words.json", "--logo", tmp_path / "logo.svg"]
        flags += ["--keys", "w" * 14] * 6
    with Server(model, "--text-size", 75, *flags) as server:
        page.open(server.url)
        for _ in ("75%", "100%", "125%", "150%", "200%"):
            for least_controls in (5, 40):  # without the keyboard, and with it
                for screen in SCREENS:
                    page.resize(screen)
                    boxes = page.boxes("button, input")
                    assert len(boxes) >= least_controls and not page.scrolls_sideways()
                    for box in boxes:
                        assert box["reachable"], (screen, box)
                        assert box["width"] >= 28 and box["height"] >= 40, (screen, box)
                    assert page["question"].size["width"] >= 200
                page.tap(page["toggle-keys"])
            page.tap(page["text-size"])


MARKDOWN = {
    "one\ntwo\n\nthree": "<p>one\ntwo</p><p>three</p>",
    "## Hours\nDaily": "<p><strong>Hours</strong></p><p>Daily</p>",
    "**a** *b* _c_ __d__": "<p><strong>a</strong> <em>b</em> <em>c</em> <strong>d</strong></p>",
    "***a*** *b **c** d*": "<p><strong><em>a</em></strong> <em>b <strong>c</strong> d</em></p>",
    "Do:\n- a\n* **b**": "<p>Do:</p><ul><li>• a</li><li>• <strong>b</strong></li></ul>",
    "3. a\n\n7) b": "<ol><li>3. a</li><li>7) b</li></ol>",
    "`*a*` \\*b\\*": "<p><code>*a*</code> *b*</p>",
    "```c\n# a\n\n- b\n```\nc": "<pre><code># a\n\n- b</code></pre><p>c</p>",
    "2*3*4, 5 * 6 * 7, a_b_c, **open": "<p>2*3*4, 5 * 6 * 7, a_b_c, **open</p>",
    "[a](javascript:x) ![b](/c.png)": "<p>[a](javascript:x) ![b](/c.png)</p>",
    "**<img src=x>**": "<p><strong>&lt;img src=x&gt;</strong></p>",
}


def test_a_models_markdown_is_shown_and_goes_back_as_it_was_written(page, model):
    with Server(model) as server:
        page.open(server.url)
        page.reply_by_hand()
        for written in MARKDOWN:
            page.ask("?", "busy")
            page.send_chunk(written[:4])
            page.send_chunk(written[4:], last=True)
        for html, expected in zip(
            page.each(".reply .text", "e.innerHTML"), MARKDOWN.values(), strict=True
        ):
            html = re.sub(r'<li data-marker="(.*?)".*?>', r"<li>\1 ", html)
            assert re.sub(r'</?span>| (class|dir)=".*?"', "", html) == expected
        history = page.run("return asked.at(-1)")
        assert [message["content"] for message in history[1::2]] == list(MARKDOWN)[:-1]
