#include "tools/encoder/hosted_encoder.hpp"

#include "runtime/api/encoder_calls.hpp"

namespace thimble::tools {

HostedEncoder::HostedEncoder(posix::Mapping file, std::string name)
    : file_(std::move(file)), name_(std::move(name)) {
  check(Status::of(thimble_encoder_open, &handle_, file_.bytes().data(), file_.bytes().size()),
        name_);
  for (bool done = false; !done;) check(Status::of(thimble_encoder_verify, &handle_, &done), name_);
  check(Status::of(thimble_encoder_describe, &handle_, &info_));
}

const core::EncoderFile& HostedEncoder::inside() const {
  return *core::EncoderHandle::unwrap(&handle_);
}

std::vector<Token> HostedEncoder::tokenize(const CallArena& arena, std::string_view text) const {
  std::vector<Token> tokens(info_.max_tokens);
  size_t count = 0;
  check(Status::of(thimble_encoder_tokenize, &handle_, &arena.options, &arena.memory, as_text(text),
                   tokens.data(), tokens.size(), &count));
  tokens.resize(count);
  return tokens;
}

std::vector<float> HostedEncoder::embed(const CallArena& arena,
                                        std::span<const thimble_text> texts) const {
  std::vector<float> rows(texts.size() * std::max(info_.dimensions, 1U));
  check(Status::of(thimble_embed, &handle_, &arena.options, &arena.memory, texts.data(),
                   static_cast<uint32_t>(texts.size()), rows.data()));
  return rows;
}

std::vector<float> HostedEncoder::rerank(const CallArena& arena, std::string_view question,
                                         std::span<const thimble_text> texts) const {
  std::vector<float> scores(texts.size());
  check(Status::of(thimble_rerank, &handle_, &arena.options, &arena.memory, as_text(question),
                   texts.data(), static_cast<uint32_t>(texts.size()), scores.data()));
  return scores;
}

}  // namespace thimble::tools
