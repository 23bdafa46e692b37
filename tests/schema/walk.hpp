// Draws texts from a grammar with no model, for the tests, the fuzz target and the benchmark.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "runtime/constraint/matcher.hpp"
#include "tests/support/seeded.hpp"

namespace thimble::testing {

struct Walk {
  enum class End : uint8_t { kComplete, kTooLong, kDeadEnd };

  std::string text;
  End end = End::kTooLong;
};

class Walker {
 public:
  explicit Walker(std::span<const uint32_t> words) : table_(words), distances_(words[1], kFar) {
    for (bool has_changed = true; std::exchange(has_changed, false);) {
      for (uint32_t state = words[1]; state-- > 0;) {
        uint32_t least = table_.may_end(state) ? 0 : kFar;
        for (const Edge& edge : moves(state)) least = std::min(least, distance_by(state, edge));
        has_changed |= std::exchange(distances_[state], least) != least;
      }
    }
  }

  // It starts at random, and takes the shortest way more and more often, or few texts would be
  // complete. Halfway to `most_bytes` it does so nearly always.
  Walk walk(core::Random& random, size_t most_bytes) const {
    core::Matcher matcher(table_);
    std::string text;
    const size_t patience = 1 + below(most_bytes / 2, random);
    while (text.size() < most_bytes) {
      const bool hurries = below(patience, random) < text.size() && below(16, random) != 0;
      if (matcher.is_complete() && (hurries || below(4, random) == 0)) {
        return {text, Walk::End::kComplete};
      }
      const std::optional<char> byte = choose(matcher, hurries, random);
      if (!byte || !matcher.advance({&*byte, 1})) {
        return {text, matcher.is_complete() ? Walk::End::kComplete : Walk::End::kDeadEnd};
      }
      text += *byte;
    }
    return {text, Walk::End::kTooLong};
  }

 private:
  using Edge = core::Edge;

  static constexpr uint32_t kFar = 1U << 24U;

  [[nodiscard]] std::vector<Edge> moves(uint32_t state) const {
    std::vector<Edge> edges;
    for (uint32_t i = table_.first_edge(state); i < table_.first_edge(state + 1); ++i) {
      if (table_.edge(i).action < Edge::Action::kResume) edges.push_back(table_.edge(i));
    }
    return edges;
  }

  // The fewest bytes that finish the current level, if no conditions stood in the way.
  [[nodiscard]] uint32_t distance_by(uint32_t state, const Edge& edge) const {
    if (edge.action == Edge::Action::kClose) return 1;
    uint32_t after = edge.action == Edge::Action::kOpen ? kFar : 0;
    for (uint32_t i = table_.first_edge(state); after > 0 && i < table_.first_edge(state + 1);
         ++i) {
      const Edge resume = table_.edge(i);
      if (resume.action == Edge::Action::kResume)
        after = std::min(after, distances_[resume.target]);
    }
    return std::min(1 + distances_[edge.target] + after, kFar);
  }

  std::optional<char> choose(const core::Matcher& matcher, bool hurries,
                             core::Random& random) const {
    std::optional<char> best;
    uint64_t best_rank = ~uint64_t{0};
    for (const Edge& edge : moves(matcher.state())) {
      const auto byte =
          static_cast<uint8_t>(edge.low() + below(edge.high() + 1U - edge.low(), random));
      const uint64_t distance = hurries ? distance_by(matcher.state(), edge) : 0;
      const uint64_t rank = distance << 16U | below(1U << 16U, random);
      if (rank > best_rank || !matcher.would_take(byte)) continue;
      best_rank = rank;
      best = static_cast<char>(byte);
    }
    return best;
  }

  core::GrammarTable table_;
  std::vector<uint32_t> distances_;
};

}  // namespace thimble::testing
