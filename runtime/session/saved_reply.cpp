#include "runtime/session/saved_reply.hpp"

#include <algorithm>
#include <bit>

#include "codecs/checksum.hpp"

namespace thimble::core {
namespace {

constexpr std::array<char, 8> kReplyMagic = {'t', 'h', 'm', 'b', '-', 'r', 'p', 'l'};
constexpr uint32_t kReplyVersion = 1;
constexpr size_t kSummedFrom = offsetof(SavedReply, bytes);
constexpr size_t kLastingBytes = offsetof(SavedReply, model);

template <typename T>
uint64_t hash_array(const T* values, size_t count, uint64_t hash) {
  return checksum(std::as_bytes(std::span(values, values == nullptr ? 0 : count)), hash);
}

uint64_t hash_string(const char* text, uint64_t hash) {
  return hash_array(text, text == nullptr ? 0 : std::string_view(text).size(), hash);
}

}  // namespace

Status SavedReply::write(std::span<const Token> tokens, std::span<std::byte> out, size_t& size) {
  size = sizeof(SavedReply) + tokens.size_bytes();
  if (out.size() < size) {
    return {THIMBLE_BUFFER_TOO_SMALL, "the buffer has too few bytes", size, out.size()};
  }
  magic = kReplyMagic;
  bytes = static_cast<uint32_t>(size);
  version = kReplyVersion;
  store(out.data(), *this);
  std::ranges::copy(std::as_bytes(tokens), out.data() + sizeof(SavedReply));
  checksum = core::checksum(out.first(size).subspan(kSummedFrom));
  store(out.data(), *this);
  return {};
}

Status SavedReply::read(std::span<const std::byte> data, const Model& of_model) {
  std::array<std::byte, sizeof(SavedReply)> start{};
  std::copy_n(data.begin(), std::min(data.size(), start.size()), start.begin());
  *this = load<SavedReply>(start.data());
  if (magic != kReplyMagic) return {THIMBLE_WRONG_FILE, "this is not a saved reply"};
  if (bytes < kLastingBytes || bytes > data.size() ||
      checksum != core::checksum(data.first(bytes).subspan(kSummedFrom))) {
    return damaged("the saved reply is cut short, or does not match its checksum");
  }
  if (version > kReplyVersion) {
    return {THIMBLE_UNSUPPORTED, "the reply was saved by a newer version of Thimble"};
  }
  if (model != of_model.identity) return {THIMBLE_MISMATCH, "the reply is another model's"};

  bool is_sound = version > 0 && bytes >= sizeof(SavedReply) && bytes % sizeof(Token) == 0 &&
                  prompt_tokens <= token_count() && stop >= THIMBLE_STOP_NONE &&
                  stop <= THIMBLE_STOP_CALLS && thought <= static_cast<uint8_t>(Thought::kClosed);
  for (size_t i = 0; is_sound && i < token_count(); ++i) {
    is_sound = token(data, i) < of_model.shape.vocabulary;
  }
  return is_sound ? Status{} : damaged("the saved reply has a value that is out of range");
}

Token SavedReply::token(std::span<const std::byte> data, size_t index) {
  return load<Token>(data.data() + sizeof(SavedReply) + index * sizeof(Token));
}

uint64_t request_hash(const thimble_request& request) {
  const thimble_request& r = request;
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  const std::array<uint32_t, 17> words = {bits(r.temperature),
                                          r.top_k,
                                          bits(r.top_p),
                                          bits(r.min_p),
                                          bits(r.repetition_penalty),
                                          r.repetition_window,
                                          bits(r.presence_penalty),
                                          bits(r.frequency_penalty),
                                          static_cast<uint32_t>(r.thinking),
                                          r.ignore_end,
                                          r.allow_loops,
                                          r.logprobs || r.top_logprobs > 0,
                                          r.must_call,
                                          r.one_call,
                                          r.stop_count,
                                          static_cast<uint32_t>(r.choice_count),
                                          static_cast<uint32_t>(r.tool_count)};
  uint64_t hash = checksum_of(words);
  hash = hash_array(r.grammar, r.grammar_words, hash);
  hash = hash_array(r.logit_bias, static_cast<size_t>(r.logit_bias_count), hash);
  for (size_t i = 0; i < r.stop_count; ++i) hash = hash_string(r.stop[i], hash);
  for (size_t i = 0; i < r.choice_count; ++i) hash = hash_string(r.choices[i], hash);
  for (size_t i = 0; r.tools != nullptr && i < r.tool_count; ++i) {
    const thimble_tool& tool = r.tools[i];
    for (const char* text : {tool.name, tool.description, tool.parameters}) {
      hash = hash_string(text, hash);
    }
    hash = hash_array(tool.grammar, tool.grammar_words, hash);
    hash = checksum_of(static_cast<uint8_t>(tool.is_disabled), hash);
  }
  return hash;
}

}  // namespace thimble::core
