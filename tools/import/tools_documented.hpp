// Tool formats, or parts of them, that a template does not show and its publisher documents.
#pragma once

#include <array>
#include <string>

#include "runtime/model/schema.hpp"
#include "runtime/model/tool_format.hpp"

namespace thimble::tools {

// A tool format while it is being put together. Its texts spell their markers out.
struct ToolDraft {
  std::array<std::string, static_cast<size_t>(core::ToolText::MAX) + 1> texts;
  std::vector<schema::ToolJointT> joints;

  bool is_calls_text = false;  // the template prints no calls, and takes them as a reply's text

  // As schema::ToolRules.
  schema::DeclarationStyle declaration{};
  uint8_t indent = 0;
  bool declares_in_ascii = false;
  bool describes_every_property = false;
  bool declares_first = false;
  bool replaces_default_system = false;
  schema::Notation lists{}, objects{};
  bool raw_strings = false;
  bool has_cdata = false;
  bool has_only_calls = false;
  schema::Trim text_before_calls;
  bool escapes_results = false;
  schema::Trim results;
  bool answers_results = false;
  bool is_loose_list = false;

  std::string& operator[](core::ToolText which) { return texts.at(static_cast<size_t>(which)); }
  const std::string& operator[](core::ToolText which) const {
    return texts.at(static_cast<size_t>(which));
  }
};

ToolDraft qwen_tools();
ToolDraft smollm2_tools();
bool is_smollm2(const schema::ChatT& chat);

// These two have only the texts and rules of calls. SmolLM3's template describes Qwen's calls, and
// LFM2's leaves its own to the model's card. Both take a past call as a reply's text.
ToolDraft qwen_calls();
ToolDraft lfm2_calls();

}  // namespace thimble::tools
