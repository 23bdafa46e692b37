// A reply's calls are not stored anywhere. One is had whole by reading the reply's tokens again.
#pragma once

#include <span>
#include <string_view>

#include "runtime/reply/reply_reader.hpp"

namespace thimble::core {

// As thimble_session_call and thimble_call_argument.
Status read_whole_call(const Vocabulary& vocabulary, const ReplyRules& rules,
                       std::span<const Token> reply, uint32_t number, std::span<char> buffer,
                       thimble_call& call);
Status write_argument_text(std::string_view arguments, std::string_view name, std::span<char> text);

}  // namespace thimble::core
