#include "runtime/kv/reuse.hpp"

#include <algorithm>

namespace thimble::core {
namespace {

// The tokens from `begin` on that lie in one block and before `limit`.
std::span<const Token> next_tokens(const Chain& chain, uint32_t begin, uint32_t limit) {
  return chain.tokens().subspan(begin, std::min(kBlockTokens, limit - begin));
}

}  // namespace

FoundCheckpoint last_checkpoint(const Chain& chain, uint32_t limit, bool may_cut) {
  if (!chain.is_stateful()) return {};
  const BlockCache& cache = chain.cache();
  FoundCheckpoint found;
  for (Place place = chain.place_of(0); found.matched == place.index * kBlockTokens;) {
    const auto wanted = next_tokens(chain, found.matched, limit);
    BlockCache::Match block;
    if (place.index < chain.committed() / kBlockTokens) {
      block = {chain.blocks()[place.index], static_cast<uint32_t>(wanted.size())};
    } else {
      block = cache.find(place, wanted);
    }
    if (block.tokens == 0) break;
    const BlockCache::Match state =
        cache.find_checkpoint(place, wanted.first(block.tokens), may_cut);
    if (state.tokens > 0) {
      found.checkpoint = state.block;
      found.position = found.matched + state.tokens;
    }
    found.matched += block.tokens;
    place.parent = cache.record(block.block).checksum;
    ++place.index;
  }
  return found;
}

Reuse::Outcome Reuse::take_next(Chain& chain) {
  if (!chain.is_stateful()) return take_block(chain, limit_);
  if (!target_) {
    const FoundCheckpoint found = last_checkpoint(chain, ceiling_, true);
    const uint32_t target =
        std::max(found.position, chain.state_layout().resume_point(found.matched));
    target_ = target;
    matched_ = std::max(matched_, found.matched);
    chain.release_from(target);
  }
  const Outcome outcome = take_block(chain, target_.value_or(0));
  return outcome == Outcome::kDone ? take_state(chain) : outcome;
}

Reuse::Outcome Reuse::take_block(Chain& chain, uint32_t limit) {
  BlockCache& cache = chain.cache();
  const Place place = chain.place_of(chain.position() / kBlockTokens);
  const BlockCache::Match match = cache.find(place, next_tokens(chain, chain.position(), limit));
  if (match.tokens == 0) return Outcome::kDone;
  if (!cache.validate(match.block)) return Outcome::kRefused;
  const bool is_adopted = chain.adopt_block(match.block, match.tokens);
  return is_adopted && match.tokens == kBlockTokens ? Outcome::kMore : Outcome::kDone;
}

// Since the target was chosen, a block or the checkpoint may have been refused or evicted. An
// earlier target is then chosen.
Reuse::Outcome Reuse::take_state(Chain& chain) {
  const uint32_t position = chain.position();
  if (chain.is_at_resume_point()) return Outcome::kDone;
  BlockCache& cache = chain.cache();
  const uint32_t index = (position - 1) / kBlockTokens;
  const auto tail = next_tokens(chain, index * kBlockTokens, position);
  const BlockCache::Match found = cache.find_checkpoint(chain.place_of(index), tail, true);
  const bool is_there = found.tokens == tail.size();
  const bool is_valid = is_there && cache.validate(found.block);
  if (is_valid && chain.adopt_state(found.block, !resumes_)) return Outcome::kDone;

  const bool is_refused = is_there && !is_valid;
  // A refused checkpoint is not found again, and may have a good twin at the same position.
  ceiling_ = is_refused ? position : position - 1;
  target_.reset();
  chain.release_from(position);
  return is_refused ? Outcome::kRefused : Outcome::kMore;
}

}  // namespace thimble::core
