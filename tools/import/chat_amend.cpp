#include "tools/import/chat_amend.hpp"

#include <algorithm>

namespace thimble::tools {
namespace {

using core::ChatPart;

bool is_usual(const schema::JointT& joint) {
  using enum ChatPart;
  if (joint.from == LaterSystem || joint.to == LaterSystem) return false;
  if (joint.to == End || joint.from == Thought) return true;
  const bool leads_to_reply = joint.to > User;
  return (joint.from == User) == leads_to_reply;
}

}  // namespace

bool refuse_order_of(const ProbeChat& chat, schema::CustomChatT& format) {
  // What a part is like, for this purpose. A joint to or from any such part goes.
  const auto kind_of = [](ChatPart part) {
    if (part == ChatPart::EmptySystem) return ChatPart::System;
    return part == ChatPart::Thought ? ChatPart::Assistant : part;
  };
  std::vector<ChatPart> parts = {ChatPart::Start};
  for (const ProbeMessage& message : chat.messages) {
    const ChatPart system = parts.size() == 1 ? ChatPart::System : ChatPart::LaterSystem;
    const ChatPart turn = message.role == THIMBLE_ROLE_USER ? ChatPart::User : ChatPart::Assistant;
    parts.push_back(message.role == THIMBLE_ROLE_SYSTEM ? system : turn);
  }
  parts.push_back(ChatPart::Reply);
  return std::erase_if(format.joints, [&](const auto& joint) {
           const std::array pair = {kind_of(joint->from), kind_of(joint->to)};
           return !is_usual(*joint) &&
                  std::search(parts.begin(), parts.end(), pair.begin(), pair.end()) != parts.end();
         }) > 0;
}

}  // namespace thimble::tools
