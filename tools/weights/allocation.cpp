#include "tools/weights/allocation.hpp"

#include <optional>

#include "runtime/base/container.hpp"

namespace thimble::tools {
namespace {

uint64_t stored_bytes(const Draft::PendingMatrix& matrix, size_t width) {
  return core::round_up<uint64_t>(matrix.layout(kRotatedTypes[width]).bytes(),
                                  core::kFileAlignment);
}

}  // namespace

uint64_t bytes_of(const Draft& draft, const WidthChoice& choice) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < choice.size(); ++i) bytes += stored_bytes(draft.matrices[i], choice[i]);
  return bytes;
}

WidthChoice narrowest_choice(const Draft& draft) {
  WidthChoice choice;
  for (const Draft::PendingMatrix& matrix : draft.matrices) {
    choice.push_back(matrix.is_state_gate() ? kRotatedTypes.size() - 1 : 0);
  }
  return choice;
}

Allocation::Allocation(const Draft& draft, const Candidates& candidates,
                       const std::vector<double>& sensitivities)
    : draft_(draft), harms_(sensitivities.size()) {
  for (size_t i = 0; i < harms_.size(); ++i) {
    const double per_loss = sensitivities[i] / (candidates.loss(i, 0) + 1e-30);
    for (size_t width = 0; width < kRotatedTypes.size(); ++width) {
      harms_[i][width] = per_loss * candidates.loss(i, width);
    }
  }
}

WidthChoice Allocation::for_bytes(uint64_t bytes) const {
  WidthChoice start = narrowest_choice(draft_);
  WidthChoice best = widened(start, bytes);
  // A step of the output matrix is so large that it may no longer fit when its turn comes.
  for (size_t& width = ++start[draft_.output_index()]; width < kRotatedTypes.size(); ++width) {
    if (bytes_of(draft_, start) > bytes) break;
    if (WidthChoice next = widened(start, bytes); harm(next) < harm(best)) best = std::move(next);
  }
  return best;
}

// Keeps widening whichever matrix sheds the most harm for each byte.
WidthChoice Allocation::widened(WidthChoice choice, uint64_t bytes) const {
  uint64_t left = bytes - std::min(bytes, bytes_of(draft_, choice));
  const auto price = [&](size_t i) {
    return stored_bytes(draft_.matrices[i], choice[i] + 1) -
           stored_bytes(draft_.matrices[i], choice[i]);
  };
  while (true) {
    std::optional<size_t> best;
    double best_worth = 0;
    for (size_t i = 0; i < choice.size(); ++i) {
      if (choice[i] + 1 == kRotatedTypes.size() || price(i) > left) continue;
      const double worth =
          (harms_[i][choice[i]] - harms_[i][choice[i] + 1]) / static_cast<double>(price(i));
      if (best && worth <= best_worth) continue;
      best = i;
      best_worth = worth;
    }
    if (!best) return choice;
    left -= price(*best);
    ++choice[*best];
  }
}

WidthChoice Allocation::for_bits(double mean_bits) const {
  if (mean_bits >= kMostWeightBits) return for_bytes(std::numeric_limits<uint64_t>::max());
  return for_bytes(
      static_cast<uint64_t>(mean_bits * static_cast<double>(draft_.weight_count()) / 8));
}

double Allocation::harm(const WidthChoice& choice) const {
  double harm = 0;
  for (size_t i = 0; i < choice.size(); ++i) harm += harms_[i][choice[i]];
  return harm;
}

}  // namespace thimble::tools
