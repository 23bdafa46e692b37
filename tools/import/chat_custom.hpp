// Works out a custom format from what a template prints. Each message of a chat is a word that
// cannot be mistaken, so the text between two of those words is a joint.
#pragma once

#include <functional>
#include <memory>

#include "runtime/model/schema.hpp"
#include "tools/import/chat_runner.hpp"

namespace thimble::tools {

inline constexpr uint8_t kAllModes = (1U << core::kThinkingModes) - 1;  // as Joint.modes

// The result has yet to be checked against the template.
std::unique_ptr<schema::ChatT> work_out_format(TemplateRunner& runner,
                                               const schema::TokenizerT& tokenizer);

// What a template prints for a chat that has this text in some message.
using PrintWith = std::function<std::optional<std::string>(const std::string& text)>;
// The trim that turns `word` with white space around it into what the template prints for it.
schema::Trim trim_of(const std::string& word, const PrintWith& print);

}  // namespace thimble::tools
