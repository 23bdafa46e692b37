#include "runtime/model/chat_format.hpp"

#include <algorithm>

#include "runtime/base/utf8.hpp"
#include "runtime/model/named_formats.hpp"
#include "runtime/model/schema.hpp"
#include "runtime/model/tool_format.hpp"

namespace thimble::core {
namespace {

static_assert(kTrimmedTexts == static_cast<size_t>(schema::TrimmedText::MAX) + 1);

bool is_text(std::string_view text) { return valid_utf8_size(text) == text.size(); }

bool is_known(const schema::CustomChat& custom) {
  const auto is_known_trim = [](const schema::Trim* trim) {
    return std::max(trim->start(), trim->end()) <= schema::Space::MAX;
  };
  return custom.past_thoughts() <= schema::PastThoughts::MAX &&
         custom.spared_thoughts() <= schema::SparedThoughts::MAX &&
         std::all_of(custom.trims()->begin(), custom.trims()->end(), is_known_trim);
}

bool is_sound(const schema::CustomChat& custom, uint32_t tokens) {
  const std::span<const Token> markers = view(custom.markers());
  for (const schema::Joint* joint : *custom.joints()) {
    if (!is_joint_text(view_text(joint->text()), markers.size())) return false;
  }
  const std::string_view start = view_text(custom.thought_start());
  const std::string_view end = view_text(custom.thought_end());
  for (const std::string_view word :
       {start, end, view_text(custom.think_word()), view_text(custom.no_think_word())}) {
    if (word.size() > kMaxThoughtMarkerBytes || !is_text(word)) return false;
  }
  return std::ranges::all_of(markers,
                             [&](Token token) { return token < tokens || token == kNoToken; }) &&
         markers.size() <= kMaxMarkers && start.empty() == end.empty() &&
         custom.own_bytes() <= kMostOwnBytes && custom.trims()->size() >= kTrimmedTexts;
}

bool is_sound(const ChatFormat& format, uint32_t tokens) {
  const auto is_token_or_none = [&](Token token) { return token < tokens || token == kNoToken; };
  if (!is_token_or_none(format.bos)) return false;
  if (format.style == ChatStyle::Custom) {
    return format.custom != nullptr && is_sound(*format.custom, tokens) &&
           is_token_or_none(format.turn_start) && is_token_or_none(format.turn_end);
  }
  return std::max({format.turn_start, format.turn_end, format.header_end}) < tokens &&
         format.system_lead.size() <= kLeastOwnBytes && is_text(format.system_lead) &&
         is_text(format.default_system);
}

const schema::Joint* find_joint(const schema::CustomChat& custom, ChatPart from, ChatPart to,
                                thimble_thinking thinking) {
  for (const schema::Joint* joint : *custom.joints()) {
    if (joint->from() == from && joint->to() == to &&
        has_mode(joint->modes(), static_cast<size_t>(thinking))) {
      return joint;
    }
  }
  return nullptr;
}

}  // namespace

bool is_joint_text(std::string_view text, size_t markers) {
  while (true) {
    text.remove_prefix(valid_utf8_size(text));
    if (text.empty()) return true;
    if (text.size() < 2 || text[0] != kMarkerEscape) return false;
    if (text[1] < kFirstMarker || marker_number(text[1]) >= markers) return false;
    text.remove_prefix(2);
  }
}

Joint cut_joint(std::string_view text, std::string_view closing) {
  const size_t cut = has_prefix(text, closing) ? closing.size() : 0;
  Joint joint;
  joint.add(slice(text, 0, cut));
  joint.start_opening();
  joint.add(slice(text, cut));
  return joint;
}

ChatRules ChatFormat::rules() const {
  if (!present) return {};
  if (custom == nullptr) return named_rules(*this);
  ChatRules rules{
      .name = "custom",
      .thought_markers = {view_text(custom->thought_start()), view_text(custom->thought_end())},
      .past_thoughts = custom->past_thoughts(),
      .spared_thoughts = custom->spared_thoughts(),
      .drops_unfinished_thoughts = custom->drops_unfinished_thoughts(),
      .refuses_empty_replies = custom->refuses_empty_replies(),
      .thinks = custom->thinks(),
      .think_word = view_text(custom->think_word()),
      .no_think_word = view_text(custom->no_think_word())};
  for (uint32_t text = 0; text < kTrimmedTexts; ++text) {
    const schema::Trim& stored = *custom->trims()->Get(text);
    rules.trims[text] = {stored.start(), stored.end()};
  }
  for (size_t mode = 0; mode < kThinkingModes && !rules.thought_markers.end.empty(); ++mode) {
    if (has_mode(custom->may_think_modes(), mode))
      rules.thought_at_start[mode] = Thought::kPossible;
    if (has_mode(custom->open_thought_modes(), mode)) rules.thought_at_start[mode] = Thought::kOpen;
  }
  return rules;
}

Joint ChatFormat::joint(ChatPart from, ChatPart to, const ChatSetting& setting) const {
  if (custom == nullptr) return named_joint(*this, from, to, setting);
  const schema::Joint* whole = find_joint(*custom, from, to, setting.thinking);
  if (whole == nullptr) return {};
  const schema::Joint* ending = find_joint(*custom, from, ChatPart::End, setting.thinking);
  return cut_joint(view_text(whole->text()), ending == nullptr ? "" : view_text(ending->text()));
}

Token ChatFormat::marker(char letter) const {
  const size_t number = marker_number(letter);
  return custom == nullptr ? named_markers(*this)[number] : view(custom->markers())[number];
}

uint32_t ChatFormat::own_bytes() const {
  if (custom != nullptr) return std::max(kLeastOwnBytes, custom->own_bytes());
  // A named format adds less than 32 bytes to these two.
  const size_t system = std::min<size_t>(system_lead.size() + default_system.size(), kMostOwnBytes);
  return std::max(kLeastOwnBytes, static_cast<uint32_t>(system) + 32);
}

std::span<const Token> ChatFormat::shown_tokens() const {
  return custom == nullptr ? std::span<const Token>() : view(custom->shown_tokens());
}

ChatFormat to_chat_format(const schema::Chat& stored) {
  return {.present = true,
          .style = stored.style(),
          .thinks_by_default = stored.thinks_by_default(),
          .turn_start = stored.turn_start(),
          .turn_end = stored.turn_end(),
          .header_end = stored.header_end(),
          .bos = stored.bos(),
          .default_system = view_text(stored.default_system()),
          .system_lead = view_text(stored.system_lead()),
          .custom = stored.style() == ChatStyle::Custom ? stored.custom() : nullptr,
          .tools = stored.tools()};
}

Status read_chat_format(const schema::Model& model, ChatFormat& format) {
  format = {};
  if (model.tokenizer() == nullptr || model.chat() == nullptr) return {};
  format = to_chat_format(*model.chat());
  if (format.style > ChatStyle::MAX || (format.custom != nullptr && !is_known(*format.custom))) {
    return {THIMBLE_UNSUPPORTED, "the model's chat format needs a newer version of Thimble"};
  }
  if (!is_sound(format, model.vocabulary())) {
    return damaged("the model's chat format contradicts itself or the tokenizer");
  }
  return format.tools == nullptr ? Status{} : ToolFormat::check(*format.tools, model.vocabulary());
}

}  // namespace thimble::core
