#include "runtime/chat/prompt_writer.hpp"

#include <utility>

#include "runtime/base/utf8.hpp"
#include "runtime/model/schema.hpp"

namespace thimble::core {
namespace {

// Why a format has no joint between these parts.
Status refusal(ChatPart from, ChatPart to) {
  using enum ChatPart;
  if (from == Tool || to == Tool || from > End || to > End) {
    return invalid("this model's chat format does not take tools, calls or results in this order");
  }
  if (to == System || to == EmptySystem) {
    return invalid("this model's chat format takes no system message");
  }
  if (to == LaterSystem) {
    return invalid("this model's chat format takes a system message only as the first");
  }
  if (from <= EmptySystem && to >= Reply) return no_question();
  return invalid("this model's chat format takes a user's message and the assistant's in turn");
}

}  // namespace

Status no_question() { return invalid("a chat with this model needs a user's message"); }

void PromptWriter::fail(const Status& status) {
  if (ok()) status_ = status;
}

const schema::ToolJoint* PromptWriter::tool_joint(ChatPart from, ChatPart to) const {
  const schema::ToolJoint* joint = tools_.joint(from, to, setting_.thinking, place_);
  return joint != nullptr ? joint : tools_.joint(from, to, setting_.thinking, JointPlace::Anywhere);
}

const schema::ToolJoint* PromptWriter::tool_joint_to(ChatPart part) const {
  return tool_joint(part_, part);
}

void PromptWriter::begin(ChatPart part) {
  const ChatPart from = std::exchange(part_, part);
  if (!tools_.present() || tool_joint(from, part) != nullptr) return write_joint(from, part);
  const bool shares_turn = from == ChatPart::Tool && part == ChatPart::Tool;
  if (shares_turn && !tools_.text(ToolText::BetweenResults).empty()) {
    return add(ToolText::BetweenResults);
  }
  open_as_plain(close_as_plain(from), part);
}

// Returns the part of a plain chat that this one has been written inside.
ChatPart PromptWriter::close_as_plain(ChatPart part) {
  using enum ChatPart;
  if (part == Calls) return Assistant;
  if (part == Declaration && !tools_.text(ToolText::BeforeTools).empty()) {
    add(ToolText::AfterTools);
    return System;
  }
  if (part == Tool && !tools_.text(ToolText::BetweenResults).empty()) {
    add(ToolText::AfterResults);
    return User;
  }
  return part;
}

void PromptWriter::open_as_plain(ChatPart from, ChatPart to) {
  using enum ChatPart;
  if (to == Declaration && !tools_.text(ToolText::BeforeTools).empty()) {
    const bool has_default = from == Start && !tools_.rules().replaces_default_system() &&
                             !format_.default_system.empty();
    if (from == Start) write_joint(Start, System);
    if (has_default) add(format_.default_system);
    if (has_default || from != Start) add("\n\n");
    add(ToolText::BeforeTools);
  } else if (to == Calls) {
    from == Assistant ? add(ToolText::BeforeCalls) : write_joint(from, Assistant);
  } else if (to == Tool && !tools_.text(ToolText::BetweenResults).empty()) {
    write_joint(from, User);
    add(ToolText::BeforeResults);
  } else {
    write_joint(from, to);
  }
}

void PromptWriter::write_joint(ChatPart from, ChatPart to) {
  const schema::ToolJoint* of_tools = tool_joint(from, to);
  const schema::ToolJoint* ending = tool_joint(from, ChatPart::End);
  const Source source = of_tools == nullptr ? Source::kChat : Source::kTools;
  const Joint joint = of_tools == nullptr
                          ? format_.joint(from, to, setting_)
                          : cut_joint(view_text(of_tools->text()),
                                      ending == nullptr ? "" : view_text(ending->text()));
  if (!joint.exists()) return fail(refusal(from, to));
  for (const std::string_view piece : joint.closing()) add_marked(piece, source);
  if (closed_at_ != nullptr && ok()) {
    TokenSink counter{{}, sink_.count};
    status_ = passage_.encode(counter);
    *std::exchange(closed_at_, nullptr) = static_cast<uint32_t>(counter.count);
  }
  for (const std::string_view piece : joint.opening()) add_marked(piece, source);
}

void PromptWriter::add(std::string_view text) {
  if (ok()) status_ = passage_.add_input(text);
}

void PromptWriter::add_marked(std::string_view text, Source source) {
  while (ok()) {
    const size_t at = std::min(text.find(kMarkerEscape), text.size());
    const std::string_view plain = slice(text, 0, at);
    status_ = source == Source::kChat ? passage_.add_own(plain) : passage_.add_input(plain);
    if (at == text.size()) return;
    flush();
    const char letter = text[at + 1];
    const Token marker =
        source == Source::kChat ? format_.marker(letter) : tools_.markers()[marker_number(letter)];
    if (marker != kNoToken) sink_.add(marker);
    text.remove_prefix(at + 2);
  }
}

void PromptWriter::flush() {
  if (ok()) status_ = passage_.encode(sink_);
  passage_.clear();
}

Status PromptWriter::finish() {
  flush();
  return status_;
}

}  // namespace thimble::core
