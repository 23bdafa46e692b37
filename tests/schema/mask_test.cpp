// The mask's shortcuts against trying every token, and tables that are old or damaged.
#include <doctest/doctest.h>

#include "tests/fixtures/releases/0.1.0/grammar.h"  // a list of one or two booleans
#include "tests/schema/walk.hpp"
#include "tests/support/runs.hpp"
#include "tools/schema/schema.hpp"

namespace thimble::testing {
namespace {

// Tokens of every kind that the mask tells apart, and of the kinds next to them.
class MadeUpVocabulary {
 public:
  explicit MadeUpVocabulary(core::Random& random) {
    for (int byte = 0; byte < 256; ++byte) add({static_cast<char>(byte)});
    for (char letter = 'a'; letter <= 'z'; ++letter) add({' ', letter});
    const std::array<std::string_view, 18> odd = {
        "\"", "\\",   "\n", " ",   "-", "7", "é", "\xC3", "🙂",
        "`",  "\": ", "{",  "\",", "@", "Z", ".", "\\n",  "\xED\xA0\x80"};
    for (int i = 0; i < 1500; ++i) {
      std::string text = below(2, random) == 0 ? " " : "";
      if (below(4, random) == 0) text += static_cast<char>('A' + below(26, random));
      for (uint32_t size = below(i % 4 == 0 ? 22 : 6, random); size > 0; --size) {
        text += static_cast<char>('a' + below(i % 3 == 0 ? 3 : 26, random));
      }
      if (below(4, random) == 0) text.insert(below(text.size() + 1, random), pick(odd, random));
      add(text);
    }
  }

  [[nodiscard]] core::Vocabulary view() const {
    core::Vocabulary vocabulary;
    vocabulary.bytes = bytes_;
    vocabulary.starts = starts_;
    vocabulary.control = kControl;
    vocabulary.shown = std::span(kControl).last(1);
    return vocabulary;
  }
  [[nodiscard]] size_t size() const { return starts_.size() - 1; }

  static constexpr std::array<Token, 3> kControl = {260, 400, 401};
  static constexpr std::array<Token, 2> kEnds = {400, 258};

 private:
  void add(const std::string& text) {
    bytes_.insert(bytes_.end(), text.begin(), text.end());
    starts_.push_back(static_cast<uint32_t>(bytes_.size()));
  }

  std::vector<uint8_t> bytes_;
  std::vector<uint32_t> starts_ = {0};
};

void check_mask(const core::Matcher& matcher, const MadeUpVocabulary& made_up) {
  const core::Vocabulary vocabulary = made_up.view();
  std::vector<float> logits(made_up.size(), 1.5F);
  std::vector<float> expected = logits;
  for (Token token = 0; token < logits.size(); ++token) {
    const std::string_view text = vocabulary.printed(token);
    const bool passes = std::ranges::count(MadeUpVocabulary::kEnds, token) > 0
                            ? matcher.is_complete()
                            : !text.empty() && core::Matcher(matcher).advance(text);
    if (!passes) expected[token] = -std::numeric_limits<float>::infinity();
  }
  const bool any = matcher.mask(vocabulary, MadeUpVocabulary::kEnds, logits);
  REQUIRE(same_bits(logits, expected));
  REQUIRE(any == (std::ranges::count(expected, 1.5F) > 0));
}

void check_masks_on_a_walk(std::span<const uint32_t> words, const MadeUpVocabulary& vocabulary,
                           core::Random& random) {
  const std::string text = Walker(words).walk(random, 80).text;
  CAPTURE(text);
  core::Matcher matcher{core::GrammarTable(words)};
  for (const char byte : text) {
    check_mask(matcher, vocabulary);
    REQUIRE(matcher.advance({&byte, 1}));
  }
  check_mask(matcher, vocabulary);
}

tools::GrammarWords table_of(std::string_view schema) {
  return tools::compile_schema(tools::JsonDocument(schema, "schema").root());
}

}  // namespace

static_assert(std::is_trivially_copyable_v<core::Matcher> && sizeof(core::Matcher) <= 400);

TEST_CASE("a mask passes exactly the tokens that the matcher takes") {
  core::Random random(4);
  const MadeUpVocabulary vocabulary(random);
  for (
      const char* schema :
      {"{}", R"({"type": "string"})", R"({"minLength": 5, "maxLength": 20})",
       R"({"format": "email"})", R"({"format": "uri"})", R"({"pattern": "^[a-z ]+(s|ed)$"})",
       R"({"pattern": "^[a-zA-M]+(s|ed)$"})", R"({"pattern": "^[^x]*$"})", R"({"format": "uuid"})",
       R"({"pattern": "abc", "maxLength": 12})", R"({"pattern": "^[A-Z][a-z]+( [A-Z][a-z]+)*$"})",
       R"({"pattern": "^[a-z ]{17,18}-[a-z]{1,30}$"})",
       R"({"pattern": "^([a-z][a-zA-Z ])+$", "minLength": 10, "maxLength": 10})",
       R"({"pattern": "^[^é]+$"})",
       R"({"anyOf": [{"maxLength": 4}, {"pattern": "^[a-z]*$", "minLength": 9}, {"const": "abcabc"}]})",
       R"({"items": {"enum": ["a", "ab", true, false, null]}, "uniqueItems": true})"}) {
    CAPTURE(schema);
    const tools::GrammarWords words = table_of(schema);
    for (int i = 0; i < 4 * test_scale(); ++i) check_masks_on_a_walk(words, vocabulary, random);
  }
}

TEST_CASE("inside a string, few tokens have to be tried") {
  core::Random random(5);
  const MadeUpVocabulary vocabulary(random);
  for (const char* schema :
       {R"({"type": "string"})", R"({"maxLength": 5})", R"({"format": "email"})",
        R"({"pattern": "^[a-z]+( [A-Z][a-z]+)*$"})", R"({"pattern": "xyz"})"}) {
    const tools::GrammarWords words = table_of(schema);
    core::Matcher matcher{core::GrammarTable(words)};
    REQUIRE(matcher.advance("\"a"));
    struct Tally {
      mutable size_t tried = 0;
    };
    const Tally tally;
    const auto count = [](const void* user, Token /*token*/) {
      return ++static_cast<const Tally*>(user)->tried > 0;
    };
    std::vector<float> logits(vocabulary.size());
    REQUIRE(core::mask_tokens(vocabulary.view(), {}, matcher.lookahead(), {count, &tally}, logits));
    CHECK_MESSAGE(tally.tried < vocabulary.size() * 2 / 5, schema);
  }
}

TEST_CASE("a table that release 0.1.0 wrote still runs") {
  REQUIRE(grammar[0] == core::kFirstGrammarMagic);
  REQUIRE(core::GrammarTable::check(grammar).ok());
  core::Matcher matcher{core::GrammarTable(grammar)};
  CHECK_FALSE(core::Matcher(matcher).advance("[true, true,"));
  CHECK(matcher.advance("[true,\n  false]"));
  CHECK(matcher.is_finished());
  core::Random random(6);
  check_masks_on_a_walk(grammar, MadeUpVocabulary(random), random);
}

TEST_CASE("a damaged table with counters and marks is refused, or is safe to run") {
  const tools::GrammarWords sound = table_of(
      R"({"prefixItems": [{"maxLength": 3}], "items": {"items": {"enum": [1, 2]}, "uniqueItems": true}, "maxItems": 3})");
  core::Random random(7);
  const MadeUpVocabulary vocabulary(random);
  std::vector<float> logits(vocabulary.size());
  int refused = 0;
  const int rounds = 1000 * test_scale();
  for (int round = 0; round < rounds; ++round) {
    tools::GrammarWords words = sound;
    for (int i = 0; i < 2; ++i)
      flip_bit(std::as_writable_bytes(std::span(words)), below(32 * words.size(), random));
    if (!core::GrammarTable::check(words).ok()) {
      ++refused;
      continue;
    }
    core::Matcher matcher{core::GrammarTable(words)};
    std::array<char, 4> forced{};
    for (const std::string_view piece : {"[\"a", "é\", [2", ", 1],\n [", "]]"}) {
      std::ignore = matcher.advance(piece);
      std::ignore = matcher.mask(vocabulary.view(), {}, logits);
      core::Matcher(matcher).take_forced(forced);
    }
  }
  CHECK(refused > rounds / 4);
  CHECK(refused < rounds);
}

}  // namespace thimble::testing
