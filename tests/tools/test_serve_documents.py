"""The server with documents, and with an embedding model. The encoders are tiny."""

import json
import os
import shutil
import signal
import threading

import openai
import pytest
from command import FIXTURES, SANITIZED, flip_bit, result, thimble
from documents import ALWAYS, MUSEUM, NEVER, TINY, check_sources
from server import CHAT, RESPONSES, Server, events, read_response, user, wait_until, writable_memory

pytestmark = pytest.mark.usefixtures("private_caches")
EMBEDDINGS = "/v1/embeddings"


def kiosk(documents, *flags):
    return Server(f"--documents={documents}", *flags)


def said(server, text="When?"):
    return server.chat(text)["choices"][0]["message"]["content"]


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


class Visitor(threading.Thread):
    """Asks without a pause, and keeps every reply or failure."""

    def __init__(self, server):
        super().__init__()
        self.server, self.heard, self.has_left = server, [], False

    def run(self):
        while not self.has_left:
            response = self.server.call("POST", CHAT, {"messages": user("When?")})
            body = json.loads(response.body)
            self.heard.append(body.get("error") or body["choices"][0]["message"]["content"])

    def __enter__(self):
        self.start()
        wait_until(lambda: self.heard)
        return self

    def __exit__(self, *_):
        self.has_left = True
        self.join()


def test_a_reply_carries_its_sources_whole_and_streamed():
    expected = result("search", MUSEUM, "-p", "When?", *TINY, *ALWAYS)
    with kiosk(MUSEUM, *TINY, *ALWAYS) as server:
        create = client_of(server).chat.completions.create
        whole = create(model="any", messages=user("When?"), max_tokens=1, stop=["e"])
        chunks = list(
            create(model="any", messages=user("When?"), stream=True, extra_body={"cite": False})
        )
        assert server.call("GET", "/health").status == 200
        assert json.loads(server.call("GET", "/kiosk.json").body)["has_documents"]
    check_sources(whole.model_extra)
    cited = f"{expected['text']}\n\n— {expected['sources'][0]['heading']}"
    assert whole.choices[0].message.content == cited
    assert [s["text"] for s in whole.sources] == [s["text"] for s in expected["sources"]]
    assert chunks[0].model_extra == whole.model_extra and not chunks[1].model_extra
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected["text"]


def test_the_page_takes_the_documents_language_and_reads_its_words_once(tmp_path):
    document, words = tmp_path / "museum.txt", tmp_path / "words"
    document.write_text(
        "Das Museum ist von Dienstag bis Sonntag geöffnet, und der Eintritt ist für Kinder frei. "
        "Im Garten gibt es ein kleines Café, das auch an den Feiertagen nicht geschlossen wird.\n",
        encoding="utf-8",
    )
    os.mkfifo(words)
    threading.Thread(target=words.write_text, args=['{"title": "Hallo"}'], daemon=True).start()
    with kiosk(document, *TINY, "--words", words) as server:
        page = json.loads(server.call("GET", "/kiosk.json").body)
    assert (page["language"], page["title"]) == ("de", "Hallo")


def test_a_written_reply_has_its_sources_before_its_first_word(model):
    flags = ("--documents", MUSEUM, *TINY, "--reply", "write", "-c", 2048)
    with Server(model, *flags, *ALWAYS) as server:
        with server.begin("When?", stream=True, max_tokens=4, ignore_eos=True) as connection:
            first = next(events(read_response(connection)))
        check_sources(first)
        assert not first["quoted"] and first["choices"][0]["delta"]["content"] == ""
        assert server.chat("When?", ignore_eos=True)["usage"]["completion_tokens"] == 12
        assert server.metric("questions_total", outcome="answered") == 2
        ask = {"input": "When?", "max_output_tokens": 12, "ignore_eos": True, "seed": 1}
        created, *_, last = server.stream(ask, RESPONSES)
        check_sources(created["response"])
        written = server.chat("When?", ignore_eos=True)["choices"][0]["message"]["content"]
        assert last["response"]["output"][0]["content"][0]["text"] == written
    with Server(model, *flags, *NEVER, "--no-answer", "Ask at the desk.") as server:
        assert said(server) == "Ask at the desk."
        assert server.metric("generated_tokens_total") == 0
        assert server.metric("questions_total", outcome="declined") == 1
        assert server.metric("questions_total", outcome="answered") == 0


def test_a_wipe_reaches_a_question_that_was_still_to_be_searched_for(model):
    flags = ("--documents", MUSEUM, *TINY, *ALWAYS, "--reply", "write", "-c", 2048)

    def cached_tokens():
        return server.chat("When?")["usage"]["prompt_tokens_details"]["cached_tokens"]

    with Server(model, *flags) as server:
        with server.paused():
            askers = [server.begin("When?", max_tokens=1) for _ in range(14)]
        wait_until(lambda: server.metric("questions_total", outcome="answered") > 0)
        assert server.call("POST", "/wipe").status == 204
        for connection in askers:
            with connection:
                assert read_response(connection).status == 200
        assert cached_tokens() == 0 and cached_tokens() > 0


def test_a_response_is_the_same_quotation_with_the_same_sources():
    with kiosk(MUSEUM, *TINY, *ALWAYS) as server:
        chat = server.chat("When?")
        responses = client_of(server).responses
        with responses.stream(model="any", input="When?") as stream:
            streamed = stream.get_final_response()
        for response in (responses.create(model="any", input=user("When?")), streamed):
            assert response.output_text == chat["choices"][0]["message"]["content"]
            assert (response.answered, response.sources) == (True, chat["sources"])
        with pytest.raises(openai.BadRequestError, match="answers from documents"):
            responses.create(model="any", input="When?", tools=[{"type": "function", "name": "a"}])


def test_what_documents_cannot_give_is_refused():
    with kiosk(MUSEUM, *TINY) as server:

        def code(**body):
            return server.chat(status=400, **body)["error"]["code"]

        assert code(guided_choice=["a"]) == "unsupported_parameter"
        assert code(messages=[{"role": "assistant", "content": "Hi"}]) == "invalid_value"
        assert code(messages=user("word " * 500)) == "context_length_exceeded"
        assert code(messages=user("")) == "invalid_value"
        server.chat(messages=user("word " * 500) + user("And then?"))
        server.post({"prompt": "Hi"}, "/v1/completions", 404)
        server.post({"input": "Hi"}, EMBEDDINGS, 404)


def test_sighup_loads_new_documents_with_no_gap_and_keeps_the_last_if_it_cannot(tmp_path):
    (folder := tmp_path / "docs").mkdir()
    (folder / "a.txt").write_text("We open at nine.")
    with kiosk(folder, *TINY, *ALWAYS) as server, Visitor(server) as visitor:
        (folder / "a.txt").write_text("We open at five.")
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: visitor.heard[-1] == "We open at five.")
        (folder / "b.pdf").write_bytes(b"%PDF-1.7\n")
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "going on with what was loaded before" in server.log())
        assert said(server) == "We open at five."
    assert set(map(str, visitor.heard)) == {"We open at nine.", "We open at five."}


def test_an_index_can_be_copied_over_the_one_in_use(tmp_path):
    for hour in ("nine", "five"):
        (tmp_path / f"{hour}.txt").write_text(f"We open at {hour}.")
        thimble("index", tmp_path / f"{hour}.txt", "-o", tmp_path / f"{hour}.index", *TINY)
    served = shutil.copy(tmp_path / "nine.index", tmp_path / "served.index")
    with kiosk(served, *ALWAYS) as server:
        with Visitor(server) as visitor:
            for hour in ("five", "nine", "five"):
                shutil.copy(tmp_path / f"{hour}.index", served)
                wait_until(lambda hour=hour: visitor.heard[-1] == f"We open at {hour}.")
        assert set(map(str, visitor.heard)) == {"We open at nine.", "We open at five."}

        flip_bit(served, -9)
        wait_until(lambda: server.call("GET", "/health").status == 503)
        assert b"damaged" in server.call("GET", "/health").body
        shutil.copy(tmp_path / "nine.index", served)
        assert said(server) == "We open at nine."


def test_sighup_does_not_end_a_server_with_no_documents(model):
    with Server(model) as server:
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "SIGHUP" in server.log())
        server.chat()


@pytest.mark.skipif(SANITIZED, reason="a sanitizer keeps freed memory")
def test_nothing_is_kept_of_a_question():
    secret = "zq-4471-visitor"
    ids = result("tokenize", FIXTURES / "bert_embedder", "-p", secret)["tokens"][1:9]
    traces = [secret.encode(), b"".join(token.to_bytes(4, "little") for token in ids)]

    def is_in_memory(trace):
        with server.paused():
            return any(trace in region for region in writable_memory(server.process.pid))

    with kiosk(MUSEUM, *TINY, *ALWAYS, "--title", "A-title-to-find") as server:
        server.chat(messages=user(f"I am {secret}") + user(f"And {secret}?"))
        server.chat(f"{secret} " * 100, status=400)
        assert server.call("POST", "/wipe").status == 204
        assert is_in_memory(b"A-title-to-find") and not any(map(is_in_memory, traces))
        assert secret.encode() not in server.call("GET", "/metrics").body
    assert secret not in server.log()


def test_embeddings_are_the_commands_in_either_encoding():
    encoder = FIXTURES / "bert_embedder"
    texts = [f"Text number {n}, café." for n in range(11)]
    with Server(encoder) as server:
        create = client_of(server).embeddings.create
        packed = create(model="any", input=texts)
        plain = create(model="any", input=texts[9], encoding_format="float")
        server.chat(status=404)
    expected = result("embed", encoder, "-p", texts[9])
    assert [entry.index for entry in packed.data] == list(range(11))
    assert packed.data[9].embedding == plain.data[0].embedding
    assert plain.data[0].embedding == pytest.approx(expected["embedding"], abs=1e-7)
    assert plain.usage.prompt_tokens == expected["tokens"]


def test_a_bad_request_for_embeddings_names_its_parameter():
    with Server(FIXTURES / "bert_embedder") as server:
        for body, parameter, words in [
            ({}, "input", "missing"),
            ({"input": []}, "input", "empty"),
            ({"input": [[1, 2]]}, "input", "token ids"),
            ({"input": ["a"] * 2049}, "input", "more than 2048"),
            ({"input": ["a", "word " * 600]}, "input", "input[1]"),
            ({"input": "a", "dimensions": 3}, "dimensions", "model's own"),
            ({"input": "a", "encoding_format": "hex"}, "encoding_format", "base64"),
            ({"input": "a", "task": "query"}, "task", "not supported"),
        ]:
            error = server.post(body, EMBEDDINGS, 400)["error"]
            assert error["param"] == parameter and words in error["message"]
