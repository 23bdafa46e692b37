// The encoders' calls of thimble_search.h: their memory, and what they refuse.
#include <doctest/doctest.h>

#include "runtime/api/encoder_calls.hpp"
#include "tests/support/encoders.hpp"
#include "tools/encoder/file_image.hpp"

namespace thimble::testing {
namespace {

// Arguments that are right, for a test to spoil one of them.
struct EncoderCalls {
  explicit EncoderCalls(const char* name, const Options& options = {})
      : file(fixture_encoder(name).bytes), arena(fixture_encoder(name).arena(options)) {
    check(open());
    check(verify());
  }

  Status open() { return Status::of(thimble_encoder_open, &handle, file.data(), file.size()); }
  Status verify() {
    Status status{};
    for (bool done = false; status.ok() && !done;) {
      status = Status::of(thimble_encoder_verify, &handle, &done);
    }
    return status;
  }
  Status tokenize(size_t capacity = 512) {
    return Status::of(thimble_encoder_tokenize, &handle, &arena.options, &arena.memory, texts[0],
                      tokens.data(), capacity, &count);
  }
  Status embed() {
    return Status::of(thimble_embed, &handle, &arena.options, &arena.memory, texts.data(),
                      static_cast<uint32_t>(texts.size()), out.data());
  }
  Status rerank() {
    return Status::of(thimble_rerank, &handle, &arena.options, &arena.memory, question,
                      texts.data(), static_cast<uint32_t>(texts.size()), out.data());
  }

  // Takes the file with other metadata, and checksums that are right for it.
  Status open_changed(const std::function<void(schema::EncoderT&)>& change) {
    const core::EncoderFile& opened = *core::EncoderHandle::unwrap(&handle);
    schema::EncoderFileT root;
    root.encoder.reset(opened.encoder.stored->UnPack());
    change(*root.encoder);
    tools::FileImage image;
    image.add_bytes(opened.file.data());
    const posix::Mapping changed = image.finish(core::kEncoderFile, root);
    file.assign(changed.bytes().begin(), changed.bytes().end());
    const Status status = open();
    return status.ok() ? verify() : status;
  }

  std::vector<std::byte> file;
  thimble_encoder handle{};
  CallArena arena;
  thimble_text question = as_text("a");
  std::vector<thimble_text> texts = {as_text("a a a")};  // each "a" is a token
  std::array<Token, 512> tokens{};
  size_t count = 0;
  std::array<float, 1024> out{};
};

std::string text_of_tokens(size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += "a ";
  return text;
}

constexpr thimble_status kBadArgument = THIMBLE_INVALID_ARGUMENT;

}  // namespace

TEST_CASE("an encoder describes itself") {
  CHECK(fixture_encoder("bert_embedder").info().dimensions == 64);
  CHECK(fixture_encoder("bert_reranker").info().dimensions == 0);
  CHECK(fixture_encoder("xlmr_embedder").info().max_tokens == 512);
}

TEST_CASE("an encoder's plan is exact, and its arena is zero after a success or a failure") {
  const tools::Threads threads(2);
  for (const char* name : {"bert_embedder", "xlmr_embedder"}) {
    Options options = threads.options();
    options.context = 70;
    EncoderCalls calls(name, options);
    const std::string longest = text_of_tokens(68);
    calls.texts.assign(4, as_text(longest));
    const size_t planned = calls.arena.memory.arena_bytes;
    std::vector<std::byte> room(planned + 128, std::byte{0xFF});
    const auto arena = std::span(room).subspan(-std::bit_cast<uintptr_t>(room.data()) % 64);
    calls.arena.memory.arena = arena.data();
    CHECK(calls.embed().ok());
    CHECK(is_zeroed(arena.first(planned)));
    CHECK(std::ranges::count(arena.subspan(planned, 64), std::byte{0xFF}) == 64);

    calls.texts[3] = as_text("\xFF");
    CHECK_FALSE(calls.embed().ok());
    CHECK(is_zeroed(arena.first(planned)));

    --calls.arena.memory.arena_bytes;
    for (const Status& status : {calls.embed(), calls.tokenize()}) {
      CHECK(status.status == THIMBLE_BUFFER_TOO_SMALL);
      CHECK(status.needed == planned);
      CHECK(status.available == planned - 1);
    }
  }
}

TEST_CASE("an encoder's plan shrinks with the context and the batch, and ends at its positions") {
  const auto plan = [](uint32_t context, uint32_t batch) {
    return fixture_encoder("bert_embedder").arena(options_for(context, nullptr, batch)).memory;
  };
  CHECK(plan(64, 0).arena_bytes < plan(0, 0).arena_bytes);
  CHECK(plan(0, 1).arena_bytes < plan(0, 0).arena_bytes);
  CHECK(plan(UINT32_MAX, UINT32_MAX).arena_bytes == plan(512, 512).arena_bytes);
}

TEST_CASE("a text or a pair that just fits is taken, and one token more is refused") {
  const std::string fits = text_of_tokens(510);
  const std::string too_long = text_of_tokens(511);
  EncoderCalls calls("bert_embedder");
  calls.texts = {as_text(fits)};
  CHECK(calls.embed().ok());
  calls.texts = {as_text(too_long)};
  for (const Status& status : {calls.embed(), calls.tokenize()}) {
    CHECK(status.status == THIMBLE_INPUT_TOO_LONG);
    CHECK(status.needed == 513);
    CHECK(status.available == 512);
  }
  CHECK(calls.count == 513);

  // XLM-R has two tokens between the texts.
  CHECK(EncoderCalls("bert_reranker", options_for(7)).rerank().ok());
  CHECK(EncoderCalls("bert_reranker", options_for(6)).rerank().status == THIMBLE_INPUT_TOO_LONG);
  CHECK(EncoderCalls("xlmr_reranker", options_for(8)).rerank().ok());
  CHECK(EncoderCalls("xlmr_reranker", options_for(2)).rerank().needed == 8);
}

TEST_CASE("tokens are counted even if their buffer is too small") {
  EncoderCalls calls("bert_embedder");
  CHECK(calls.tokenize(4).status == THIMBLE_BUFFER_TOO_SMALL);
  CHECK(calls.count == 5);
  CHECK(calls.tokens[0] == 0);
  CHECK(calls.tokenize(5).ok());
}

TEST_CASE("of several bad texts the first is reported, on any threads") {
  const tools::Threads threads(3);
  EncoderCalls calls("bert_embedder", threads.options());
  calls.texts.resize(5, as_text("fine"));
  calls.texts.push_back(as_text("caf\xC3"));
  calls.texts.resize(12, as_text("\xFF"));
  for (int round = 0; round < 10; ++round) {
    const Status status = calls.embed();
    CHECK(status.status == THIMBLE_INVALID_UTF8);
    CHECK(status.needed == 3);
  }
}

TEST_CASE("a question or a text that is not UTF-8, or is null, is refused") {
  for (const auto& [text, status] :
       {std::pair<thimble_text, thimble_status>(as_text("\xED\xA0\x80"), THIMBLE_INVALID_UTF8),
        {{nullptr, 1}, kBadArgument},
        {{nullptr, 0}, THIMBLE_OK}}) {
    EncoderCalls calls("xlmr_reranker");
    calls.question = text;
    CHECK(calls.rerank().status == status);
    std::swap(calls.question, calls.texts[0]);
    CHECK(calls.rerank().status == status);
    CHECK(calls.tokenize().status == status);
  }
}

TEST_CASE("an encoder's calls refuse null arguments, and need no options or error") {
  EncoderCalls c("bert_embedder");
  const EncoderCalls r("bert_reranker");
  const thimble_encoder* const encoder = &c.handle;
  const thimble_memory* const memory = &c.arena.memory;
  const thimble_text* const text = c.texts.data();
  float* const out = c.out.data();
  thimble_encoder other{};
  Sized<thimble_encoder_info> info;
  thimble_encoder_info unsized{};
  uint64_t bytes = 0;
  bool done = false;
  const std::array refusals = {
      thimble_encoder_open(nullptr, c.file.data(), c.file.size(), nullptr),
      thimble_encoder_open(&other, nullptr, 100, nullptr),
      thimble_encoder_open(&other, &c.file[1], 100, nullptr),
      thimble_encoder_verify(nullptr, &done, nullptr),
      thimble_encoder_verify(&other, &done, nullptr),
      thimble_encoder_verify(&c.handle, nullptr, nullptr),
      thimble_encoder_describe(nullptr, &info, nullptr),
      thimble_encoder_describe(encoder, nullptr, nullptr),
      thimble_encoder_describe(encoder, &unsized, nullptr),
      thimble_encoder_plan(nullptr, nullptr, &bytes, nullptr),
      thimble_encoder_plan(encoder, nullptr, nullptr, nullptr),
      thimble_encoder_tokenize(nullptr, nullptr, memory, *text, nullptr, 0, &c.count, nullptr),
      thimble_encoder_tokenize(encoder, nullptr, memory, *text, nullptr, 9, &c.count, nullptr),
      thimble_encoder_tokenize(encoder, nullptr, memory, *text, nullptr, 0, nullptr, nullptr),
      thimble_embed(nullptr, nullptr, memory, text, 1, out, nullptr),
      thimble_embed(encoder, nullptr, nullptr, text, 1, out, nullptr),
      thimble_embed(encoder, nullptr, memory, nullptr, 1, out, nullptr),
      thimble_embed(encoder, nullptr, memory, text, 1, nullptr, nullptr),
      thimble_rerank(nullptr, nullptr, memory, *text, text, 1, out, nullptr),
      thimble_rerank(&r.handle, nullptr, nullptr, *text, text, 1, out, nullptr),
      thimble_rerank(&r.handle, nullptr, memory, *text, nullptr, 1, out, nullptr),
      thimble_rerank(&r.handle, nullptr, memory, *text, text, 1, nullptr, nullptr)};
  for (size_t i = 0; i < refusals.size(); ++i) CHECK_MESSAGE(refusals[i] == kBadArgument, i);

  CHECK(thimble_embed(encoder, nullptr, memory, text, 1, out, nullptr) == THIMBLE_OK);
  CHECK(thimble_embed(encoder, nullptr, memory, nullptr, 0, nullptr, nullptr) == THIMBLE_OK);
  // One arena serves any file.
  CHECK(thimble_rerank(&r.handle, nullptr, memory, *text, text, 1, out, nullptr) == THIMBLE_OK);
}

TEST_CASE("options and memory that an encoder cannot use are refused") {
  const tools::Threads threads(2);
  const auto status_with = [&](const std::function<void(CallArena&)>& spoil) {
    EncoderCalls calls("bert_embedder", threads.options());
    spoil(calls.arena);
    return calls.embed().status;
  };
  const auto misalign = [](CallArena& arena) {
    arena.options = {};
    arena.memory.arena = &bytes_of(arena)[8];
  };
  int device = 0;
  const auto add_device = [&](CallArena& arena) {
    arena.options.device = reinterpret_cast<thimble_device*>(&device);
  };
  CHECK(status_with([](CallArena& a) { a.options.context = 1; }) == kBadArgument);
  CHECK(status_with([](CallArena& a) { a.options.threads = 257; }) == kBadArgument);
  CHECK(status_with([](CallArena& a) { a.options.run_tasks = nullptr; }) == kBadArgument);
  CHECK(status_with([](CallArena& a) { a.options.struct_size = 0; }) == kBadArgument);
  CHECK(status_with([](CallArena& a) { a.options.backend = "abacus"; }) == THIMBLE_UNSUPPORTED);
  CHECK(status_with([](CallArena& a) { a.memory.struct_size = 0; }) == kBadArgument);
  CHECK(status_with([](CallArena& a) { a.memory.arena = nullptr; }) == kBadArgument);
  CHECK(status_with(misalign) == kBadArgument);
  CHECK(status_with(add_device) == THIMBLE_UNSUPPORTED);
}

TEST_CASE("an encoder is not run for the other kind's work, unverified, damaged or unopened") {
  CHECK(EncoderCalls("bert_reranker").embed().status == kBadArgument);
  EncoderCalls calls("bert_embedder");
  CHECK(calls.rerank().status == kBadArgument);

  check(calls.open());
  CHECK(calls.embed().status == kBadArgument);
  calls.file.back() ^= std::byte{1};
  CHECK(calls.verify().status == THIMBLE_DAMAGED);
  CHECK(calls.embed().status == kBadArgument);
  calls.file.back() ^= std::byte{1};
  check(calls.verify());

  calls.file.pop_back();
  CHECK(calls.open().status == THIMBLE_DAMAGED);
  CHECK(calls.embed().status == kBadArgument);
}

TEST_CASE("encoders, indexes and language models are not taken for each other") {
  const std::array<std::span<const std::byte>, 3> files = {fixture_encoder("xlmr_embedder").bytes,
                                                           guide_index("xlmr").bytes(),
                                                           fixture_model("qwen2").inside().file};
  for (size_t kind = 0; kind < files.size(); ++kind) {
    const auto expected = [&](size_t own) { return kind == own ? THIMBLE_OK : THIMBLE_WRONG_FILE; };
    const std::span<const std::byte> file = files[kind];
    thimble_encoder encoder;
    thimble_index index;
    CHECK(thimble_encoder_open(&encoder, file.data(), file.size(), nullptr) == expected(0));
    CHECK(thimble_index_open(&index, file.data(), file.size(), nullptr) == expected(1));
    CHECK(Model().open(file).status == expected(2));
  }
}

TEST_CASE("an encoder whose tables contradict each other is refused, though its checksums hold") {
  using Encoder = schema::EncoderT;
  const std::vector<std::function<void(Encoder&)>> changes = {
      [](Encoder& e) { e.embedding->offset += 1U << 20U; },
      [](Encoder& e) { e.layers[0]->up->matrix->type = 1; },
      [](Encoder& e) { e.layers[0]->down->bias.pop_back(); },
      [](Encoder& e) { e.layers[0]->key->gains.resize(128); },
      [](Encoder& e) { e.layers[0]->ffn_norm->scale.pop_back(); },
      [](Encoder& e) { e.segments.pop_back(); },
      [](Encoder& e) { e.norm_epsilon = 0; },
      [](Encoder& e) { e.pooler.reset(); },
      [](Encoder& e) { e.score_weights.clear(); },
      [](Encoder& e) { e.pieces->classes.clear(); },
      [](Encoder& e) { e.pieces->scores.pop_back(); },
      [](Encoder& e) { e.pieces->tokens[9] = e.embedding->rows; },
      [](Encoder& e) { e.pieces->closing = e.embedding->rows; },
      [](Encoder& e) { e.pieces->spellings->bytes.pop_back(); },
      [](Encoder& e) { e.pieces->replacements->starts.pop_back(); }};
  for (size_t i = 0; i < changes.size(); ++i) {
    CAPTURE(i);
    CHECK(EncoderCalls("xlmr_reranker").open_changed(changes[i]).status == THIMBLE_DAMAGED);
  }
  const std::vector<std::function<void(Encoder&)>> unknown = {
      [](Encoder& e) { e.heads = 0; }, [](Encoder& e) { e.heads = 4; },
      [](Encoder& e) { e.layers.clear(); },
      [](Encoder& e) { e.pooling = static_cast<schema::Pooling>(9); },
      [](Encoder& e) { e.pieces->model = static_cast<schema::PieceModel>(9); }};
  for (const auto& change : unknown) {
    CHECK(EncoderCalls("xlmr_reranker").open_changed(change).status == THIMBLE_UNSUPPORTED);
  }
}

TEST_CASE("an infinity or a NaN anywhere in an encoder is reported, on every backend") {
  using Encoder = schema::EncoderT;
  const std::vector<std::function<float&(Encoder&)>> places = {
      [](Encoder& e) -> float& { return e.segments[3]; },
      [](Encoder& e) -> float& { return e.layers.back()->query->bias[3]; },
      [](Encoder& e) -> float& { return e.layers.back()->key->bias[3]; },
      [](Encoder& e) -> float& { return e.layers.back()->value->bias[3]; },
      [](Encoder& e) -> float& { return e.layers.back()->up->bias[3]; },
      [](Encoder& e) -> float& { return e.layers.back()->ffn_norm->bias[3]; }};
  for (const char* name : {"bert_embedder", "xlmr_reranker"}) {
    for (size_t place = 0; place < places.size(); ++place) {
      for (const float bad : {INFINITY, NAN}) {
        EncoderCalls calls(name, options_for(16));
        const bool embeds = fixture_encoder(name).info().dimensions > 0;
        check(calls.open_changed([&](Encoder& e) { places[place](e) = bad; }));
        for (const char* backend : runnable_backends()) {
          calls.arena.options.backend = backend;
          INFO(std::string(name), ' ', place, ' ', bad, ' ', std::string(backend));
          CHECK((embeds ? calls.embed() : calls.rerank()).status == THIMBLE_NON_FINITE);
        }
      }
    }
  }
}

}  // namespace thimble::testing
