#include "tools/schema/pattern.hpp"

#include "tools/util/characters.hpp"

namespace thimble::tools {
namespace {

using Kind = Regex::Kind;

class RegexWriter {
 public:
  RegexWriter(Reading reading, Budget& budget) : reading_(reading), draft_(budget) {}

  // The texts that have a match of these in a row: at their start, or else anywhere.
  SharedLanguage search(std::span<const Regex> parts, bool is_at_start) {
    const Node start = draft_.node();
    if (!is_at_start) draft_.step(start, 0, kLastCharacter, start);
    draft_.link(start, sequence(parts, LanguageDraft::kAnyRest));
    return draft_.finish(start);
  }

 private:
  using Node = LanguageDraft::Node;
  using Where = LanguageDraft::Where;

  Node sequence(std::span<const Regex> parts, Node next) {
    for (size_t i = parts.size(); i-- > 0;) next = write(parts[i], next);
    return next;
  }

  Node write(const Regex& regex, Node next) {
    const Node start = draft_.node();
    switch (regex.kind) {
      case Kind::kCharacter:
        for (const auto& [low, high] :
             reading_ == Reading::kSurely ? regex.surely : regex.possibly) {
          draft_.step(start, low, high, next);
        }
        break;
      case Kind::kSequence: draft_.link(start, sequence(regex.parts, next)); break;
      case Kind::kChoice:
        for (const Regex& option : regex.parts) draft_.link(start, write(option, next));
        break;
      case Kind::kRepeat: draft_.link(start, repeat(regex.parts[0], regex.repeats, next)); break;
      case Kind::kStart: draft_.link(start, next, Where::kAtStart); break;
      case Kind::kEnd:
        draft_.link(start, next, Where::kAtEnd);
        // Python's $ matches before a last line break too.
        if (reading_ == Reading::kPossibly) draft_.step(start, '\n', start);
        break;
      default: fail("has a lookahead that does not follow its first ^, which is not supported");
    }
    return start;
  }

  Node repeat(const Regex& part, CountRange repeats, Node next) {
    Node rest = draft_.node();
    draft_.link(rest, next);
    if (!repeats.is_bounded()) draft_.link(rest, write(part, rest));
    for (uint32_t i = repeats.least; repeats.is_bounded() && i < repeats.most; ++i) {
      const Node more = write(part, rest);
      rest = draft_.node();
      draft_.link(rest, more);
      draft_.link(rest, next);
    }
    for (uint32_t i = 0; i < repeats.least; ++i) rest = write(part, rest);
    return rest;
  }

  Reading reading_;
  LanguageDraft draft_;
};

// A lookahead at the very start is one more pattern that the text must match, or must not.
SharedLanguage language_of(const Regex& regex, Reading reading, Budget& budget) {
  if (regex.kind != Kind::kSequence || regex.parts.empty() || regex.parts[0].kind != Kind::kStart) {
    return RegexWriter(reading, budget).search({&regex, 1}, false);
  }
  SharedLanguage language = all_texts();
  std::span<const Regex> rest = std::span(regex.parts).subspan(1);
  for (; !rest.empty() && rest[0].kind >= Kind::kAhead; rest = rest.subspan(1)) {
    const bool must_match = rest[0].kind == Kind::kAhead;
    const SharedLanguage ahead =
        RegexWriter(must_match ? reading : opposite(reading), budget).search(rest[0].parts, true);
    language = (must_match ? intersection : difference)(language, ahead, budget);
  }
  return intersection(language, RegexWriter(reading, budget).search(rest, true), budget);
}

// If an anchored pattern has one long repeat of a character and all else has a fixed length, the
// repeat's count says no more than the text's length does. This frees it, and returns that length.
CountRange take_out_count(Regex& regex) {
  constexpr uint32_t kLongestUnrolled = 16;
  std::vector<Regex>& parts = regex.parts;
  if (regex.kind != Kind::kSequence || parts.size() < 3 || parts.front().kind != Kind::kStart ||
      parts.back().kind != Kind::kEnd) {
    return {};
  }
  Regex* counted = nullptr;
  uint64_t others = 0;
  for (Regex& part : std::span(parts).subspan(1, parts.size() - 2)) {
    const bool is_repeat = part.kind == Kind::kRepeat;
    if ((is_repeat ? part.parts[0] : part).kind != Kind::kCharacter) return {};
    const CountRange repeats = is_repeat ? part.repeats : CountRange{1, 1};
    const uint32_t unrolled = repeats.is_bounded() ? repeats.most : repeats.least;
    if (counted == nullptr && unrolled > kLongestUnrolled) {
      counted = &part;
    } else if (repeats.least == repeats.most) {
      others += repeats.least;
    } else {
      return {};
    }
  }
  if (counted == nullptr) return {};
  const CountRange repeats = std::exchange(counted->repeats, {});
  const auto with_others = [&](uint32_t count) {
    return static_cast<uint32_t>(std::min<uint64_t>(count + others, CountRange::kUnbounded));
  };
  return {with_others(repeats.least), with_others(repeats.most)};
}

}  // namespace

Pattern::Pattern(std::string_view regex, Budget& budget) : regex_(parse_regex(regex, budget)) {
  Regex uncounted = regex_;
  length_ = take_out_count(uncounted);
  language_ = language_of(uncounted, Reading::kSurely, budget);
  if (length_ == CountRange{}) whole_languages_[0] = language_;
}

Pattern::Pattern(const Format& format, Budget& budget)
    : Pattern(join("^(", format.surely, ")$"), budget) {
  length_.most = format.most_characters;
  regex_ = parse_regex(format.possibly, budget);
}

const SharedLanguage& Pattern::whole_language(Reading reading, Budget& budget) const {
  SharedLanguage& language = whole_languages_[static_cast<size_t>(reading)];
  if (!language) language = language_of(regex_, reading, budget);
  return language;
}

bool Pattern::matches(std::string_view text, Reading reading, Budget& budget) const {
  budget.spend(text.size());
  if (length_.contains(count_characters(text)) && language_->contains(text)) return true;
  return reading == Reading::kPossibly && whole_language(reading, budget)->contains(text);
}

}  // namespace thimble::tools
