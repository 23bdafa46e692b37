// Views of a model's tokenizer tables and chat format. runtime/model/model.fbs describes them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/base/status.hpp"

namespace thimble::schema {
struct Model;
struct Tokenizer;
}  // namespace thimble::schema

namespace thimble::core {

using Token = thimble_token;
inline constexpr Token kNoToken = 0xFFFFFFFF;
inline constexpr size_t kMaxTokenBytes = 512;
// The most text of its own that a chat format puts around a message.
inline constexpr size_t kMaxLeadBytes = 128;
// How SentencePiece writes a space. In the tables it is a plain one.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

enum class SplitPattern : uint8_t { kGpt2, kSmolLm, kQwen2, kLlama3, kSentencePiece };
enum class CharClass : uint8_t { kOther, kLetter, kNumber, kSpace };

struct NfcTables {
  std::span<const uint32_t> combining, decomposed, composed;
};

struct Vocabulary {
  SplitPattern split = SplitPattern::kGpt2;
  std::span<const uint32_t> classes;
  bool normalises = false;
  NfcTables nfc;
  std::span<const uint8_t> bytes;
  std::span<const uint32_t> starts;
  std::span<const Token> byte_tokens;
  std::span<const uint32_t> merge_starts, merge_rights, merge_ranks, merge_results;
  std::span<const Token> added, control, atoms;
  Token bos = kNoToken;

  [[nodiscard]] bool present() const { return !starts.empty(); }
  [[nodiscard]] std::string_view spelling(Token token) const;
  // What a token adds to a reply.
  [[nodiscard]] std::string_view printed(Token token) const;
  // kNoToken if there is none with this spelling.
  [[nodiscard]] Token atom(std::string_view text) const;
};

// As in model.fbs.
enum class ChatStyle : uint8_t {
  kChatMl,
  kChatMlThinking,
  kQwen35,
  kLlama3,
  kGemma,
  kLfm2,
  kLfm25
};

struct ChatFormat {
  bool present = false;
  ChatStyle style = ChatStyle::kChatMl;
  Token turn_start = 0;
  Token turn_end = 0;
  std::string_view default_system;
  Token header_end = 0;
  std::string_view system_lead;
  Token bos = kNoToken;
  bool thinks_by_default = true;
};

// A view, with nothing checked.
Vocabulary to_vocabulary(const schema::Tokenizer& stored);

// Checks every index in the tables, so that the tokenizer need not.
Status read_text_tables(const schema::Model& model, Vocabulary& vocabulary, ChatFormat& chat);

}  // namespace thimble::core
