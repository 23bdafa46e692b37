#include "tools/python/native/encoder.hpp"

#include <algorithm>

namespace thimble::python {
namespace {

std::vector<thimble_text> views_of(const std::vector<std::string>& texts) {
  std::vector<thimble_text> views;
  views.reserve(texts.size());
  for (const std::string& text : texts) views.push_back({text.data(), text.size()});
  return views;
}

}  // namespace

Encoder::Encoder(const OpenSettings& settings, const thimble_observer& observer)
    : Closable(settings, THIMBLE_KIND_ENCODER, observer) {
  check(Status::of(thimble_encoder_describe, get(), &info_));
  uint64_t arena_bytes = 0;
  check(Status::of(thimble_encoder_plan, get(), &loaded->options, &arena_bytes));
  check(Status::of(thimble_map_arena, arena_bytes, false, &arena_));
  memory_.arena = arena_.data;
  memory_.arena_bytes = arena_.size;
}

const thimble_encoder* Encoder::get() const { return thimble_hosted_encoder(loaded->file.get()); }

std::vector<float> Encoder::embed(const std::vector<std::string>& texts) {
  const auto lock = lock_open();
  std::vector<float> rows(texts.size() * std::max(info_.dimensions, 1U));
  check(Status::of(thimble_embed, get(), &loaded->options, &memory_, views_of(texts).data(),
                   static_cast<uint32_t>(texts.size()), rows.data()));
  return rows;
}

std::vector<float> Encoder::rerank(const std::string& question,
                                   const std::vector<std::string>& texts) {
  const auto lock = lock_open();
  std::vector<float> scores(texts.size());
  check(Status::of(thimble_rerank, get(), &loaded->options, &memory_,
                   thimble_text{question.data(), question.size()}, views_of(texts).data(),
                   static_cast<uint32_t>(texts.size()), scores.data()));
  return scores;
}

void Encoder::close() {
  if (is_inherited()) return;
  const std::scoped_lock lock(mutex);
  thimble_unmap(&arena_);
  loaded.reset();
}

}  // namespace thimble::python
