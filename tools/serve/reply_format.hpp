// What a chat format puts into a reply besides the answer: thoughts and tool calls.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/reply_stream.hpp"
#include "tools/schema/automaton.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

using core::kThoughtEnd;
using core::kThoughtStart;

// A call is: marker, before_name, the name, before_arguments, a JSON object, end.
struct ToolFormat {
  std::string_view before_tools, after_tools;  // around their descriptions, in the system prompt
  std::string_view marker;                     // its first letter is in it only once
  std::string_view before_name, before_arguments;
  std::string_view end;  // starts with a closing brace
  std::string_view between_calls;

  [[nodiscard]] std::string describe(const std::vector<JsonView>& tools) const;
  void append_call(std::string_view name, std::string_view arguments, std::string& message) const;
};

struct ReplyFormat {
  std::string_view chat_format;
  bool thinks = false;
  const ToolFormat* tools = nullptr;
};

// Looks up the name in thimble_model_info. A format that is not known has neither thoughts nor
// tools.
ReplyFormat reply_format(std::string_view chat_format);

struct Function {
  std::string_view name;
  JsonView parameters;
};

// All that a request says about the form of its reply.
struct ReplyRules {
  std::optional<JsonView> schema;
  std::vector<std::string_view> choices;
  std::vector<Function> functions;  // those that may be called
  bool must_call = false;
  bool many_calls = true;
  bool think_first = false;

  [[nodiscard]] bool is_answer_free() const { return !schema && choices.empty(); }
};

// Empty if any reply will do.
GrammarWords compile_reply(const ReplyFormat& format, const ReplyRules& rules);

}  // namespace thimble::tools
