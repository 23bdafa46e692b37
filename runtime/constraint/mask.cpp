// A token has about ten nanoseconds, which one mispredicted branch would use up. So most tokens are
// decided with no branch, by looking up their head and their tail. A token's head is its first
// byte, or its second if the first is a space. Its tail is the rest.
#include "runtime/constraint/mask.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "runtime/base/utf8.hpp"

namespace thimble::core {
namespace {

enum Verdict : uint8_t { kFails, kPasses, kUndecided };

// The two cases of a letter are followed by the same two after a space.
enum Head : uint8_t { kBarredHead, kOtherHead, kSmallHead, kCapitalHead, kHeads = 6 };

// A word's tail is known by its length. kWordTail is added to that of any other.
constexpr size_t kTails = size_t{2} * kWordTail;

// It reads kWordTail bytes, whatever the size.
inline size_t kind_of_tail(const uint8_t* tail, size_t size) {
  static constexpr auto kTopBitsThenZeros = [] {
    std::array<uint8_t, size_t{2} * kWordTail> bytes{};
    std::fill_n(bytes.begin(), kWordTail, 0x80);
    return bytes;
  }();
  constexpr size_t kEachByte = ~size_t{0} / 0xFF;
  const size_t length = std::min<size_t>(size, kWordTail - 1);
  size_t others = size - length;
  for (size_t at = 0; at < kWordTail; at += sizeof(size_t)) {
    size_t bytes = 0;
    size_t within = 0;
    std::memcpy(&bytes, tail + at, sizeof bytes);
    std::memcpy(&within, &kTopBitsThenZeros[kWordTail - length + at], sizeof within);
    // Each sum sets a byte's top bit. Only a byte beyond ASCII carries, and only to later bytes.
    static_assert(std::endian::native == std::endian::little);
    const size_t from_a = bytes + kEachByte * (0x80 - 'a');
    const size_t after_z = bytes + kEachByte * (0x7F - 'z');
    others |= (~from_a | after_z | bytes) & within;
  }
  return length + static_cast<size_t>(others != 0) * kWordTail;
}

inline void apply(Verdict verdict, float& logit) {
  constexpr auto kNever = std::bit_cast<uint32_t>(-std::numeric_limits<float>::infinity());
  const uint32_t kept = 0U - verdict;
  logit = std::bit_cast<float>(((std::bit_cast<uint32_t>(logit) ^ kNever) & kept) ^ kNever);
}

class Masker {
 public:
  Masker(const Vocabulary& vocabulary, const Lookahead& ahead, TokenTest test)
      : vocabulary_(vocabulary), ahead_(ahead), test_(test) {
    for (size_t byte = 0; byte < 256; ++byte) {
      const bool is_letter = (byte | 0x20U) - 'a' < 26;
      const uint8_t letter_head = byte >= 'a' ? kSmallHead : kCapitalHead;
      if (ahead.may_start[byte]) heads_[0][byte] = is_letter ? letter_head : uint8_t{kOtherHead};
      if (ahead.may_start[' ']) {
        heads_[1][byte] = static_cast<uint8_t>(is_letter ? letter_head + 2 : kOtherHead);
      }
      if (is_letter) is_case_plain_[letter_head - kSmallHead] &= ahead.is_plain_ascii[byte];
    }
    std::memset(verdicts_, kUndecided, sizeof verdicts_);
    std::memset(verdicts_[kBarredHead], kFails, kTails);
  }

  // Masks tokens that print their spelling, are not end tokens, and lie far enough from the end of
  // the vocabulary's bytes. Returns whether any passes.
  [[gnu::noinline]] bool mask_ordinary(Token first, Token end, float* logits) {
    const uint8_t* const bytes = vocabulary_.bytes.data();
    const uint32_t* const starts = vocabulary_.starts.data();
    uint32_t any = 0;
    for (size_t token = first; token < end; ++token) {
      const uint8_t* text = bytes + starts[token];
      const size_t size = starts[token + 1] - starts[token];
      const size_t space = static_cast<size_t>(text[0] == ' ') & static_cast<size_t>(size > 1);
      uint8_t& head = heads_[space][text[space]];
      const size_t tail = kind_of_tail(text + space + 1, size - space - 1);
      Verdict verdict = verdicts_[head][tail];
      if (verdict == kUndecided || size == 0) [[unlikely]] {
        verdict = decide(static_cast<Token>(token), {reinterpret_cast<const char*>(text), size},
                         head, tail);
      }
      any |= verdict;
      apply(verdict, logits[token]);
    }
    return any != 0;
  }

 private:
  [[nodiscard]] bool is_plain(std::string_view text) const {
    uint32_t characters = 0;
    for (size_t at = 0; at < text.size(); ++characters) {
      if (const auto byte = static_cast<uint8_t>(text[at]); byte < 0x80) {
        if (!ahead_.is_plain_ascii[byte]) return false;
        ++at;
        continue;
      }
      const Utf8Char next = read_utf8(text, at);
      if (!ahead_.is_plain_beyond_ascii || next.kind != Utf8Char::Kind::kWhole) return false;
      at += next.size;
    }
    return characters > 0 && characters <= ahead_.plain_room;
  }

  [[nodiscard]] Verdict ask(Token token) const {
    return test_.passes(test_.user, token) ? kPasses : kFails;
  }

  // Also notes what a word says of later words. Vocabularies have their short ones early.
  [[gnu::noinline]] Verdict decide(Token token, std::string_view text, uint8_t& head, size_t tail) {
    if (head < kSmallHead || tail >= kWordTail) {
      return is_plain(text) ? kPasses : ask(token);
    }
    const size_t space = head > kCapitalHead ? 1 : 0;
    uint32_t& barred_seconds = barred_seconds_[space][text[space] & 0x3F];
    const uint32_t second = tail == 0 ? 0 : 1U << (text[space + 1] & 0x1F);
    if ((barred_seconds & second) != 0) return kFails;
    const bool is_plain_word = is_plain(text);
    const Verdict verdict = is_plain_word ? kPasses : ask(token);
    const bool are_others_plain = is_plain_word && is_case_plain_[0] && is_case_plain_[head % 2];
    if (are_others_plain || (ahead_.are_letters_alike && ahead_.plain_room > 0)) {
      verdicts_[head][tail] = verdict;
    }
    if (verdict == kFails && tail == 1) barred_seconds |= second;
    if (verdict == kFails && tail == 0) head = kBarredHead;
    return verdict;
  }

  const Vocabulary& vocabulary_;
  const Lookahead& ahead_;
  TokenTest test_;
  bool is_case_plain_[2] = {true, true};  // all small letters, and all capitals
  // These two are for heads without a space, and with one.
  uint8_t heads_[2][256] = {};
  uint32_t barred_seconds_[2][64] = {};  // for each letter, a bit for each that cannot follow it
  Verdict verdicts_[kHeads][kTails];
};

// The first token from `from` on that is not ordinary.
Token next_special(const Vocabulary& vocabulary, std::span<const Token> end_tokens, Token from,
                   Token limit) {
  const auto control = std::ranges::lower_bound(vocabulary.control, from);
  Token next = control == vocabulary.control.end() ? limit : std::min(*control, limit);
  for (const Token end : end_tokens) {
    if (end >= from) next = std::min(next, end);
  }
  return std::max(next, from);
}

}  // namespace

bool mask_tokens(const Vocabulary& vocabulary, std::span<const Token> end_tokens,
                 const Lookahead& lookahead, TokenTest test, std::span<float> logits, Token first) {
  // Tokens before this one can be read past their end.
  auto limit = static_cast<Token>(vocabulary.present() ? logits.size() : 0);
  while (limit > 0 && vocabulary.bytes.size() - vocabulary.starts[limit - 1] < 2 + kWordTail)
    --limit;

  Masker masker(vocabulary, lookahead, test);
  bool any = false;
  for (Token token = first; token < logits.size(); ++token) {
    const Token special = next_special(vocabulary, end_tokens, token, limit);
    any |= masker.mask_ordinary(token, special, logits.data());
    token = special;
    if (token == logits.size()) break;
    const std::string_view text = vocabulary.printed(token);
    bool may_pass = text.empty() || lookahead.may_start[static_cast<uint8_t>(text[0])];
    for (const Token end : end_tokens) may_pass |= end == token;
    const bool passes = may_pass && test.passes(test.user, token);
    apply(passes ? kPasses : kFails, logits[token]);
    any |= passes;
  }
  return any;
}

}  // namespace thimble::core
