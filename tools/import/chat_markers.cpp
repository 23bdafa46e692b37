#include "tools/import/chat_markers.hpp"

#include <algorithm>

#include "tools/draft/draft.hpp"
#include "tools/import/tokenizer_builder.hpp"

namespace thimble::tools {

MarkerList::MarkerList(const schema::TokenizerT& tokenizer) : tokenizer_(tokenizer) {
  for (const std::vector<Token>* list : {&tokenizer.control, &tokenizer.added}) {
    for (const Token token : *list)
      by_first_byte_.at(static_cast<uint8_t>(spelling_in(tokenizer, token)[0])).push_back(token);
  }
}

std::string MarkerList::escaped(std::string_view text) {
  std::string joint;
  while (!text.empty()) {
    Token longest = core::kNoToken;
    size_t size = 0;
    for (const Token token : by_first_byte_.at(static_cast<uint8_t>(text[0]))) {
      const std::string_view spelling = spelling_in(tokenizer_, token);
      if (spelling.size() <= size || !text.starts_with(spelling)) continue;
      longest = token;
      size = spelling.size();
    }
    size = std::max<size_t>(size, 1);
    if (!std::ranges::binary_search(tokenizer_.control, longest)) {
      joint += text.substr(0, size);
    } else {
      const auto number = std::ranges::find(tokens_, longest) - tokens_.begin();
      if (number == std::ssize(tokens_)) tokens_.push_back(longest);
      if (tokens_.size() > core::kMaxMarkers) fail("it writes too many special tokens");
      joint += {core::kMarkerEscape, static_cast<char>(core::kFirstMarker + number)};
    }
    text.remove_prefix(size);
  }
  return joint;
}

std::vector<Token> MarkerList::tokens_in(std::string_view text) {
  const std::string joint = escaped(text);
  std::vector<Token> found;
  for (size_t at = 0; at < joint.size(); ++at) {
    if (joint[at] == core::kMarkerEscape) found.push_back(first_in(joint.substr(at, 2)));
  }
  return found;
}

Token MarkerList::first_in(std::string_view joint) const {
  const size_t at = joint.find(core::kMarkerEscape);
  if (at == std::string_view::npos) return core::kNoToken;
  return tokens_.at(static_cast<size_t>(joint[at + 1] - core::kFirstMarker));
}

std::vector<std::string_view> stretches_of(std::string_view joint) {
  std::vector<std::string_view> stretches;
  for (size_t at = 0; (at = joint.find(core::kMarkerEscape)) != std::string_view::npos;) {
    stretches.push_back(joint.substr(0, at));
    joint.remove_prefix(at + 2);
  }
  stretches.push_back(joint);
  return stretches;
}

void protect_turn_markers(TemplateRunner& runner, schema::TokenizerT& tokenizer) {
  // From the first question to the last, which leaves out whatever a system prompt mentions.
  const std::string whole = runner.run(probe_chat("UAU")).value_or("");
  const size_t begin = std::min(whole.find(probe_word(0)), whole.size());
  const std::string turns = whole.substr(begin, whole.find(probe_word(2), begin) - begin);
  protect_markers(turns, runner.thought_markers(), tokenizer);
}

void protect_markers(std::string_view text, core::ThoughtMarkers left_out,
                     schema::TokenizerT& tokenizer) {
  const std::string thought = join(left_out.start, left_out.end);
  const auto is_marker = [&](Token token) {
    const std::string_view spelling = spelling_in(tokenizer, token);
    const bool is_bracketed = (spelling.starts_with('<') && spelling.ends_with('>')) ||
                              (spelling.starts_with('[') && spelling.ends_with(']'));
    return is_bracketed && text.find(spelling) != std::string::npos &&
           thought.find(spelling) == std::string::npos &&
           std::ranges::count(tokenizer.merge_results, token) == 0;
  };
  for (Token token = 0; token + 1 < tokenizer.starts.size(); ++token) {
    const bool is_new = is_marker(token) &&
                        control_token(tokenizer, spelling_in(tokenizer, token)) == core::kNoToken;
    if (is_new) tokenizer.control.push_back(token);
  }
  std::ranges::sort(tokenizer.control);
  const auto is_control = [&](Token token) {
    return std::ranges::binary_search(tokenizer.control, token);
  };
  std::erase_if(tokenizer.added, is_control);
  std::erase_if(tokenizer.atoms, is_control);
}

}  // namespace thimble::tools
