#include "tools/index/token_vectors.hpp"

#include <limits>

#include "runtime/search/index.hpp"

namespace thimble::tools {
namespace {

float length_of(std::span<const float> row) {
  return std::max(std::sqrt(core::dot(row, row)), core::kTiny);
}

}  // namespace

std::vector<uint32_t> place_token_vectors(std::span<const uint32_t> token_counts,
                                          uint32_t tokens_per_vector) {
  std::vector<uint32_t> firsts = {0};
  for (const uint32_t tokens : token_counts) {
    firsts.push_back(firsts.back() +
                     std::min(core::ceil_div(tokens, tokens_per_vector), core::kMostTokenVectors));
  }
  return firsts;
}

void merge_tokens(core::Rows tokens, core::Rows vectors) {
  struct Member {
    float length;
    float likeness;  // its cosine with the token that its group formed around
    uint32_t group;
  };
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<Member> members;
  members.reserve(tokens.count());
  for (uint32_t token = 0; token < tokens.count(); ++token) {
    members.push_back({length_of(tokens[token]), -kInfinity, 0});
  }

  auto centre = std::ranges::max_element(members, {}, &Member::length);
  for (uint32_t group = 0; group < vectors.count(); ++group) {
    *centre = {centre->length, kInfinity, group};
    const std::span<const float> own = tokens[static_cast<uint32_t>(centre - members.begin())];
    for (uint32_t token = 0; token < members.size(); ++token) {
      Member& member = members[token];
      const float cosine = core::dot(own, tokens[token]) / (centre->length * member.length);
      if (cosine > member.likeness) member = {member.length, cosine, group};
    }
    centre = std::ranges::min_element(members, {}, &Member::likeness);
  }

  std::ranges::fill(vectors.values, 0.0F);
  for (uint32_t token = 0; token < members.size(); ++token) {
    core::add_to(vectors[members[token].group], tokens[token]);
  }
  for (uint32_t group = 0; group < vectors.count(); ++group) {
    const float length = length_of(vectors[group]);
    for (float& value : vectors[group]) value /= length;
  }
}

}  // namespace thimble::tools
