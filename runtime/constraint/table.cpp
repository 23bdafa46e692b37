#include "runtime/constraint/table.hpp"

namespace thimble::core {

Status GrammarTable::check(std::span<const uint32_t> words) {
  if (words.size() < kGrammarHeaderWords ||
      (words[0] != kGrammarMagic && words[0] != kFirstGrammarMagic)) {
    return {THIMBLE_WRONG_FILE, "the grammar is not a table that this version of Thimble reads"};
  }
  const uint32_t states = words[1];
  const uint32_t edges = words[2];
  if (states == 0 || grammar_words(states, edges) != words.size()) {
    return damaged("the grammar's size contradicts its header");
  }
  const GrammarTable table(words);
  bool sound = table.first_edge(states) == edges;
  for (uint32_t state = 0; state < states; ++state) {
    sound &= table.first_edge(state) <= table.first_edge(state + 1);
  }
  for (uint32_t index = 0; index < edges; ++index) {
    const Edge edge = table.edge(index);
    const bool leads_to_state =
        edge.action <= Edge::Action::kResume && edge.action != Edge::Action::kClose;
    sound &= edge.action <= Edge::Action::kMark && edge.counting <= Edge::Counting::kComma &&
             (!leads_to_state || edge.target < states);
  }
  return sound ? Status{} : damaged("the grammar refers to a state or an edge that it lacks");
}

}  // namespace thimble::core
