#include "tools/index/quotes.hpp"

#include <algorithm>

#include "runtime/search/index.hpp"
#include "tools/documents/characters.hpp"

namespace thimble::tools {
namespace {

constexpr uint32_t kLongestPairBytes = 450;

class Outline {
 public:
  explicit Outline(const Passage& passage) : text_(passage.text), sentences_(passage.sentences) {}

  [[nodiscard]] bool pairs_with_next(size_t sentence) const {
    const size_t next = sentence + 1;
    if (next == sentences_.size()) return false;
    if (sentences_[next].end - sentences_[sentence].begin > kLongestPairBytes) return false;
    return line_start(sentence) == line_start(next) || (is_prose(sentence) && is_prose(next));
  }

  [[nodiscard]] Quotable quotable(size_t first, size_t last) const {
    Quotable made{};
    made.is_listed = is_in_item(first);
    size_t from = first;
    while (made.is_listed && from > 0 && is_in_item(from - 1) && !starts_outer_item(from)) --from;
    made.text = {sentences_[from].begin, sentences_[last_needed(last)].end};
    if (!made.is_listed) return made;
    while (from > 0 && is_in_item(from - 1)) --from;
    if (from > 0) made.lead_in = sentences_[from - 1];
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

  [[nodiscard]] size_t last_needed(size_t sentence) const {
    const char ending = text_[sentences_[sentence].end - 1];
    if ((ending != ':' && ending != '?') || sentence + 1 == sentences_.size()) return sentence;
    size_t last = sentence + 1;
    const bool is_nested = is_in_item(sentence);
    while (ending == ':' && last + 1 < sentences_.size() && is_in_item(last) &&
           is_in_item(last + 1) && !(is_nested && starts_outer_item(last + 1))) {
      ++last;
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
