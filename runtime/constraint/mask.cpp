// A token has about ten nanoseconds, which one mispredicted branch would use up. So most tokens are
// decided with no branch, by looking up their head and their length. A token's head is its first
// byte, or its second if the first is a space.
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

// How many of the kWordTail bytes at `text` are small letters, before the first that is not.
size_t count_small_letters(const uint8_t* text) {
  static_assert(std::endian::native == std::endian::little);
  constexpr size_t kEachByte = ~size_t{0} / 0xFF;
  size_t count = 0;
  for (size_t at = 0; at < kWordTail; at += sizeof(size_t)) {
    size_t bytes = 0;
    std::memcpy(&bytes, text + at, sizeof bytes);
    // Each sum sets a byte's top bit. Only a byte beyond ASCII carries, and it ends the run anyway.
    const size_t from_a = bytes + kEachByte * (0x80 - 'a');
    const size_t after_z = bytes + kEachByte * (0x7F - 'z');
    const size_t others = (~from_a | after_z | bytes) & kEachByte * 0x80;
    const size_t all_before = size_t{0} - (count == at ? 1U : 0U);
    count += static_cast<size_t>(std::countr_zero(others)) / 8 & all_before;
  }
  return count;
}

class Masker {
 public:
  Masker(const Vocabulary& vocabulary, const Lookahead& ahead, TokenTest test)
      : vocabulary_(vocabulary), ahead_(ahead), test_(test) {
    bool are_words_plain = ahead.is_plain_ascii[' '];
    for (size_t byte = 0; byte < 256; ++byte) {
      const bool is_letter = (byte | 0x20U) - 'a' < 26;
      const uint8_t letter_head = byte >= 'a' ? kSmallHead : kCapitalHead;
      if (is_letter) are_words_plain &= ahead.is_plain_ascii[byte];
      if (ahead.may_start[byte]) heads_[0][byte] = is_letter ? letter_head : uint8_t{kOtherHead};
      if (ahead.may_start[' ']) {
        heads_[1][byte] = static_cast<uint8_t>(is_letter ? letter_head + 2 : kOtherHead);
      }
    }
    for (size_t head = kOtherHead; head < kHeads; ++head) {
      for (size_t tail = 0; tail <= kWordTail; ++tail) {
        const bool fits = tail + (head > kCapitalHead ? 2 : 1) <= ahead.plain_room;
        const bool is_plain_word = is_word(head, tail) && are_words_plain && fits;
        verdicts_[head][tail] = is_plain_word ? kPasses : kUndecided;
      }
    }
  }

  // For a token that prints its spelling, and is no end token.
  Verdict decide(Token token) {
    const size_t start = vocabulary_.starts[token];
    const size_t size = vocabulary_.starts[token + 1] - start;
    if (size == 0 || start + 2 + kWordTail > vocabulary_.bytes.size()) return try_out(token);
    const uint8_t* text = vocabulary_.bytes.data() + start;
    const size_t space = static_cast<size_t>(text[0] == ' ') & static_cast<size_t>(size > 1);
    uint8_t& head = heads_[space][text[space]];
    const size_t rest = size - space - 1;
    // It is kWordTail unless all of the rest are small letters.
    const size_t is_mixed = rest > count_small_letters(text + space + 1) ? 1 : 0;
    const size_t tail = std::min<size_t>(rest | is_mixed * kWordTail, kWordTail);
    Verdict& known = verdicts_[head][tail];
    if (known != kUndecided) [[likely]] {
      return known;
    }
    const Verdict verdict = try_out(token);
    if (ahead_.are_letters_alike && ahead_.plain_room > 0 && is_word(head, tail)) known = verdict;
    // Vocabularies have their short tokens early, so this spares trying the longer ones.
    if (rest == 0 && verdict == kFails) head = kBarredHead;
    return verdict;
  }

 private:
  static bool is_word(size_t head, size_t tail) { return head >= kSmallHead && tail < kWordTail; }

  [[nodiscard]] bool is_plain(std::string_view text) const {
    uint32_t characters = 0;
    for (size_t at = 0; at < text.size(); ++characters) {
      const auto byte = static_cast<uint8_t>(text[at]);
      if (!(byte < 0x80 ? ahead_.is_plain_ascii[byte] : ahead_.is_plain_beyond_ascii)) return false;
      if (byte < 0x80) {
        ++at;
        continue;
      }
      const Utf8Char next = read_utf8(text, at);
      if (next.kind != Utf8Char::Kind::kWhole) return false;
      at += next.size;
    }
    return characters <= ahead_.plain_room;
  }

  [[nodiscard]] Verdict try_out(Token token) const {
    const std::string_view text = vocabulary_.spelling(token);
    if (!text.empty() && !ahead_.may_start[static_cast<uint8_t>(text[0])]) return kFails;
    return (!text.empty() && is_plain(text)) || test_.passes(test_.user, token) ? kPasses : kFails;
  }

  const Vocabulary& vocabulary_;
  const Lookahead& ahead_;
  TokenTest test_;
  uint8_t heads_[2][256] = {};                    // without a space before the byte, and with one
  Verdict verdicts_[kHeads][kWordTail + 1] = {};  // by head, and by the small letters after it
};

// The first control token or end token from `from` on. Only a TokenTest can decide those.
Token next_special(const Vocabulary& vocabulary, std::span<const Token> end_tokens, Token from) {
  if (!vocabulary.present()) return from;
  const auto control = std::ranges::lower_bound(vocabulary.control, from);
  Token next = control == vocabulary.control.end() ? kNoToken : *control;
  for (const Token end : end_tokens) {
    if (end >= from) next = std::min(next, end);
  }
  return next;
}

}  // namespace

bool mask_tokens(const Vocabulary& vocabulary, std::span<const Token> end_tokens,
                 const Lookahead& lookahead, TokenTest test, std::span<float> logits) {
  constexpr auto kNever = std::bit_cast<uint32_t>(-std::numeric_limits<float>::infinity());
  Masker masker(vocabulary, lookahead, test);
  Token special = next_special(vocabulary, end_tokens, 0);
  uint32_t any = 0;
  for (Token token = 0; token < logits.size(); ++token) {
    uint32_t passes = 0;
    if (token == special) [[unlikely]] {
      const std::string_view text = vocabulary.printed(token);
      bool may_pass = text.empty() || lookahead.may_start[static_cast<uint8_t>(text[0])];
      for (const Token end : end_tokens) may_pass |= end == token;
      passes = may_pass && test.passes(test.user, token) ? kPasses : kFails;
      special = next_special(vocabulary, end_tokens, token + 1);
    } else {
      passes = masker.decide(token);
    }
    any |= passes;
    const uint32_t kept = std::bit_cast<uint32_t>(logits[token]) & (0U - passes);
    logits[token] = std::bit_cast<float>(kept | (kNever & (passes - 1)));
  }
  return any != 0;
}

}  // namespace thimble::core
