#include "tools/schema/regex.hpp"

#include <utf8proc.h>

#include <cctype>
#include <charconv>
#include <optional>

#include "runtime/base/utf8.hpp"
#include "tools/schema/language.hpp"

namespace thimble::tools {
namespace {

constexpr int kMostNestedGroups = 48;

CharacterSet united(CharacterSet ranges, const CharacterSet& more = {}) {
  ranges.insert(ranges.end(), more.begin(), more.end());
  std::ranges::sort(ranges);
  CharacterSet set;
  for (const auto& [low, high] : ranges) {
    if (set.empty() || low > set.back().second + 1) set.emplace_back(low, high);
    set.back().second = std::max(set.back().second, high);
  }
  return set;
}

CharacterSet all_but(const CharacterSet& set) {
  CharacterSet rest;
  uint32_t from = 0;
  for (const auto& [low, high] : set) {
    if (low > from) rest.emplace_back(from, low - 1);
    from = high + 1;
  }
  if (from <= kLastCharacter) rest.emplace_back(from, kLastCharacter);
  return rest;
}

// A class of characters under the narrowest meaning of each escape in it, and under the widest.
struct CharacterClass {
  CharacterSet narrow;
  CharacterSet wide;

  static CharacterClass of(const CharacterSet& set, const CharacterSet& disputed = {}) {
    return {set, united(set, disputed)};
  }
  static CharacterClass of_one(uint32_t character) { return of({{character, character}}); }

  [[nodiscard]] CharacterClass negated() const { return {all_but(narrow), all_but(wide)}; }
  [[nodiscard]] std::optional<uint32_t> only() const {
    if (narrow.size() != 1 || narrow[0].first != narrow[0].second) return std::nullopt;
    return narrow[0].first;
  }
  [[nodiscard]] Regex regex() const {
    return {.kind = Regex::Kind::kCharacter,
            .surely = all_but(united(all_but(narrow), all_but(wide))),
            .possibly = united(narrow, wide)};
  }
};

std::optional<CharacterClass> shorthand_class(char letter) {
  switch (letter) {
    case 'd':  // Unicode's other digits lie in these blocks.
      return CharacterClass::of({{'0', '9'}}, {{0x660, 0x1CFF},
                                               {0xA620, 0xABFF},
                                               {0xFF10, 0xFF19},
                                               {0x10000, 0x1EFFF},
                                               {0x1FBF0, 0x1FBF9}});
    case 'w':
      return CharacterClass::of({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}},
                                {{0x80, kLastCharacter}});
    case 's':
      return CharacterClass::of({{'\t', '\r'}, {' ', ' '}}, {{0x1C, 0x1F},
                                                             {0x85, 0x85},
                                                             {0xA0, 0xA0},
                                                             {0x1680, 0x1680},
                                                             {0x2000, 0x200A},
                                                             {0x2028, 0x2029},
                                                             {0x202F, 0x202F},
                                                             {0x205F, 0x205F},
                                                             {0x3000, 0x3000},
                                                             {0xFEFF, 0xFEFF}});
    default: return std::nullopt;
  }
}

class RegexParser {
 public:
  RegexParser(std::string_view text, Budget& budget) : rest_(text), budget_(budget) {}

  Regex run() {
    Regex regex = choice(0);
    if (!rest_.empty()) fail("has a ) that closes nothing");
    return regex;
  }

 private:
  [[noreturn]] static void unsupported(std::string_view what) {
    fail("has ", what, ", which is not supported");
  }

  bool skip(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  uint32_t character() {
    if (rest_.empty()) fail("ends too soon");
    const core::Utf8Char next = core::read_utf8(rest_, 0);
    rest_.remove_prefix(next.size);
    return next.code_point;
  }

  std::string_view text_until(char closer) {
    const size_t size = rest_.find(closer);
    if (size == std::string_view::npos) fail("lacks a ", closer);
    const std::string_view text = rest_.substr(0, size);
    rest_.remove_prefix(size + 1);
    return text;
  }

  Regex choice(int depth) {
    if (depth > kMostNestedGroups) fail("nests groups more than ", kMostNestedGroups, " deep");
    Regex options{Regex::Kind::kChoice};
    do {
      Regex& sequence = options.parts.emplace_back();
      budget_.spend(2 * sizeof(Regex));
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        budget_.spend(4 * sizeof(Regex));
        sequence.parts.push_back(repeated(atom(depth)));
      }
    } while (skip("|"));
    return options.parts.size() == 1 ? std::move(options.parts[0]) : std::move(options);
  }

  Regex repeated(Regex part) {
    const std::optional<CountRange> repeats = quantifier();
    if (!repeats) return part;
    skip("?");  // A lazy repeat matches the same texts.
    Regex repeat{.kind = Regex::Kind::kRepeat, .repeats = *repeats};
    repeat.parts.push_back(std::move(part));
    return repeat;
  }

  std::optional<CountRange> quantifier() {
    if (skip("*")) return CountRange{};
    if (skip("+")) return CountRange{.least = 1};
    if (skip("?")) return CountRange{0, 1};
    const std::string_view before = rest_;
    if (!skip("{")) return std::nullopt;
    const std::optional<uint32_t> least = count();
    const std::optional<uint32_t> most = skip(",") ? count() : least;
    if (!skip("}") || (!least && !most)) {
      rest_ = before;  // The brace stands for itself.
      return std::nullopt;
    }
    if (!least) unsupported("a count with no lower bound");
    const CountRange range{*least, most.value_or(CountRange::kUnbounded)};
    if (range.is_empty()) fail("has a count whose bounds are the wrong way round");
    return range;
  }

  std::optional<uint32_t> count() {
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error == std::errc::result_out_of_range) fail("has a count that is too large");
    if (error != std::errc()) return std::nullopt;
    rest_.remove_prefix(static_cast<size_t>(end - rest_.data()));
    return value;
  }

  Regex atom(int depth) {
    if (quantifier()) fail("has a quantifier with nothing to repeat");
    if (skip("^") || skip("\\A")) return {Regex::Kind::kStart};
    if (skip("$") || skip("\\Z") || skip("\\z")) return {Regex::Kind::kEnd};
    if (skip("(")) return group(depth);
    if (skip("[")) return bracketed().regex();
    if (skip(".")) {
      return CharacterClass::of({{'\n', '\n'}}, {{'\r', '\r'}, {0x2028, 0x2029}}).negated().regex();
    }
    if (skip("\\b") || skip("\\B")) unsupported("a word boundary");
    return member().regex();
  }

  Regex group(int depth) {
    Regex whole;
    if (skip("?=")) {
      whole.kind = Regex::Kind::kAhead;
    } else if (skip("?!")) {
      whole.kind = Regex::Kind::kNotAhead;
    } else if (skip("?<=") || skip("?<!")) {
      unsupported("a lookbehind");
    } else if (skip("?<") || skip("?P<")) {
      text_until('>');
    } else if (!skip("?:") && skip("?")) {
      unsupported("a flag or a special group after (?");
    }
    whole.parts.push_back(choice(depth + 1));
    if (!skip(")")) fail("lacks a )");
    return whole.kind == Regex::Kind::kSequence ? std::move(whole.parts[0]) : std::move(whole);
  }

  CharacterClass bracketed() {
    const bool is_negated = skip("^");
    if (rest_.starts_with(']')) unsupported("a class that starts with ]");
    CharacterClass all;
    while (!skip("]")) {
      if (rest_.starts_with("[:")) unsupported("a POSIX class");
      CharacterClass next = member();
      if (const auto low = next.only(); low && !rest_.starts_with("-]") && skip("-")) {
        const auto high = member().only();
        if (!high || *high < *low) fail("has a range that is out of order");
        next = CharacterClass::of({{*low, *high}});
      }
      budget_.spend(16 * (next.narrow.size() + next.wide.size()));
      all.narrow.insert(all.narrow.end(), next.narrow.begin(), next.narrow.end());
      all.wide.insert(all.wide.end(), next.wide.begin(), next.wide.end());
    }
    all = {united(all.narrow), united(all.wide)};
    return is_negated ? all.negated() : all;
  }

  // One character, or an escape.
  CharacterClass member() {
    if (!skip("\\")) return CharacterClass::of_one(character());
    const uint32_t escaped = character();
    if (escaped >= 0x80 || std::isalnum(static_cast<int>(escaped)) == 0) {
      return CharacterClass::of_one(escaped);
    }
    const auto letter = static_cast<char>(escaped);
    const auto small = static_cast<char>(std::tolower(letter));
    if (const auto named = small == 'p' ? category() : shorthand_class(small)) {
      return letter == small ? *named : named->negated();
    }
    // These stand for the characters from 8 on.
    if (const size_t at = std::string_view("btnvfr").find(letter); at != std::string_view::npos) {
      return CharacterClass::of_one(static_cast<uint32_t>('\b' + at));
    }
    if (letter == 'x' || letter == 'u') return CharacterClass::of_one(hex(letter == 'x' ? 2 : 4));
    if (letter == '0' && !count()) return CharacterClass::of_one(0);
    if (letter == 'k' || (letter >= '1' && letter <= '9')) unsupported("a back-reference");
    unsupported(join("the escape \\", letter));
  }

  uint32_t hex(size_t size) {
    const bool is_braced = skip("{");
    const std::string_view digits = is_braced ? text_until('}') : rest_.substr(0, size);
    if (!is_braced) rest_.remove_prefix(digits.size());
    uint32_t value = 0;
    const auto read = std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
    const bool is_whole = read.ec == std::errc() && read.ptr == digits.data() + digits.size();
    if (!is_whole || (!is_braced && digits.size() < size) || value > kLastCharacter) {
      fail("has an escape that is not a character in hexadecimal");
    }
    return value;
  }

  // One of Unicode's general categories by its short name, as in \p{L} or \p{Lu}.
  std::optional<CharacterClass> category() {
    const std::string_view name = skip("{") ? text_until('}') : std::string_view();
    budget_.spend(kLastCharacter / 2);
    CharacterSet set;
    for (uint32_t each = 0; each <= kLastCharacter && !name.empty(); ++each) {
      const char* own = utf8proc_category_string(static_cast<utf8proc_int32_t>(each));
      if (own[0] != name[0] || !std::string_view(own).starts_with(name)) continue;
      if (set.empty() || set.back().second + 1 < each) set.emplace_back(each, each);
      set.back().second = each;
    }
    if (set.empty()) unsupported(join("the property \\p{", name, '}'));
    return CharacterClass::of(set);
  }

  std::string_view rest_;
  Budget& budget_;
};

}  // namespace

Regex parse_regex(std::string_view text, Budget& budget) { return RegexParser(text, budget).run(); }

}  // namespace thimble::tools
