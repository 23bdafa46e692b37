// A model's chat format, as data. A chat is a row of parts, such as the system prompt, a question
// and a reply, and a format says what stands between each two: their joint.
//
//   Start ─joint─ System ─joint─ User ─joint─ Assistant ─joint─ User ─joint─ Reply
//
// A custom format has its joints in the model file. A named one has them in named_formats.cpp.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "runtime/model/vocabulary.hpp"

namespace thimble::schema {
struct Chat;
struct CustomChat;
struct Tools;
enum class ChatPart : uint8_t;
enum class ChatStyle : uint8_t;
enum class PastThoughts : uint8_t;
enum class Space : uint8_t;
enum class SparedThoughts : uint8_t;
enum class TrimmedText : uint8_t;
}  // namespace thimble::schema

namespace thimble::core {

using schema::ChatPart;
using schema::ChatStyle;

// In a joint this byte, which UTF-8 never has, is followed by kFirstMarker plus a marker's number.
inline constexpr char kMarkerEscape = '\377';
inline constexpr char kFirstMarker = 'A';
inline constexpr size_t kMaxMarkers = 60;
// Bounds on ChatFormat::own_bytes.
inline constexpr uint32_t kLeastOwnBytes = 128;
inline constexpr uint32_t kMostOwnBytes = 1U << 16U;
inline constexpr size_t kMaxThoughtMarkerBytes = 32;
inline constexpr size_t kThinkingModes = 3;  // the values of thimble_thinking
inline constexpr size_t kTrimmedTexts = 6;   // the values of schema::TrimmedText

// How a reply stands towards a thought: it has none, it may open one, it is inside one, or it is
// among the line breaks that follow one.
enum class Thought : uint8_t { kNone, kPossible, kOpen, kClosed };

// What a reply writes around a thought. Both are empty if the model has no thoughts.
struct ThoughtMarkers {
  std::string_view start, end;
};
inline constexpr ThoughtMarkers kThinkTags = {"<think>", "</think>"};

// What is taken from each end of a text.
struct Trim {
  schema::Space start{}, end{};
};

// All that a format does to the messages themselves. CustomChat in model.fbs explains the fields.
struct ChatRules {
  const char* name = "none";
  std::array<Trim, kTrimmedTexts> trims{};
  ThoughtMarkers thought_markers;
  schema::PastThoughts past_thoughts{};
  schema::SparedThoughts spared_thoughts{};
  bool drops_unfinished_thoughts = false;
  bool refuses_empty_replies = false;
  bool needs_question = false;  // a named format may give no reply to a chat that has none
  bool thinks = false;
  std::array<Thought, kThinkingModes> thought_at_start{};
  std::string_view think_word, no_think_word;
};

// The text of a joint, in pieces. The first ones close the part before it, and are the same
// whatever follows. The others open the part after it.
class Joint {
 public:
  void add(std::string_view piece) { pieces_[count_++] = piece; }
  void start_opening() { closing_count_ = count_; }

  // False if the format does not take these two parts in this order.
  [[nodiscard]] bool exists() const { return count_ > 0; }
  [[nodiscard]] std::span<const std::string_view> closing() const {
    return {pieces_.data(), closing_count_};
  }
  [[nodiscard]] std::span<const std::string_view> opening() const {
    return {pieces_.data() + closing_count_, count_ - closing_count_};
  }

 private:
  std::array<std::string_view, 16> pieces_;
  size_t count_ = 0;
  size_t closing_count_ = 0;
};

// What the joints of one chat depend on, besides the parts that they join.
struct ChatSetting {
  thimble_thinking thinking = THIMBLE_THINKING_DEFAULT;
  bool assistant_speaks_first = false;
};

// A view of schema::Chat, which describes the fields.
struct ChatFormat {
  bool present = false;
  ChatStyle style{};
  bool thinks_by_default = true;
  Token turn_start = 0;
  Token turn_end = 0;
  Token header_end = 0;
  Token bos = kNoToken;
  std::string_view default_system;
  std::string_view system_lead;
  const schema::CustomChat* custom = nullptr;
  const schema::Tools* tools = nullptr;  // ToolFormat reads it

  [[nodiscard]] ChatRules rules() const;
  [[nodiscard]] Joint joint(ChatPart from, ChatPart to, const ChatSetting& setting) const;
  // The token that a joint means by the byte after kMarkerEscape. kNoToken adds nothing to the
  // prompt, but has the text before it tokenized apart from the text after it.
  [[nodiscard]] Token marker(char letter) const;
  // The most text of its own that the format puts between two markers.
  [[nodiscard]] uint32_t own_bytes() const;
  // Control tokens that a reply prints, since they mark its thoughts.
  [[nodiscard]] std::span<const Token> shown_tokens() const;
};

// Whether it is UTF-8 and markers, of which the format has so many.
bool is_joint_text(std::string_view text, size_t markers);
inline size_t marker_number(char letter) { return static_cast<size_t>(letter - kFirstMarker); }
inline bool has_mode(uint8_t modes, size_t thinking) {
  return ((uint32_t{modes} >> thinking) & 1U) != 0;
}

// Cuts a joint's text into its closing, which is what a prefix would have there, and its opening.
Joint cut_joint(std::string_view text, std::string_view closing);

// A view, with nothing checked.
ChatFormat to_chat_format(const schema::Chat& stored);

// Checks all that rendering relies on. A model with no tokenizer has no chat format.
Status read_chat_format(const schema::Model& model, ChatFormat& format);

}  // namespace thimble::core
