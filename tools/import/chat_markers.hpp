// The control tokens that a chat format writes.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/model/chat_format.hpp"
#include "runtime/model/schema.hpp"
#include "tools/import/chat_runner.hpp"

namespace thimble::tools {

// Numbers the markers of a custom format as they are met.
class MarkerList {
 public:
  explicit MarkerList(const schema::TokenizerT& tokenizer);

  // With each control token written as a joint has it. Throws a Failure if there are too many.
  std::string escaped(std::string_view text);
  // The control tokens in a text that is not escaped.
  std::vector<Token> tokens_in(std::string_view text);
  // In a text that is escaped. kNoToken if it has none.
  [[nodiscard]] Token first_in(std::string_view joint) const;
  [[nodiscard]] const std::vector<Token>& tokens() const { return tokens_; }

 private:
  const schema::TokenizerT& tokenizer_;
  // The tokens that are matched whole. An added one may hide a control token, as </think> does
  // /think.
  std::array<std::vector<Token>, 256> by_first_byte_;
  std::vector<Token> tokens_;
};

// The text before, between and after the markers of a joint.
std::vector<std::string_view> stretches_of(std::string_view joint);

// Some tokenizers have the markers of turns, such as <｜User｜>, as tokens that any text can spell.
// Some GGUF files have them as normal tokens, which no merge makes. This makes control tokens of
// both.
void protect_turn_markers(TemplateRunner& runner, schema::TokenizerT& tokenizer);
// The same for the bracketed tokens in any text, but for those of a thought.
void protect_markers(std::string_view text, core::ThoughtMarkers left_out,
                     schema::TokenizerT& tokenizer);

}  // namespace thimble::tools
