// Writes a chat's joints and parts in turn. All the text between two markers is tokenized as one.
#pragma once

#include <span>
#include <string_view>

#include "runtime/model/tool_format.hpp"
#include "runtime/text/tokenizer.hpp"

namespace thimble::core {

// The first error sticks: after it nothing more is written, and `finish` returns it.
class PromptWriter {
 public:
  PromptWriter(const ChatFormat& format, const ChatSetting& setting, const Tokenizer& tokenizer,
               TokenSink& sink)
      : format_(format), tools_(format), setting_(setting), passage_(tokenizer), sink_(sink) {}

  [[nodiscard]] const ToolFormat& tools() const { return tools_; }
  [[nodiscard]] bool ok() const { return status_.ok(); }
  void fail(const Status& status);
  // Gives an error of THIMBLE_INPUT_TOO_LONG, if there has been one, this cause.
  void explain_length(const char* detail) {
    if (status_.code == THIMBLE_INPUT_TOO_LONG) status_.detail = detail;
  }

  // The tool format's joints for this place go first, until it is set again.
  void set_place(JointPlace place) { place_ = place; }
  // Null unless the tool format has a joint from the last part to this one.
  [[nodiscard]] const schema::ToolJoint* tool_joint_to(ChatPart part) const;
  // The next `begin` sets this to the number of tokens that the prompt would have if it ended with
  // the part before.
  void note_next_closing(uint32_t& tokens) { closed_at_ = &tokens; }

  // Writes the joint that leads to `part`.
  void begin(ChatPart part);
  // Text that stays text, whatever it spells. It has whole characters.
  void add(std::string_view text);
  void add(ToolText which) { add_marked(tools_.text(which), Source::kTools); }

  Status finish();

 private:
  // Whose markers a text has. The tool format's text counts as input, so it is in no plan.
  enum class Source : uint8_t { kChat, kTools };

  [[nodiscard]] const schema::ToolJoint* tool_joint(ChatPart from, ChatPart to) const;
  // These two write what stands in for a joint that the tool format lacks.
  ChatPart close_as_plain(ChatPart part);
  void open_as_plain(ChatPart from, ChatPart to);
  void write_joint(ChatPart from, ChatPart to);
  void add_marked(std::string_view text, Source source);
  void flush();

  const ChatFormat& format_;
  const ToolFormat tools_;
  const ChatSetting setting_;
  Passage passage_;
  TokenSink& sink_;
  Status status_;
  ChatPart part_{};
  JointPlace place_{};
  uint32_t* closed_at_ = nullptr;
};

Status no_question();

}  // namespace thimble::core
