// Seeded models with each tool format, and replies that are put into their mouths.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "tests/support/runs.hpp"

namespace thimble::testing {

// The names of tests/fixtures/tool_templates, and a template that is taken for SmolLM2's.
inline constexpr std::array kToolFormats = {
    "json",   "json_unprinted",   "xml",   "cdata",  "llama",
    "python", "python_unprinted", "gemma", "smollm2"};

// Its vocabulary is the bytes, the format's markers, and pieces that reach across a call's parts.
const HostedModel& tool_model(const std::string& format);

struct MadeCall {
  std::string name, arguments;

  bool operator==(const MadeCall&) const = default;
};

// What the steps of a reply gave.
struct Said {
  std::string text, thought, answer;
  std::vector<MadeCall> calls;
  std::vector<Token> tokens;
  thimble_stop stop = THIMBLE_STOP_NONE;
  bool was_refused = false;  // a token of the script was not drawn

  void add(const Step& step, const Request& request);
};

Request with_tools(const std::vector<thimble_tool>& tools);

// Has the model say `script`, with its markers spelt out, and then end, as far as it is allowed to.
Said say(const HostedModel& model, const Session& session, std::span<const Message> chat,
         Request request, std::string_view script);

// By thimble_session_call, up to the first that it refuses.
std::vector<MadeCall> whole_calls(const Session& session);

}  // namespace thimble::testing
