#include "tools/schema/language.hpp"

#include <numeric>

#include "runtime/base/utf8.hpp"
#include "tools/schema/numbering.hpp"

namespace thimble::tools {
namespace {

using Step = Language::Step;

constexpr uint32_t kNoState = 0xFFFFFFFF;
constexpr uint32_t kBeforeSurrogates = 0xD7FF;
constexpr uint32_t kAfterSurrogates = 0xE000;
constexpr size_t kLanguageStateWork = 320;
constexpr size_t kStepWork = 4 * sizeof(Step);

void append_step(std::vector<Step>& steps, const Step& step) {
  if (!steps.empty() && steps.back().to == step.to && steps.back().high + 1 == step.low) {
    steps.back().high = step.high;
  } else {
    steps.push_back(step);
  }
}

// The first step that ends at the character or after it.
auto step_from(const Language::State& state, uint32_t character) {
  return std::ranges::lower_bound(state.steps, character, {}, &Step::high);
}

// The fewest characters from each state to an end, or kNoState.
std::vector<uint32_t> distances_to_end(const Language& language) {
  std::vector<uint32_t> distances(language.states.size(), kNoState);
  std::vector<std::vector<uint32_t>> sources(distances.size());
  std::vector<uint32_t> queue;
  for (uint32_t state = 0; state < distances.size(); ++state) {
    for (const Step& step : language.states[state].steps) sources[step.to].push_back(state);
    if (!language.states[state].may_end) continue;
    distances[state] = 0;
    queue.push_back(state);
  }
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const uint32_t source : sources[queue[i]]) {
      if (distances[source] != kNoState) continue;
      distances[source] = distances[queue[i]] + 1;
      queue.push_back(source);
    }
  }
  return distances;
}

// Drops the states that lead nowhere, and merges those with the same steps. That finds all equal
// states but for those in cycles. Going backwards finds most of them in the first round.
SharedLanguage tidied(const Language& language, Budget& budget) {
  const std::vector<uint32_t> distances = distances_to_end(language);
  Language result;
  if (distances[0] == kNoState) return std::make_shared<Language>();
  std::vector<uint32_t> same(distances.size());
  std::iota(same.begin(), same.end(), 0);
  const auto renamed = [&](uint32_t state, const auto& rename) {
    Language::State made{language.states[state].may_end, {}};
    budget.spend(16 + language.states[state].steps.size());
    for (const Step& step : language.states[state].steps) {
      if (distances[step.to] == kNoState) continue;
      append_step(made.steps, {step.low, step.high, rename(step.to)});
    }
    return made;
  };
  const auto survivor = [&](uint32_t state) {
    while (same[state] != state) state = same[state];
    return state;
  };
  for (bool has_merged = true; std::exchange(has_merged, false);) {
    std::map<Language::State, uint32_t> seen;
    for (auto state = static_cast<uint32_t>(same.size()); state-- > 0;) {
      if (same[state] != state || distances[state] == kNoState) continue;
      same[state] = seen.try_emplace(renamed(state, survivor), state).first->second;
      has_merged |= same[state] != state;
    }
  }
  Numbering<uint32_t> kept;
  const auto number = [&](uint32_t state) { return kept.number(survivor(state)); };
  number(0);
  for (uint32_t i = 0; i < kept.size(); ++i) result.states.push_back(renamed(kept[i], number));
  return std::make_shared<Language>(std::move(result));
}

// The texts of `a` that are in `b`, or else those that are not. Neither language is empty.
SharedLanguage product(const Language& a, const Language& b, bool are_in_b, Budget& budget) {
  const Language::State outside_b;
  Language result;
  Numbering<std::pair<uint32_t, uint32_t>> pairs;
  pairs.number({0, 0});
  for (uint32_t i = 0; i < pairs.size(); ++i) {
    const Language::State& left = a.states[pairs[i].first];
    const Language::State& right =
        pairs[i].second == kNoState ? outside_b : b.states[pairs[i].second];
    Language::State made{left.may_end && right.may_end == are_in_b, {}};
    for (const Step& step : left.steps) {
      for (uint32_t low = step.low; low <= step.high;) {
        const auto other = step_from(right, low);
        const bool has_other = other != right.steps.end();
        const bool is_shared = has_other && other->low <= low;
        uint32_t high = step.high;
        if (has_other) high = std::min(high, is_shared ? other->high : other->low - 1);
        if (is_shared || !are_in_b) {
          made.steps.push_back(
              {low, high, pairs.number({step.to, is_shared ? other->to : kNoState})});
        }
        budget.spend(kStepWork);
        low = high + 1;
      }
    }
    budget.spend(kLanguageStateWork);
    result.states.push_back(std::move(made));
  }
  return tidied(result, budget);
}

}  // namespace

bool Language::contains(std::string_view text) const {
  if (is_empty()) return false;
  const State* state = states.data();
  for (size_t at = 0; at < text.size();) {
    const core::Utf8Char next = core::read_utf8(text, at);
    const auto step = step_from(*state, next.code_point);
    if (step == state->steps.end() || step->low > next.code_point) return false;
    state = &states[step->to];
    at += next.size;
  }
  return state->may_end;
}

SharedLanguage all_texts() {
  static const SharedLanguage all = std::make_shared<Language>(
      Language{{{true, {{0, kBeforeSurrogates, 0}, {kAfterSurrogates, kLastCharacter, 0}}}}});
  return all;
}

SharedLanguage listed_texts(std::span<const std::string_view> texts, Budget& budget) {
  LanguageDraft draft(budget);
  const LanguageDraft::Node start = draft.node();
  for (const std::string_view text : texts) {
    LanguageDraft::Node last = start;
    for (size_t at = 0; at < text.size();) {
      const core::Utf8Char next = core::read_utf8(text, at);
      const LanguageDraft::Node before = std::exchange(last, draft.node());
      draft.step(before, next.code_point, next.code_point, last);
      at += next.size;
    }
    draft.link(last, LanguageDraft::kEnd);
  }
  return draft.finish(start);
}

SharedLanguage intersection(const SharedLanguage& a, const SharedLanguage& b, Budget& budget) {
  if (a == b || a->is_empty() || b == all_texts()) return a;
  if (b->is_empty() || a == all_texts()) return b;
  return product(*a, *b, true, budget);
}

SharedLanguage difference(const SharedLanguage& a, const SharedLanguage& b, Budget& budget) {
  return a->is_empty() || b->is_empty() ? a : product(*a, *b, false, budget);
}

// From the least length on, only the shortest way to an end matters. Below it, each count follows
// from the next, until two in a row are alike.
std::vector<std::vector<CountRange>> viable_counts(const Language& language, CountRange length,
                                                   Budget& budget) {
  const size_t size = language.states.size();
  std::vector<std::vector<CountRange>> counts(size);
  if (length.is_empty()) return counts;
  const std::vector<uint32_t> distances = distances_to_end(language);
  std::vector<bool> is_viable(size);
  size_t work = 8;
  for (size_t state = 0; state < size; ++state) {
    work += 4 + language.states[state].steps.size();
    if (distances[state] > length.most - length.least) continue;
    is_viable[state] = true;
    counts[state] = {{length.least, length.most - (length.is_bounded() ? distances[state] : 0)}};
  }
  budget.spend(4 * work);
  for (uint32_t count = length.least; count-- > 0;) {
    budget.spend(work);
    const std::vector<bool> next = is_viable;
    for (size_t state = 0; state < size; ++state) {
      is_viable[state] = std::ranges::any_of(language.states[state].steps,
                                             [&](const Step& step) { return next[step.to]; });
    }
    const uint32_t lowest = is_viable == next ? 0 : count;
    for (size_t state = 0; state < size; ++state) {
      if (!is_viable[state]) continue;
      if (!next[state]) {
        budget.spend(2 * sizeof(CountRange));
        counts[state].push_back({count, count});
      }
      counts[state].back().least = lowest;
    }
    count = lowest;
  }
  return counts;
}

bool has_text(const Language& language, CountRange length, Budget& budget) {
  if (language.is_empty() || length == CountRange{}) return !language.is_empty();
  const std::vector<CountRange> counts = viable_counts(language, length, budget)[0];
  return !counts.empty() && counts.back().least == 0;
}

LanguageDraft::LanguageDraft(Budget& budget) : budget_(budget), nodes_(2) {
  step(kAnyRest, 0, kLastCharacter, kAnyRest);
  link(kAnyRest, kEnd);
}

LanguageDraft::Node LanguageDraft::node() {
  budget_.spend(3 * sizeof(Exits));
  nodes_.emplace_back();
  return static_cast<Node>(nodes_.size() - 1);
}

void LanguageDraft::link(Node from, Node to, Where where) {
  budget_.spend(kStepWork);
  nodes_[from].links.emplace_back(to, where);
}

void LanguageDraft::step(Node from, uint32_t low, uint32_t high, Node to) {
  budget_.spend(kStepWork);
  std::vector<Step>& steps = nodes_[from].steps;
  if (low <= kBeforeSurrogates) steps.push_back({low, std::min(high, kBeforeSurrogates), to});
  if (high >= kAfterSurrogates) steps.push_back({std::max(low, kAfterSurrogates), high, to});
}

void LanguageDraft::step(Node from, char letter, Node to) {
  step(from, static_cast<uint8_t>(letter), static_cast<uint8_t>(letter), to);
}

std::vector<LanguageDraft::Node> LanguageDraft::closure(std::vector<Node> pending, bool is_at_start,
                                                        bool is_at_end) {
  std::vector<Node> reached;
  ++closures_;
  while (!pending.empty()) {
    const Node node = pending.back();
    pending.pop_back();
    if (std::exchange(seen_[node], closures_) == closures_) continue;
    if (node == kAnyRest) return {kEnd, kAnyRest};
    budget_.spend(4 + nodes_[node].links.size());
    bool matters = node == kEnd || !nodes_[node].steps.empty();
    for (const auto& [to, where] : nodes_[node].links) {
      matters |= where == Where::kAtEnd;
      const bool is_open = where == Where::kAtStart ? is_at_start : is_at_end;
      if (where == Where::kAnywhere || is_open) pending.push_back(to);
    }
    if (matters) reached.push_back(node);
  }
  std::ranges::sort(reached);
  return reached;
}

SharedLanguage LanguageDraft::finish(Node start) {
  seen_.resize(nodes_.size());
  Language result;
  // The first of a pair tells the start from a later state with the same nodes.
  Numbering<std::pair<bool, std::vector<Node>>> sets;
  sets.number({true, closure({start}, true, false)});
  for (uint32_t i = 0; i < sets.size(); ++i) {
    const auto& [is_start, nodes] = sets[i];
    std::vector<Step> steps;
    std::vector<uint32_t> cuts;
    for (const Node node : nodes) {
      budget_.spend(4 * nodes_[node].steps.size());
      for (const Step& step : nodes_[node].steps) {
        steps.push_back(step);
        cuts.insert(cuts.end(), {step.low, step.high + 1});
      }
    }
    make_set(cuts);
    Language::State made{std::ranges::binary_search(closure(nodes, is_start, true), kEnd), {}};
    for (size_t cut = 0; cut + 1 < cuts.size(); ++cut) {
      budget_.spend(kStepWork + steps.size() / 8);
      std::vector<Node> targets;
      for (const Step& step : steps) {
        if (step.low <= cuts[cut] && cuts[cut] <= step.high) targets.push_back(step.to);
      }
      if (targets.empty()) continue;
      const uint32_t to = sets.number({false, closure(std::move(targets), false, false)});
      append_step(made.steps, {cuts[cut], cuts[cut + 1] - 1, to});
    }
    budget_.spend(kLanguageStateWork + sizeof(Node) * nodes.size());
    result.states.push_back(std::move(made));
  }
  return tidied(result, budget_);
}

}  // namespace thimble::tools
