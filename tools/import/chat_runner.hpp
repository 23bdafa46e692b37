// Runs a model's chat template on probe chats, as transformers would.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/model/chat_format.hpp"
#include "tools/import/chat_template.hpp"
#include "tools/jinja/render.hpp"

namespace thimble::tools {

struct ProbeMessage {
  thimble_role role;
  std::string text;
  std::string thought;  // of a reply; the template is given it apart, as `reasoning_content`
};

struct ProbeTool {
  std::string name, description, parameters;
};

struct ProbeChat {
  std::vector<ProbeMessage> messages;
  thimble_thinking thinking = THIMBLE_THINKING_DEFAULT;
  bool gets_reply = true;
  std::vector<ProbeTool> tools;
};

// A message for each letter of `roles`, which are S, U and A. Their texts are probe_word(0) and on.
ProbeChat probe_chat(std::string_view roles, thimble_thinking thinking = THIMBLE_THINKING_DEFAULT);
// `arguments` is JSON.
ProbeMessage probe_call(std::string_view name, std::string_view arguments);
// As OpenAI's API has it, and so as a template is given it.
jinja::Value tool_value(const ProbeTool& tool);
// A word that no template has of its own.
std::string probe_word(size_t number);

class TemplateRunner {
 public:
  // Throws a Failure if the template cannot be read, or cannot render a lone question.
  TemplateRunner(const ChatTemplate& given, const std::string& source);

  // Nothing if the template refuses the chat. Throws a Failure if it cannot be run.
  std::optional<std::string> run(const ProbeChat& chat);
  // A refusal is a Failure too.
  std::string run_or_fail(const ProbeChat& chat);

  // Those that the template tells apart.
  [[nodiscard]] std::span<const thimble_thinking> modes() const;
  // As Joint.modes, for one of those.
  [[nodiscard]] uint8_t bits_of(thimble_thinking mode) const;
  // What it puts around a thought, or looks for there. Empty if it knows of no thoughts.
  [[nodiscard]] core::ThoughtMarkers thought_markers() const;
  [[nodiscard]] bool mentions(std::string_view text) const;
  [[nodiscard]] const jinja::SharedState& shared() const { return shared_; }

 private:
  std::string source_;
  jinja::Node tree_;
  jinja::Variables variables_;
  jinja::SharedState shared_;
};

}  // namespace thimble::tools
