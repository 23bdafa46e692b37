#include <doctest/doctest.h>

#include <utf8proc.h>

#include "runtime/base/utf8.hpp"
#include "runtime/model/model.hpp"
#include "runtime/text/nfc.hpp"
#include "runtime/text/reply_stream.hpp"
#include "tests/support/runs.hpp"
#include "tools/import/hf_model.hpp"

namespace thimble::testing {
namespace {

bool is_whole_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    int32_t code = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(&text[at]),
                                       static_cast<utf8proc_ssize_t>(text.size() - at), &code);
    if (size <= 0) return false;
    at += static_cast<size_t>(size);
  }
  return true;
}

// Pushes the bytes in pieces of random sizes, and checks each piece that comes out.
std::string stream(std::string_view bytes, const std::vector<const char*>& stops,
                   core::Random& random) {
  core::ReplyStream reply;
  check(core::ReplyStream::check(stops));
  reply.start(stops);
  std::string text;
  for (bool done = false; !done;) {
    const std::string_view part = bytes.substr(0, below(4, random));
    bytes.remove_prefix(part.size());
    const auto piece = reply.push(part, bytes.empty());
    REQUIRE(is_whole_utf8(piece.text));
    text += piece.text;
    done = piece.stopped || bytes.empty();
  }
  return text;
}

std::string to_utf8(uint32_t code) {
  std::string text(core::utf8_size(code), ' ');
  core::write_utf8(code, text.data());
  return text;
}

}  // namespace

TEST_CASE("every streamed piece is whole UTF-8, with U+FFFD for bad and unfinished bytes") {
  core::Random random(1);
  for (int i = 0; i < 50; ++i) {
    CHECK(stream("a\xF0\x9F\x98\x80\xC3\xA9", {}, random) == "a\xF0\x9F\x98\x80\xC3\xA9");
    CHECK(stream("\xFF\xE2\x82z\x80\xF0\x9F\x98", {}, random) ==
          "\xEF\xBF\xBD\xEF\xBF\xBDz\xEF\xBF\xBD\xEF\xBF\xBD");
    std::string noise(60, ' ');
    for (char& byte : noise) byte = static_cast<char>(random.next());
    CHECK(stream(noise, {}, random) == stream(noise, {}, random));
  }
}

TEST_CASE("a model's pieces are whole UTF-8 at any length limit") {
  const HostedSession hosted(fixture_model("llama"), options_for(64));
  for (uint32_t limit = 1; limit < 40; ++limit) {
    Request request = greedy(limit);
    request.temperature = 5;
    request.seed = limit;
    const Outcome outcome = run(hosted.session, std::string("a"), request);
    CHECK(std::ranges::all_of(outcome.pieces, is_whole_utf8));
    std::string bytes;
    for (const Token token : outcome.tokens)
      bytes += fixture_model("llama").inside().vocabulary.printed(token);
    core::Random random(limit);
    CHECK(outcome.text() == stream(bytes, {}, random));
  }
}

TEST_CASE("a stop string is found across pieces, and a near miss is given back") {
  core::Random random(2);
  for (int i = 0; i < 300; ++i) {
    std::string text;
    for (int n = 0; n < 14; ++n) text += pick(std::array{"a", "b", "\xC3\xA9"}, random);
    CHECK(stream(text, {"aab", "\xC3\xA9\xC3\xA9\xC3\xA9"}, random) ==
          text.substr(0, std::min(text.find("aab"), text.find("\xC3\xA9\xC3\xA9\xC3\xA9"))));
  }
  const std::string longest(core::ReplyStream::kMaxStopBytes, 'x');
  CHECK(stream(longest.substr(1), {longest.c_str()}, random) == longest.substr(1));
  CHECK_FALSE(core::ReplyStream::check(std::array{longest.c_str(), "y"}).ok());
  CHECK_FALSE(core::ReplyStream::check(std::array{""}).ok());
}

TEST_CASE("NFC equals utf8proc's on every character that it changes, and on runs of marks") {
  const core::NfcTables& tables = fixture_model("qwen2").inside().vocabulary.nfc;
  std::vector<std::string> texts;
  for (size_t i = 0; i < tables.decomposed.size(); i += 5)
    texts.push_back(to_utf8(tables.decomposed[i]));
  core::Random random(3);
  for (int i = 0; i < 2000; ++i) {
    const size_t row = size_t{3} * below(tables.composed.size() / 3, random);
    std::string text = to_utf8(tables.composed[row]);
    for (uint32_t n = below(4, random); n > 0; --n)
      text += to_utf8(pick(tables.combining, random) >> 8U);
    texts.push_back(text + to_utf8(tables.composed[row + 1]) +
                    to_utf8(0x300 + below(0x30, random)));
  }
  std::vector<uint32_t> scratch(core::kNfcWordsPerByte * 64);
  std::vector<char> out(64);
  int wrong = 0;
  for (const std::string& text : texts) {
    const std::unique_ptr<uint8_t, void (*)(void*)> theirs(
        utf8proc_NFC(reinterpret_cast<const uint8_t*>(text.c_str())), std::free);
    std::string_view ours = text;
    check(core::normalise_nfc(tables, scratch, out, ours));
    wrong += ours == reinterpret_cast<const char*>(theirs.get()) ? 0 : 1;
  }
  CHECK(texts.size() > 4000);
  CHECK(wrong == 0);
}

TEST_CASE(
    "tokens spell the text that they came from, even for one word as long as the plan allows") {
  const HostedModel& model = fixture_model("llama");
  Options options = options_for(32);
  options.max_input_bytes = 40000;
  const HostedSession hosted(model, options);
  core::Random random(4);
  std::string word(options.max_input_bytes, 'a');
  for (char& letter : word) letter = pick(std::string_view("aaathe"), random);
  size_t count = 0;
  CHECK(hosted.pool.tokenize(word, {}, count).status == THIMBLE_BUFFER_TOO_SMALL);
  std::vector<Token> tokens(count);
  check(hosted.pool.tokenize(word, tokens, count));
  std::string spelt;
  for (const Token token : tokens) {
    const char* bytes = nullptr;
    size_t size = 0;
    REQUIRE(thimble_token_bytes(model.api().get(), token, &bytes, &size, nullptr) == THIMBLE_OK);
    spelt.append(bytes, size);
  }
  CHECK(count < word.size() * 3 / 4);
  CHECK(spelt == word);
}

TEST_CASE("bytes that the vocabulary lacks are counted") {
  const auto draft = tools::import_hf_model(fixture_path("llama"));
  draft->model.tokenizer->byte_tokens[4] = core::kNoToken;
  CHECK(run_cold(*open_bytes(write_model(*draft)), options_for(32), std::string("a\x04 \x04"))
            .last.skipped_bytes == 2);
}

}  // namespace thimble::testing
