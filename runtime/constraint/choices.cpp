#include "runtime/constraint/choices.hpp"

#include <algorithm>

#include "runtime/base/utf8.hpp"
#include "runtime/constraint/table.hpp"

namespace thimble::core {
namespace {

// Building a table takes time in proportion to the product of these two limits.
constexpr size_t kMaxChoices = 1024;
constexpr size_t kMaxChoiceBytes = 32768;

size_t shared_size(const char* a, const char* b) {
  size_t size = 0;
  while (a[size] != '\0' && a[size] == b[size]) ++size;
  return size;
}

// The trie has an edge for each distinct prefix of a choice, but for the empty one.
size_t count_edges(std::span<const char* const> choices) {
  size_t edges = 0;
  for (size_t i = 0; i < choices.size(); ++i) {
    size_t shared = 0;
    for (const char* earlier : choices.first(i)) {
      shared = std::max(shared, shared_size(choices[i], earlier));
    }
    edges += std::string_view(choices[i]).size() - shared;
  }
  return edges;
}

}  // namespace

Status check_choices(std::span<const char* const> choices) {
  if (choices.empty()) return invalid("there are no choices");
  if (choices.size() > kMaxChoices) {
    return {THIMBLE_INVALID_ARGUMENT, "there are too many choices", choices.size(), kMaxChoices};
  }
  uint64_t bytes = 0;
  for (const char* choice : choices) {
    const size_t size = size_if_text(choice);
    if (size == 0) return invalid("a choice is empty or is not valid UTF-8");
    bytes += size;
  }
  if (bytes <= kMaxChoiceBytes) return {};
  return {THIMBLE_INVALID_ARGUMENT, "the choices have too many bytes", bytes, kMaxChoiceBytes};
}

// The trie is built breadth first, so edge n leads to state n + 1. Until that state's turn comes,
// the edge's target field holds a choice that passes through it. So the table serves as its own
// queue.
Status build_choices(std::span<const char* const> choices, std::span<uint32_t> words,
                     size_t& count) {
  count = 0;
  THIMBLE_TRY(check_choices(choices));
  const size_t edge_count = count_edges(choices);
  count = static_cast<size_t>(grammar_words(edge_count + 1, edge_count));
  if (count > words.size()) {
    return {THIMBLE_BUFFER_TOO_SMALL, "the buffer holds too few words", count, words.size()};
  }
  words[0] = kGrammarMagic;
  words[1] = static_cast<uint32_t>(edge_count + 1);
  words[2] = static_cast<uint32_t>(edge_count);
  const auto states = words.subspan(kGrammarHeaderWords, edge_count + 2);
  const auto edges = words.subspan(kGrammarHeaderWords + states.size());

  size_t made = 0;
  size_t depth = 0;
  size_t level_end = 1;
  for (size_t state = 0; state <= edge_count; ++state) {
    if (state == level_end) {
      ++depth;
      level_end = made + 1;
    }
    const char* through = choices[state == 0 ? 0 : edges[2 * state - 1]];
    if (state > 0) edges[2 * state - 1] = static_cast<uint32_t>(state);
    const size_t first = made;
    states[state] = static_cast<uint32_t>(first << 1U);
    for (size_t i = 0; i < choices.size(); ++i) {
      if (choices[i] != through && shared_size(choices[i], through) < depth) continue;
      const auto byte = static_cast<uint8_t>(choices[i][depth]);
      const uint32_t word = Edge{Edge::range(byte, byte)}.first_word();
      bool is_new = byte != 0;
      for (size_t edge = first; edge < made; ++edge) is_new &= edges[2 * edge] != word;
      if (byte == 0) states[state] |= 1U;
      if (!is_new) continue;
      edges[2 * made] = word;
      edges[2 * made++ + 1] = static_cast<uint32_t>(i);
    }
  }
  states.back() = static_cast<uint32_t>(made << 1U);
  return {};
}

}  // namespace thimble::core
