// The chat formats that have names. A model file holds only their markers and system prompts.
#pragma once

#include <array>

#include "runtime/model/chat_format.hpp"

namespace thimble::core {

// Each is what ChatFormat's function of that name gives, for a format that is not custom.
ChatRules named_rules(const ChatFormat& format);
Joint named_joint(const ChatFormat& format, ChatPart from, ChatPart to, const ChatSetting& setting);
std::array<Token, 4> named_markers(const ChatFormat& format);

}  // namespace thimble::core
