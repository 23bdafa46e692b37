#include "tools/index/quotes.hpp"

#include <algorithm>

#include "runtime/search/index.hpp"
#include "tools/documents/characters.hpp"

namespace thimble::tools {
namespace {

constexpr uint32_t kLongestPairBytes = 450;
constexpr std::array kExceptionOpenings = {
    "but ",  "however", "except", "unless ",  "only ",       "this does not", "this is not",
    "aber ", "jedoch",  "außer",  "ausnahme", "ausgenommen", "nur ",          "dies gilt nicht"};

class Outline {
 public:
  explicit Outline(const Passage& passage) : text_(passage.text), sentences_(passage.sentences) {}

  [[nodiscard]] bool pairs_with_next(size_t sentence) const {
    const size_t next = sentence + 1;
    // The answer to one question must not seem to be that of the next.
    if (next == sentences_.size() || is_question(next)) return false;
    if (sentences_[next].end - sentences_[sentence].begin > kLongestPairBytes) return false;
    return line_start(sentence) == line_start(next) || (is_prose(sentence) && is_prose(next));
  }

  [[nodiscard]] Quotable quotable(size_t first, size_t last) const {
    size_t from = first;
    if (from > 0 && is_question(from - 1) && !is_question(from) && !is_in_item(from)) --from;
    Quotable made{.is_listed = is_in_item(from)};
    while (made.is_listed && from > 0 && is_in_item(from - 1) && !starts_outer_item(from)) --from;
    made.text = {sentences_[from].begin, sentences_[last_needed(from, last)].end};
    if (!made.is_listed) return made;
    while (from > 0 && is_in_item(from - 1)) --from;
    if (from > 0) made.lead_in = lead_in_ending_with(from - 1);
    return made;
  }

 private:
  [[nodiscard]] size_t line_start(size_t sentence) const {
    return text_.rfind('\n', sentences_[sentence].begin) + 1;  // npos becomes 0
  }

  // Items start with "- " or "1. ", and those within others are indented.
  [[nodiscard]] bool is_in_item(size_t sentence) const {
    const std::string_view line = text_.substr(line_start(sentence));
    const size_t digits = std::min(line.find_first_not_of("0123456789"), line.size());
    return line.starts_with(' ') || line.starts_with("- ") ||
           (digits > 0 && line.substr(digits).starts_with(". "));
  }

  [[nodiscard]] bool is_prose(size_t sentence) const {
    return !is_in_item(sentence) &&
           reading::ends_in_full_stop(text_.substr(0, sentences_[sentence].end));
  }

  [[nodiscard]] bool starts_outer_item(size_t sentence) const {
    return line_start(sentence) == sentences_[sentence].begin;
  }

  [[nodiscard]] std::string_view text_of(size_t sentence) const {
    const Sentence span = sentences_[sentence];
    return text_.substr(span.begin, span.end - span.begin);
  }

  [[nodiscard]] bool is_question(size_t sentence) const {
    return text_of(sentence).ends_with('?') || text_of(sentence).ends_with("？");
  }

  // With no colon, any sentence of the paragraph may be the one that says what the list is.
  [[nodiscard]] Sentence lead_in_ending_with(size_t sentence) const {
    if (reading::ends_in_colon(text_of(sentence))) return sentences_[sentence];
    return {static_cast<uint32_t>(line_start(sentence)), sentences_[sentence].end};
  }

  [[nodiscard]] bool states_exception(size_t sentence) const {
    const std::string_view text = text_of(sentence);
    const std::string words = reading::ascii_lower(text.substr(text.starts_with("- ") ? 2 : 0));
    return std::ranges::any_of(kExceptionOpenings,
                               [&](const char* opening) { return words.starts_with(opening); });
  }

  [[nodiscard]] size_t end_of_what_follows(size_t colon) const {
    size_t last = colon + 1;
    while (last + 1 < sentences_.size() && is_in_item(last) && is_in_item(last + 1) &&
           !(is_in_item(colon) && starts_outer_item(last + 1))) {
      ++last;
    }
    return last;
  }

  [[nodiscard]] size_t last_needed(size_t first, size_t last) const {
    while (last + 1 < sentences_.size()) {
      if (reading::ends_in_colon(text_of(last))) {
        last = end_of_what_follows(last);
      } else if ((is_question(last) && !is_question(last + 1)) || states_exception(last + 1)) {
        ++last;
      } else {
        break;
      }
    }
    const bool has_footnote = text_.find('*', sentences_[first].begin) < sentences_[last].end;
    for (size_t later = last + 1; has_footnote && later < sentences_.size(); ++later) {
      if (text_.substr(line_start(later)).starts_with('*')) last = later;
    }
    return last;
  }

  std::string_view text_;
  std::span<const Sentence> sentences_;
};

}  // namespace

std::vector<Quotable> quotables_of(const Passage& passage) {
  const Outline outline(passage);
  std::vector<core::Range> runs;  // of sentences
  for (uint32_t first = 0; first < passage.sentences.size(); ++first) {
    const uint32_t end = first + (outline.pairs_with_next(first) ? 2 : 1);
    if (runs.empty() || runs.back().end < end) runs.push_back({first, end});
  }
  const size_t count = std::min<size_t>(runs.size(), core::kMostQuotes);
  std::vector<Quotable> made;
  made.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const core::Range last = runs[(i + 1) * runs.size() / count - 1];
    made.push_back(outline.quotable(runs[i * runs.size() / count].begin, last.end - 1));
  }
  return made;
}

}  // namespace thimble::tools
