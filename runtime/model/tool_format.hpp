// How a model's tools are declared, called and answered, as data. The table Tools in model.fbs
// explains it. runtime/chat writes this format, and runtime/reply reads it.
#pragma once

#include <span>
#include <string_view>

#include "runtime/model/chat_format.hpp"

namespace thimble::schema {
struct ToolJoint;
struct ToolRules;
enum class JointPlace : uint8_t;
enum class ToolText : uint8_t;
}  // namespace thimble::schema

namespace thimble::core {

using schema::JointPlace;
using schema::ToolText;

// The most bytes in a text that a reply is matched against: ToolText up to Null.
inline constexpr size_t kMaxCallTextBytes = 96;
inline constexpr size_t kMaxToolNameBytes = 64;

// Around a string in a format that `has_cdata`.
inline constexpr std::string_view kCdataStart = "<![CDATA[";
inline constexpr std::string_view kCdataEnd = "]]>";

class ToolFormat {
 public:
  // Checks all that writing and reading rely on.
  static Status check(const schema::Tools& stored, uint32_t tokens);
  // Qwen2.5's and Qwen3's, which a ChatML model has if its file names no other.
  static ToolFormat of_qwen();

  ToolFormat() = default;
  explicit ToolFormat(const ChatFormat& chat);

  [[nodiscard]] bool present() const { return rules_ != nullptr; }
  // As thimble_model_info has it.
  [[nodiscard]] const char* name() const;

  // Only a format that is present has these three.
  [[nodiscard]] const schema::ToolRules& rules() const { return *rules_; }
  [[nodiscard]] std::string_view text(ToolText which) const;
  [[nodiscard]] std::span<const Token> markers() const;
  // Null if there is none for this very place.
  [[nodiscard]] const schema::ToolJoint* joint(ChatPart from, ChatPart to,
                                               thimble_thinking thinking, JointPlace place) const;

 private:
  const schema::Tools* stored_ = nullptr;  // null for Qwen's
  const schema::ToolRules* rules_ = nullptr;
};

}  // namespace thimble::core
