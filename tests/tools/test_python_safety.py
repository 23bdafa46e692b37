"""Whatever Python code does with the package, it gets an exception and no crash."""

import contextlib
import copy
import gc
import os
import pickle
import random
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from command import FIXTURES, SCALE
from hub import SHARD, fetched
from package import ENDLESS, output_of, run_script, start_script, thimble

SHORT = {**ENDLESS, "max_tokens": 20}
AWKWARD = [
    *(None, True, 0, -1, 1, 2**31, 2**32 - 1, 2**32, 2**64, -(2**64), 10**400, 0.5, -1e300),
    *(float("nan"), float("inf"), "", "a", "a\0b", "\ud800", "x" * 100_000, b"a", object(), len),
    *([], [""], ["\0"], ["\udfff"], [None], [[]], ["a"] * 2000, {}, {1: 2}, {2**32 - 1: 1}),
    *({-1: 1}, {1: 1e30}, [{}], [{"role": "tool", "content": "a"}], [{"role": "a", "content": ""}]),
    *([{"role": "call", "content": "{"}], [{"role": "user", "content": None}], int, {"type": 1}),
]
EXPECTED = (TypeError, ValueError, thimble.Error)


@pytest.fixture
def tiny(model):
    with thimble.Model(model, threads=2) as opened:
        yield opened


@pytest.fixture(scope="module")
def usual(model):
    return thimble.Model(model).chat("Go", **SHORT).text


@pytest.fixture(scope="module")
def encoder_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("encoder") / "encoder.thimble"
    thimble.pack(FIXTURES / "bert_embedder", path)
    return path


def test_what_is_closed_raises(tiny, encoder_file):
    stream, ended = tiny.stream("Go", **SHORT), tiny.stream("Go", **SHORT)
    next(stream)
    next(ended)
    saved = ended.save()
    ended.close()
    for use in (ended.__next__, ended.save, ended.finish):
        with pytest.raises(thimble.Error, match="closed"):
            use()
    encoder = thimble.Encoder(encoder_file)
    for resource in (tiny, encoder) * 2:
        resource.close()
    for use in (
        stream.save,
        stream.finish,
        lambda: tiny.chat("a"),
        lambda: tiny.choose("a", ["b"]),
        lambda: tiny.tokenize("a"),
        lambda: tiny.resume(saved),
        lambda: encoder.embed("a"),
    ):
        with pytest.raises(thimble.Error, match="closed"):
            use()


def test_a_stream_keeps_its_model_alive(model, usual):
    stream = thimble.Model(model).stream("Go", **SHORT)
    first = next(stream)
    gc.collect()
    assert first + "".join(stream) == usual


def test_streams_of_one_model_do_not_disturb_each_other(tiny):
    prompts = [f"Go {number}" for number in range(5)]
    expected = [tiny.chat(prompt, **SHORT).text for prompt in prompts]
    streams = [tiny.stream(prompt, **SHORT) for prompt in prompts]
    generator = random.Random(1)
    for _ in range(80):
        next(generator.choice(streams), None)
    assert [stream.finish().text for stream in streams] == expected


def test_streams_are_limited_and_those_that_are_dropped_do_not_count(tiny, usual):
    for _ in range(200):
        next(tiny.stream("Go", **SHORT))
    streams = [tiny.stream("Go", **SHORT) for _ in range(64)]
    with pytest.raises(thimble.Error, match="64 replies"):
        tiny.chat("Go")
    streams.pop()
    assert tiny.chat("Go", **SHORT).text == usual


def test_threads_get_the_same_replies_until_one_closes_the_model(model, usual, encoder_file):
    for round_number in range(10 * SCALE):
        tiny, encoder = thimble.Model(model, threads=2), thimble.Encoder(encoder_file, threads=2)
        vector = encoder.embed("a")

        def work(number, tiny=tiny, encoder=encoder, vector=vector, last=round_number % 10 + 4):
            if number == last:
                tiny.close()
                encoder.close()
            try:
                return tiny.chat("Go", **SHORT).text == usual and encoder.embed("a") == vector
            except thimble.Error as error:
                return str(error)

        with ThreadPoolExecutor(4) as threads:
            assert set(threads.map(work, range(20))) == {True, "the model is closed"}


def test_threads_may_read_save_and_close_one_stream(tiny, usual):
    generator = random.Random(2)
    for _ in range(30 * SCALE):
        stream = tiny.stream("Go", **SHORT)
        uses = [stream.finish, stream.finish, stream.save, stream.save, stream.close]
        generator.shuffle(uses)
        with ThreadPoolExecutor(5) as threads:
            failures = [future.exception() for future in [threads.submit(use) for use in uses]]
        assert all(isinstance(each, thimble.Error | ValueError | None) for each in failures)
    assert tiny.chat("Go", **SHORT).text == usual


def test_other_threads_run_while_it_computes(model):
    # With so long an interval, a thread runs only when another lets the GIL go.
    script = """
        model = thimble.Model(name)
        sys.setswitchinterval(1000)
        go, order = threading.Lock(), []
        go.acquire()
        thread = threading.Thread(target=lambda: (go.acquire(), order.append("other")))
        thread.start()
        stream = model.stream("Go", **ENDLESS)
        go.release()
        for _ in range(1000):
            stream = stream if next(stream, None) else model.stream("Go", **ENDLESS)
            if order:
                break
        print(order)
    """
    assert run_script(script, model) == "['other']\n"


def test_a_callback_may_use_the_library_and_its_exception_cancels(folder, private_caches, model):
    texts = []

    def on_progress(progress):
        texts.append(thimble.Model(model).chat("Go", **SHORT).text)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        thimble.Model(folder, progress=on_progress)
    assert len(texts) == 1
    assert not list(private_caches.glob("packed/*.partial"))
    assert thimble.Model(folder).context == 192


def test_copying_and_pickling_are_refused(tiny, encoder_file):
    for resource in (tiny, tiny.stream("Go"), thimble.Encoder(encoder_file)):
        for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
            with pytest.raises(TypeError, match="cannot be copied"):
                duplicate(resource)


def test_any_value_for_any_argument_works_or_raises(tiny, model, usual, encoder_file, tmp_path):
    encoder = thimble.Encoder(encoder_file)
    chat_names = [*thimble.Settings.__annotations__, "system", "tools", "result", "other"]
    pack_names = ["weights", "fit", "context", "vocabulary", "keep_text", "chat_format", "threads"]
    for function, arguments, more in (
        (tiny.chat, {"prompt": "Go", "max_tokens": 3, **ENDLESS}, chat_names),
        (tiny.choose, {"prompt": "Go", "choices": ["a", "b"]}, ["system"]),
        (
            tiny.resume,
            {"saved": tiny.stream("Go", **SHORT).save(), "max_tokens": 3},
            ["tools", "result"],
        ),
        (tiny.tokenize, {"text": "a"}, []),
        (encoder.embed, {"texts": "a"}, []),
        (encoder.rerank, {"question": "a", "texts": ["a"]}, []),
        (thimble.Model, {"name": model}, ["context", "threads", "kv", "progress"]),
        (thimble.Encoder, {"name": encoder_file}, ["threads"]),
        (thimble.pack, {"name": tmp_path / "none", "output": tmp_path / "out"}, pack_names),
    ):
        for name in {*arguments, *more}:
            for value in AWKWARD:
                with contextlib.suppress(*EXPECTED):
                    function(**{**arguments, name: value})
    assert tiny.chat("Go", **SHORT).text == usual


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"max_tokens": -1}, ValueError, "max_tokens: .* greater than or equal to 0"),
        ({"max_tokens": 2**32}, ValueError, "max_tokens: .* less than"),
        ({"max_tokens": "3"}, TypeError, "max_tokens: .* integer"),
        ({"temperature": float("nan")}, ValueError, "temperature: .* finite"),
        ({"temprature": 1}, TypeError, "temprature"),
        ({"stop": "abc"}, TypeError, "stop"),
        ({"stop": ["a\0"]}, ValueError, "NUL"),
        ({"system": "\ud800"}, ValueError, "system: .*surrogate"),
        ({"prompt": [{"role": "user", "content": "a", "name": "b"}]}, TypeError, "prompt.0.name"),
    ],
)
def test_a_wrong_argument_is_named(tiny, settings, kind, words):
    with pytest.raises(kind, match=words):
        tiny.chat(**{"prompt": "Go", **settings})


@pytest.mark.parametrize(
    ("name", "last", "wrong"),
    [
        *(("temperature", 0, -1), ("temperature", 10_000, 10_001), ("top_logprobs", 20, 21)),
        *(("top_p", 1, 1.01), ("top_p", 0, -0.01), ("min_p", 1, 1.01)),
        *(("repetition_penalty", 0, -1), ("repetition_penalty", 10_000, 10_001)),
        *(("presence_penalty", 2, 2.01), ("frequency_penalty", -2, -2.01)),
        ("logit_bias", {1: 100}, {1: 101}),
        ("stop", ["a"], [""]),
        ("stop", ["a"] * 16, ["a"] * 17),
        ("stop", ["é" * 256], ["é" * 256, "a"]),
    ],
)
def test_a_setting_has_the_cores_range_and_past_it_raises_both_kinds(tiny, name, last, wrong):
    tiny.chat("Go", max_tokens=1, **{name: last})
    with pytest.raises(ValueError, match=name) as raised:
        tiny.chat("Go", **{name: wrong})
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), thimble.Error)
    unchecked = thimble._requests.request_of([{"role": "user", "content": "Go"}], {name: wrong})
    with pytest.raises(thimble.Error):
        tiny._native.start(unchecked)


def test_a_request_that_no_model_takes_is_an_argument_error(tiny):
    user, result = {"role": "user", "content": "Go"}, {"role": "tool", "content": "Done"}
    for use in (
        lambda: tiny.chat([]),
        lambda: tiny.chat([user, {"role": "call", "content": '{"name": "a", "arguments": {}}'}]),
        lambda: tiny.chat([user, {"role": "call", "content": "[]"}, result]),
        lambda: tiny.chat("Go", must_call=True),
        lambda: tiny.chat("Go", result={"type": 1}),
        lambda: tiny.choose("Go", []),
        lambda: tiny.choose("Go", ["a", ""]),
    ):
        with pytest.raises(thimble.ArgumentError):
            use()


def test_none_is_the_default_of_every_optional_argument(model, usual, folder, tmp_path):
    nothing = dict.fromkeys([*thimble.Settings.__annotations__, "system", "tools", "result"])
    tiny = thimble.Model(model, context=None, threads=None, kv=None, progress=None)
    stream = tiny.stream("Go", **{**nothing, **SHORT})
    assert tiny.resume(stream.save(), tools=None, max_tokens=None).finish().text == usual
    plain = tiny.chat("Go", seed=1, max_tokens=9)
    assert tiny.chat("Go", **{**nothing, "seed": 1, "max_tokens": 9}).text == plain.text
    assert len({tiny.chat("a", **{**SHORT, "seed": None}).text for _ in range(4)}) > 1
    with pytest.raises(TypeError, match="temprature"):
        tiny.chat("Go", temprature=None)
    texts = dict.fromkeys(["weights", "keep_text", "calibration_text", "chat_format"])
    thimble.pack(folder, tmp_path / "out.thimble", **texts)
    assert (tmp_path / "out.thimble").read_bytes() == model.read_bytes()


def test_a_nul_is_part_of_a_prompt_and_never_cuts_a_name(tiny, model):
    counts = [tiny.chat(text, max_tokens=0).prompt_tokens for text in ("a", "a\0b")]
    assert counts[1] == counts[0] + 2
    with pytest.raises(ValueError, match="NUL"):
        thimble.Model(f"{model}\0.other")


def test_the_private_module_is_safe_too(tiny, usual):
    native = thimble._native
    request = native.Request()
    request.messages = [(1, "Go")]
    request.max_tokens = 3
    job = native.compile_schema("{}")
    objects = [request, job, tiny._native.start(request)]
    objects += [kind.__new__(kind) for kind in (native.Model, native.Reply, native.Job)]
    generator = random.Random(3)
    with pytest.warns(RuntimeWarning, match="uninitialized"):
        for _ in range(3000 * SCALE):
            subject = generator.choice(objects)
            name = generator.choice([each for each in dir(subject) if not each.startswith("_")])
            values = generator.choices([*AWKWARD, *objects], k=generator.randrange(3))
            with contextlib.suppress(*EXPECTED, AttributeError):
                if subject is request and values:
                    setattr(request, name, values[0])
                    tiny._native.start(request).step()
                else:
                    getattr(subject, name)(*values)
    assert tiny.chat("Go", **SHORT).text == usual


def test_a_file_that_is_cut_short_raises_until_it_is_whole(model, usual, encoder_file, tmp_path):
    path, other = (shutil.copy(each, tmp_path) for each in (model, encoder_file))
    tiny, encoder = thimble.Model(path), thimble.Encoder(other)
    stream = tiny.stream("Go", **SHORT)
    next(stream)
    for size in (100_000, 100, 0):
        for each in (path, other):
            os.truncate(each, size)
        for use in (lambda: tiny.chat("Go"), lambda: encoder.embed("a")):
            with pytest.raises(thimble.DamagedError):
                use()
        with pytest.raises(thimble.DamagedError, match="cut short"):
            thimble.Model(path)
    with pytest.raises(thimble.DamagedError):
        stream.finish()
    shutil.copy(model, path)
    assert tiny.chat("Go", **SHORT).text == usual


def test_a_file_that_another_thread_keeps_cutting_gives_no_wrong_reply(model, usual, tmp_path):
    path = shutil.copy(model, tmp_path)
    tiny = thimble.Model(path)
    for _ in range(10 * SCALE):
        writer = threading.Thread(target=shutil.copy, args=(model, path))
        stream = tiny.stream("Go", **SHORT)
        writer.start()
        with contextlib.suppress(thimble.DamagedError):
            assert stream.finish().text == usual
        writer.join()
    assert tiny.chat("Go", **SHORT).text == usual


def test_the_programs_allocator_and_signal_handlers_stay_its_own(hub):
    script = """
        import ctypes, faulthandler
        def signals():
            return [line for line in open("/proc/self/status") if line[:6] in ("SigCgt", "SigIgn")]
        def malloc():
            return ctypes.cast(ctypes.CDLL(None).malloc, ctypes.c_void_p).value

        threading.Thread(target=int).start()  # The C library sets a handler for its own use.
        signal.signal(signal.SIGBUS, lambda *_: print("ours"))
        before = signals()
        with thimble.Model(name) as model:
            model.chat("Go", max_tokens=3)
            assert signals() == before
            signal.raise_signal(signal.SIGBUS)
            faulthandler.enable()
            os.truncate(model.path, 5000)
            try:
                model.chat("Go")
            except thimble.DamagedError:
                print("damaged")
        assert malloc() == ctypes.cast(ctypes.CDLL("libc.so.6").malloc, ctypes.c_void_p).value
        assert "mimalloc" not in open("/proc/self/maps").read()
    """
    assert run_script(script, "owner/tiny") == "ours\ndamaged\n"


def test_a_child_cannot_use_its_parents_model_but_can_open_its_own(model, usual):
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        model = thimble.Model(name, threads=2)
        stream = model.stream("Go", max_tokens=20, **ENDLESS)
        def work():
            while True:
                model.chat("Go", max_tokens=20, **ENDLESS)
        threading.Thread(target=work, daemon=True).start()
        for _ in range(10):
            if os.fork() == 0:
                for use in (stream.finish, lambda: model.chat("Go")):
                    try:
                        use()
                    except thimble.Error as error:
                        print(str(error)[:10], end=", ")
                model.close()
                print(ascii(thimble.Model(name).chat("Go", max_tokens=20, **ENDLESS).text))
                sys.exit()
            assert os.wait()[1] == 0
        print(ascii(stream.finish().text))
    """
    assert run_script(script, model) == f"it belongs, it belongs, {usual!a}\n" * 10 + f"{usual!a}\n"


@pytest.mark.parametrize("repeat", range(3 * SCALE))
def test_the_interpreter_exits_while_threads_are_at_work(model, folder, encoder_file, repeat):
    script = """
        model, encoder = thimble.Model(name, threads=2), thimble.Encoder(sys.argv[3])
        left_open = model.stream("Go", **ENDLESS)
        next(left_open)
        at_work = threading.Semaphore(0)
        def repeat(work):
            work()
            at_work.release()
            while True:
                work()
        for work in (
            lambda: model.chat("Go", **ENDLESS),
            lambda: model.chat("Go", result={"const": os.urandom(4).hex()}),
            lambda: thimble.Model(name),
            lambda: encoder.embed(["Hello"] * 50),
            lambda: thimble.pack(sys.argv[2], sys.argv[2] + ".thimble", weights="quick"),
        ):
            threading.Thread(target=repeat, args=[work], daemon=True).start()
        for _ in range(5):
            at_work.acquire()
        sys.exit(7)
    """
    run_script(script, model, folder, encoder_file, status=7)
    assert not list(folder.parent.glob("*.partial"))


def test_ctrl_c_ends_a_reply_and_leaves_the_model_usable(model, usual):
    script = """
        model = thimble.Model(name, threads=2)
        try:
            print("ready")
            while True:
                model.chat("Go", **ENDLESS)
        except KeyboardInterrupt:
            print(ascii(model.chat("Go", max_tokens=20, **ENDLESS).text))
    """
    process = start_script(script, model)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGINT)
    assert output_of(process) == f"{usual!a}\n"


@pytest.mark.parametrize("wait", ["for a silent server", "before a retry"])
def test_ctrl_c_ends_a_download_which_the_next_try_resumes(hub, wait):
    is_waiting, is_over = threading.Event(), threading.Event()

    class Answers(list):
        """The hub asks this for its answer to a request for the first shard."""

        def pop(self, _):
            self.clear()
            is_waiting.set()
            if wait == "for a silent server":
                is_over.wait()
            return 503, {"Retry-After": "500"}

    hub.handle_error = lambda *_: None  # Its late answer meets a closed connection.
    hub.instead["GET", SHARD] = Answers([None])
    script = """
        os.environ["HF_HUB_DOWNLOAD_TIMEOUT"] = "500"
        try:
            thimble.Model(name)
        except KeyboardInterrupt:
            print("interrupted", thimble.Model(name).context)
    """
    process = start_script(script, "owner/tiny")
    try:
        assert is_waiting.wait(60)
        process.send_signal(signal.SIGINT)
        assert output_of(process) == "interrupted 192\n"
    finally:
        is_over.set()
    assert fetched(hub).count("config.json") == 1
