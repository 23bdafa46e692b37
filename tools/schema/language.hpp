// Regular sets of texts, as automata over Unicode characters. Patterns, formats and the spellings
// of numbers are all languages, so that several which apply to one value can be intersected.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "tools/schema/budget.hpp"
#include "tools/schema/ranges.hpp"

namespace thimble::tools {

inline constexpr uint32_t kLastCharacter = 0x10FFFF;

// It is deterministic, and a text can be finished from each state. State 0 is the start, unless
// the language is empty and has none.
struct Language {
  struct Step {
    uint32_t low;
    uint32_t high;
    uint32_t to;

    auto operator<=>(const Step&) const = default;
  };
  struct State {
    bool may_end = false;
    std::vector<Step> steps;  // in order, and with no surrogates

    auto operator<=>(const State&) const = default;
  };

  [[nodiscard]] bool is_empty() const { return states.empty(); }
  [[nodiscard]] bool contains(std::string_view text) const;

  std::vector<State> states;
};

using SharedLanguage = std::shared_ptr<const Language>;

SharedLanguage all_texts();
SharedLanguage listed_texts(std::span<const std::string_view> texts, Budget& budget);
SharedLanguage intersection(const SharedLanguage& a, const SharedLanguage& b, Budget& budget);
SharedLanguage difference(const SharedLanguage& a, const SharedLanguage& b, Budget& budget);

// For each state, the numbers of characters so far with which a text of that length can be
// finished.
std::vector<std::vector<CountRange>> viable_counts(const Language& language, CountRange length,
                                                   Budget& budget);
bool has_text(const Language& language, CountRange length, Budget& budget);

// A language while it is being written, which need not be deterministic.
class LanguageDraft {
 public:
  using Node = uint32_t;
  // Where in the text a link may be followed.
  enum class Where : uint8_t { kAnywhere, kAtStart, kAtEnd };

  static constexpr Node kEnd = 0;
  static constexpr Node kAnyRest = 1;  // from which any text leads to the end

  explicit LanguageDraft(Budget& budget);

  Node node();
  void link(Node from, Node to, Where where = Where::kAnywhere);
  void step(Node from, uint32_t low, uint32_t high, Node to);
  void step(Node from, char letter, Node to);

  SharedLanguage finish(Node start);

 private:
  struct Exits {
    std::vector<std::pair<Node, Where>> links;
    std::vector<Language::Step> steps;
  };

  std::vector<Node> closure(std::vector<Node> pending, bool is_at_start, bool is_at_end);

  Budget& budget_;
  std::vector<Exits> nodes_;
  std::vector<uint32_t> seen_;  // the last closure that reached each node
  uint32_t closures_ = 0;
};

}  // namespace thimble::tools
