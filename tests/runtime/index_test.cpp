// An index and its search. The fixtures' encoders know nothing, so what is found is arbitrary;
// tests/tools has the real ones.
#include <doctest/doctest.h>

#include <fstream>
#include <numeric>

#include "codecs/checksum.hpp"
#include "runtime/search/words.hpp"
#include "tests/support/encoders.hpp"
#include "tools/encoder/file_image.hpp"

namespace thimble::testing {
namespace {

constexpr std::string_view kGateQuestion = "When is the gate shut?";

Found ask_index(const HostedIndex& index, std::string_view question = kGateQuestion,
                const Options& options = {}) {
  return index.search(index.arena(options), question, "", 0);
}

// Of all that a caller can see.
uint64_t hash_of_answer(const thimble_answer& found) {
  uint64_t hash = core::checksum_of(std::bit_cast<uint32_t>(found.score), found.answered ? 1 : 0);
  for (const thimble_source& source : std::span(found.sources, found.source_count)) {
    for (const thimble_text text :
         {source.file, source.heading, source.text, source.quote, source.lead_in}) {
      hash = core::checksum(std::as_bytes(std::span(view_of(text))), hash);
    }
    hash = core::checksum_of(std::bit_cast<uint32_t>(source.score), hash + source.passage);
  }
  return hash;
}

Status open_index(thimble_index& index, std::span<const std::byte> file) {
  Status status = Status::of(thimble_index_open, &index, file.data(), file.size());
  for (bool done = false; status.ok() && !done;) {
    status = Status::of(thimble_index_verify, &index, &done);
  }
  return status;
}

thimble_status status_of_index(std::span<const std::byte> file) {
  thimble_index index;
  return open_index(index, file).status;
}

// The guide's index with other metadata, and checksums that are right for it.
posix::Mapping changed_index(const std::function<void(schema::IndexT&)>& change,
                             const std::string& kind = "xlmr") {
  const core::Index& index = guide_index(kind).inside();
  const std::unique_ptr<schema::IndexT> root(index.stored->UnPack());
  change(*root);
  tools::FileImage image;
  image.add_bytes(index.file.data());
  return image.finish(core::kIndexFile, *root);
}

// Arguments that are right, for a test to spoil one of them.
struct SearchCall {
  explicit SearchCall(const Options& options = {}, const std::string& kind = "bert")
      : arena(soiled(guide_index(kind).arena(options))) {
    check(open_index(index, guide_index(kind).bytes()));
    question.text = as_text(kGateQuestion);
  }
  Status search() {
    return Status::of(thimble_search, &index, &arena.options, &arena.memory, &question, &found);
  }

  thimble_index index{};
  CallArena arena;
  Sized<thimble_question> question;
  Found found;
};

// The tokens of a text that BM25 counts: those of its words, and not its punctuation.
std::vector<Token> word_tokens(const HostedEncoder& encoder, std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return std::strchr(".,:?-", c) != nullptr; }, ' ');
  std::vector<Token> tokens = encoder.tokenize(encoder.arena({}), text);
  std::erase(tokens, encoder.inside().encoder.pieces.unknown);
  return {tokens.begin() + 1, tokens.end() - 1};
}

// BM25 as in the textbook, as a share of the score that a passage can never quite reach.
std::vector<double> plain_bm25(const std::vector<std::vector<Token>>& passages,
                               const std::vector<Token>& question) {
  const auto all = static_cast<double>(passages.size());
  double mean_length = 0;
  for (const auto& passage : passages) mean_length += static_cast<double>(passage.size()) / all;
  std::vector<double> scores(passages.size());
  double most = 0;
  for (const Token term : std::set(question.begin(), question.end())) {
    const auto count_in = [&](const std::vector<Token>& passage) {
      return static_cast<double>(std::ranges::count(passage, term));
    };
    const auto having = static_cast<double>(
        std::ranges::count_if(passages, [&](const auto& each) { return count_in(each) > 0; }));
    const double rarity = std::log(1 + (all - having + 0.5) / (having + 0.5));
    most += rarity * 2.2;
    for (size_t i = 0; i < passages.size(); ++i) {
      const double length = static_cast<double>(passages[i].size()) / mean_length;
      const double count = count_in(passages[i]);
      scores[i] += rarity * count * 2.2 / (count + 1.2 * (0.25 + 0.75 * length));
    }
  }
  for (double& score : scores) score /= most;
  return scores;
}

}  // namespace

TEST_CASE("a search gives three different passages as they were indexed, each with its quote") {
  const std::vector<Passage> passages = guide_passages();
  for (const std::string kind : kIndexKinds) {
    const Found found = ask_index(guide_index(kind));
    std::map<uint32_t, float> scores;
    for (const thimble_source& source : std::span(found.sources, found.source_count)) {
      const Passage& passage = passages.at(source.passage);
      CHECK(view_of(source.file) == passage.file);
      CHECK(view_of(source.heading) == passage.heading);
      CHECK(view_of(source.text) == passage.text);
      CHECK(source.quote.size > 0);
      CHECK(view_of(source.text)
                .substr(static_cast<size_t>(source.quote.text - source.text.text),
                        source.quote.size) == view_of(source.quote));
      scores[source.passage] = source.score;
    }
    CHECK(scores.size() == 3);
    CHECK(found.score ==
          std::ranges::max_element(scores, {}, [](auto each) { return each.second; })->second);
  }
}

TEST_CASE("a passage is found by its own words, wherever it lies among the others") {
  const std::vector<Passage> passages = guide_passages();
  for (const size_t number : {0U, 3U, 9U, 17U}) {
    const std::string question = passages[number].heading + ' ' + passages[number].text;
    CHECK(ask_index(guide_index("bert"), question).sources[0].passage == number);
    CHECK(ask_index(guide_index("bert alone"), question).sources[0].passage == number);
  }
}

TEST_CASE("a list with nothing before it is introduced by its innermost heading") {
  const std::array passages = {passage_of("Guide › Do not", "- swim\n- fish")};
  const HostedIndex index(index_file("xlmr", passages), "list");
  const Found found = ask_index(index);
  CHECK(found.source_count == 1);
  CHECK(view_of(found.sources[0].lead_in) == "Do not");
}

TEST_CASE("a question is answered just when its score, less the threshold, meets the strictness") {
  const HostedIndex& index = guide_index("xlmr");
  const CallArena arena = index.arena({});
  const auto score = static_cast<double>(ask_index(index).score);
  CHECK(index.search(arena, kGateQuestion, "", score).answered);
  CHECK_FALSE(index.search(arena, kGateQuestion, "", std::nextafter(score, 1e9)).answered);
  const HostedIndex stricter(index_file("xlmr", guide_passages(), 5), "stricter");
  CHECK(static_cast<double>(ask_index(stricter).score) == doctest::Approx(score - 5));
}

TEST_CASE("a search has the same bits on any backend, batch, threads, context and arena") {
  const tools::Threads threads(3);
  for (const std::string kind : kIndexKinds) {
    const HostedIndex& index = guide_index(kind);
    const auto follow_up = [&](const CallArena& arena, std::string_view earlier) {
      return hash_of_answer(index.search(arena, "And now?", earlier, 0));
    };
    const uint64_t expected = follow_up(index.arena({}), "Is it shut?");
    CHECK(follow_up(index.arena({}), "Is it tea?") != expected);
    for (const Options& options : equivalent_options(threads)) {
      CHECK(follow_up(soiled(index.arena(options)), "Is it shut?") == expected);
    }
  }
}

TEST_CASE("a search's plan is exact, and its arena is zero afterwards") {
  for (const std::string kind : kIndexKinds) {
    SearchCall call({}, kind);
    CHECK(call.search().ok());
    CHECK(is_zeroed(bytes_of(call.arena)));
    const size_t planned = call.arena.memory.arena_bytes--;
    const Status status = call.search();
    CHECK(status.status == THIMBLE_BUFFER_TOO_SMALL);
    CHECK(status.needed == planned);
  }
}

TEST_CASE("a heartbeat is called all through a search, changes nothing, and needs one thread") {
  const tools::Threads threads(2);
  for (const std::string kind : kIndexKinds) {
    size_t beats = 0;
    SearchCall call({}, kind);
    call.question.heartbeat = [](void* count) { ++*static_cast<size_t*>(count); };
    call.question.heartbeat_user = &beats;
    REQUIRE(call.search().ok());
    CHECK(hash_of_answer(call.found) == hash_of_answer(ask_index(guide_index(kind))));
    // A layer has six products, and each of 12 candidates at least as many.
    CHECK(beats > 6 * 13);

    SearchCall threaded(threads.options(), kind);
    threaded.question = call.question;
    CHECK(threaded.search().status == THIMBLE_INVALID_ARGUMENT);
  }
}

TEST_CASE("a question may take a quarter of the context, and a passage is cut to the rest") {
  SearchCall call(options_for(16));
  call.question.text = call.question.earlier = as_text("a a a a");
  CHECK(call.search().ok());
  const std::string spaces = 'a' + std::string(8192, ' ');
  for (thimble_text* text : {&call.question.text, &call.question.earlier}) {
    *text = as_text("a a a a a");
    const Status status = call.search();
    CHECK(status.status == THIMBLE_INPUT_TOO_LONG);
    CHECK(status.needed == 5);
    CHECK(status.available == 4);
    *text = as_text(spaces);
    CHECK(call.search().available == 8192);
    *text = as_text("a");
  }
}

TEST_CASE("a search refuses a question that is empty, null or not UTF-8, and bad structs") {
  const auto status_with = [](const std::function<void(SearchCall&)>& spoil) {
    SearchCall call;
    spoil(call);
    return call.search().status;
  };
  const std::span<const std::byte> file = guide_index("bert").bytes();
  const std::vector<std::function<void(SearchCall&)>> invalid = {
      [](SearchCall& c) { c.question.text = {}; },
      [](SearchCall& c) { c.question.text = as_text(" \n"); },
      [](SearchCall& c) { c.question.text.text = nullptr; },
      [](SearchCall& c) { c.question.earlier.size = 1; },
      [](SearchCall& c) { c.question.strictness = std::nan(""); },
      [](SearchCall& c) { c.question.struct_size = 0; },
      [](SearchCall& c) { c.found.struct_size = 0; },
      [](SearchCall& c) { c.index = {}; },
      [&](SearchCall& c) { thimble_index_open(&c.index, file.data(), file.size(), nullptr); },
      [&](SearchCall& c) { thimble_index_open(&c.index, file.data(), 100, nullptr); }};
  for (size_t i = 0; i < invalid.size(); ++i) {
    CHECK_MESSAGE(status_with(invalid[i]) == THIMBLE_INVALID_ARGUMENT, i);
  }
  const thimble_text bad = as_text("caf\xC3");
  CHECK(status_with([&](SearchCall& c) { c.question.text = bad; }) == THIMBLE_INVALID_UTF8);
  CHECK(status_with([&](SearchCall& c) { c.question.earlier = bad; }) == THIMBLE_INVALID_UTF8);
}

TEST_CASE("an index's calls refuse null arguments, and need no options or error") {
  SearchCall c;
  const thimble_memory* const memory = &c.arena.memory;
  thimble_index other{};
  uint64_t bytes = 0;
  bool done = false;
  const std::array refusals = {
      thimble_index_open(nullptr, &bytes, sizeof bytes, nullptr),
      thimble_index_open(&other, nullptr, 100, nullptr),
      thimble_index_verify(nullptr, &done, nullptr),
      thimble_index_verify(&c.index, nullptr, nullptr),
      thimble_index_plan(nullptr, nullptr, &bytes, nullptr),
      thimble_index_plan(&c.index, nullptr, nullptr, nullptr),
      thimble_search(nullptr, nullptr, memory, &c.question, &c.found, nullptr),
      thimble_search(&c.index, nullptr, nullptr, &c.question, &c.found, nullptr),
      thimble_search(&c.index, nullptr, memory, nullptr, &c.found, nullptr),
      thimble_search(&c.index, nullptr, memory, &c.question, nullptr, nullptr)};
  for (size_t i = 0; i < refusals.size(); ++i) {
    CHECK_MESSAGE(refusals[i] == THIMBLE_INVALID_ARGUMENT, i);
  }
  CHECK(thimble_search(&c.index, nullptr, memory, &c.question, &c.found, nullptr) == THIMBLE_OK);
}

TEST_CASE("an index with any bit flipped, or cut anywhere, is refused") {
  const posix::Mapping copy = mapped_copy(guide_index("xlmr").bytes());
  const std::span<std::byte> file = copy.bytes();
  REQUIRE(status_of_index(file) == THIMBLE_OK);
  core::Random random(1);
  std::vector<size_t> bits = {file.size() * 8 - 1};
  for (size_t bit = 0; bit < sizeof(core::FileHeader) * 8; ++bit) bits.push_back(bit);
  for (int i = 0; i < 300 * test_scale(); ++i) bits.push_back(below(file.size() * 8, random));
  for (const size_t bit : bits) {
    CAPTURE(bit);
    CHECK(status_of_index(file.first(bit / 8)) == THIMBLE_DAMAGED);
    flip_bit(file, bit);
    CHECK(status_of_index(file) == THIMBLE_DAMAGED);
    flip_bit(file, bit);
  }
}

TEST_CASE("every part of an index of several MiB is verified") {
  const core::Index& index = guide_index("xlmr").inside();
  tools::FileImage image;
  image.add_bytes(index.file.data());
  image.add_bytes(std::vector<std::byte>(2 * core::kChecksumBytes));
  const std::unique_ptr<schema::IndexT> root(index.stored->UnPack());
  const posix::Mapping file = image.finish(core::kIndexFile, *root);
  CHECK(status_of_index(file.bytes()) == THIMBLE_OK);
  for (size_t part = 0; part < 3; ++part) {
    std::byte& byte = file.bytes()[file.bytes().size() - 1 - part * core::kChecksumBytes];
    byte ^= std::byte{1};
    CHECK(status_of_index(file.bytes()) == THIMBLE_DAMAGED);
    byte ^= std::byte{1};
  }
}

TEST_CASE("an index whose tables contradict each other is refused, though its checksums hold") {
  using Index = schema::IndexT;
  const auto with_quotes = [](uint32_t first, uint32_t count) {
    return [=](Index& i) {
      const schema::Passage old = i.passages[0];
      i.passages[0] = {old.file(), old.heading(), old.text(), first, count};
    };
  };
  const auto within_a_character = [](Index& i) {
    const auto lead = static_cast<uint32_t>(std::ranges::find(i.text, 0xE2) - i.text.begin());
    i.quotes[0] = {i.quotes[0].text(), {lead + 1, lead + 3}};
  };
  const std::vector<std::function<void(Index&)>> changes = {
      with_quotes(0, 0),
      with_quotes(UINT32_MAX, 2),
      within_a_character,
      [](Index& i) { i.quotes[0] = i.quotes.back(); },
      [](Index& i) { i.text.pop_back(); },
      [](Index& i) { i.text[0] = 0xFF; },
      [](Index& i) { i.passages.push_back(i.passages[0]); },
      [](Index& i) { i.postings[0] = static_cast<uint32_t>(i.passages.size()) << 8U; },
      [](Index& i) { i.postings.pop_back(); },
      [](Index& i) {
        i.terms[0] = {0, NAN, 0, 0};
      },
      [](Index& i) { i.unknown_rarity = -1; },
      [](Index& i) { i.threshold = NAN; },
      [](Index& i) { i.embeddings->offset += 64; },
      [](Index& i) { i.reranker_offset = uint64_t{1} << 40U; },
      [](Index& i) { i.reranker->pooling = schema::Pooling::Mean; }};
  CHECK(status_of_index(changed_index([](Index&) {}).bytes()) == THIMBLE_OK);
  for (size_t i = 0; i < changes.size(); ++i) {
    CHECK_MESSAGE(status_of_index(changed_index(changes[i]).bytes()) == THIMBLE_DAMAGED, i);
  }
  const posix::Mapping newer = changed_index([](Index& i) { i.reranker.reset(); });
  CHECK(status_of_index(newer.bytes()) == THIMBLE_UNSUPPORTED);
}

TEST_CASE("an index with no reranker is refused if its vectors contradict its passages") {
  using Index = schema::IndexT;
  const std::vector<std::function<void(Index&)>> changes = {
      [](Index& i) { i.first_token_vectors.clear(); },
      [](Index& i) { i.first_token_vectors.pop_back(); },
      [](Index& i) { i.first_token_vectors[1] = 0; },
      [](Index& i) { i.first_token_vectors[1] = UINT32_MAX; },
      [](Index& i) { ++i.first_token_vectors.back(); },
      [](Index& i) {
        std::iota(i.first_token_vectors.begin(), i.first_token_vectors.end() - 1, 0U);
      },
      [](Index& i) { i.token_vectors->offset = uint64_t{1} << 40U; },
      [](Index& i) { i.token_vectors->type = static_cast<uint8_t>(core::WeightType::kRow3); },
      [](Index& i) { i.quote_embeddings.reset(); },
      [](Index& i) { --i.quote_embeddings->rows; }};
  CHECK(status_of_index(changed_index([](Index&) {}, "xlmr alone").bytes()) == THIMBLE_OK);
  for (size_t i = 0; i < changes.size(); ++i) {
    const posix::Mapping changed = changed_index(changes[i], "xlmr alone");
    CHECK_MESSAGE(status_of_index(changed.bytes()) == THIMBLE_DAMAGED, i);
  }
}

TEST_CASE("a mapped index that is written over gives the same answer or is reported as damaged") {
  const std::span<const std::byte> bytes = guide_index("xlmr").bytes();
  const std::string whole(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const size_t data_start = whole.size() - guide_index("xlmr").inside().file.data().size();
  const uint64_t expected = hash_of_answer(ask_index(guide_index("xlmr")));
  const TempFolder folder;
  const Path path = folder / "guide.index";
  put_file(path, whole);
  const HostedIndex index(tools::map_file(path), "mapped");
  const auto write = [&](size_t offset, const std::string& content) {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    file.seekp(static_cast<std::streamoff>(offset)) << content;
  };
  const auto outcome = [&](const Options& options = {}) -> std::string {
    try {
      return hash_of_answer(ask_index(index, kGateQuestion, options)) == expected ? "same"
                                                                                  : "other";
    } catch (const tools::Failure& failure) {
      return failure.status == THIMBLE_DAMAGED ? "damaged" : failure.what();
    }
  };

  SUBCASE("with the same bytes") {
    write(0, whole);
    CHECK(outcome() == "same");
  }
  SUBCASE("in its tables") {
    write(0, std::string(data_start / 2, 'x'));
    CHECK(outcome() == "same");
    write(0, std::string(data_start, 'x'));
    CHECK((outcome() == "same" || outcome() == "damaged"));
  }
  SUBCASE("in its weights, and then back") {
    write(data_start + 9000, std::string(60000, '1'));
    CHECK(outcome() == "damaged");
    write(0, whole);
    CHECK(outcome() == "same");
  }
  SUBCASE("with nothing") {
    std::filesystem::resize_file(path, 0);
    CHECK(outcome() == "damaged");
  }
  SUBCASE("in the middle of a search") {
    std::function<void()> spoil = [&] { write(data_start + 9000, std::string(60000, '1')); };
    Options options;
    options.threads = 2;
    options.run_tasks_user = &spoil;
    options.run_tasks = [](void* user, thimble_task task, void* argument, uint32_t count) {
      (*static_cast<std::function<void()>*>(user))();
      for (uint32_t i = 0; i < count; ++i) task(argument, i, 0);
    };
    CHECK(outcome(options) == "damaged");
  }
}

TEST_CASE("the scores of words are BM25's") {
  const HostedEncoder& encoder = fixture_encoder("bert_embedder");
  std::vector<std::vector<Token>> passages;
  for (const Passage& passage : guide_passages()) {
    passages.push_back(word_tokens(encoder, passage.heading + ' ' + passage.text));
  }
  for (const std::string question : {"tea", "Tea, tea or the otter?", "gate: 77 quiz ☃"}) {
    std::vector<float> scores(passages.size(), 1);
    core::add_word_scores(guide_index("bert").inside(),
                          encoder.tokenize(encoder.arena({}), question), 2, scores);
    const std::vector<double> plain = plain_bm25(passages, word_tokens(encoder, question));
    CHECK(std::ranges::max(plain) > 0.05);
    // A posting's weight is rounded to 255ths.
    for (size_t i = 0; i < plain.size(); ++i) {
      CHECK(std::fabs(static_cast<double>(scores[i] - 1) / 2 - plain[i]) < 0.51 / 255);
    }
  }
}

TEST_CASE("a name is unknown if no passage has its start, and the question's capitals count") {
  const auto is_unknown = [](std::string_view question) {
    return core::names_something_unknown(guide_index("bert").inside(), question);
  };
  CHECK(is_unknown("Is it open at Easter?"));
  CHECK_FALSE(is_unknown("Is it open on Mondays?"));
  CHECK_FALSE(is_unknown("Is there an Otter in the Guide?"));
  CHECK_FALSE(is_unknown("Easter is when I come"));
  CHECK_FALSE(is_unknown("IS IT OPEN AT EASTER?"));
}

}  // namespace thimble::testing
