#include "runtime/model/named_formats.hpp"

#include "runtime/model/schema.hpp"

namespace thimble::core {
namespace {

using schema::PastThoughts;
using schema::Space;
using schema::SparedThoughts;

// In the order of named_markers.
constexpr std::string_view kTurnStart = "\377A";
constexpr std::string_view kTurnEnd = "\377B";
constexpr std::string_view kHeaderEnd = "\377C";
constexpr std::string_view kBos = "\377D";

constexpr std::string_view kEmptyThought = "<think>\n\n</think>\n\n";

struct NamedFormat {
  const char* name;
  bool trims = false;  // white space around a message
  bool system_only_first = false;
  bool skips_empty_system = false;
  // Past thoughts are dropped if some are spared.
  SparedThoughts spared = SparedThoughts::None;
  // What a reply is opened with after its role, with thinking on and off.
  std::string_view think, answer;
};

// In the order of ChatStyle.
constexpr std::array<NamedFormat, static_cast<size_t>(ChatStyle::Custom)> kNamedFormats = {{
    {.name = "chatml"},
    {.name = "chatml-thinking",
     .spared = SparedThoughts::AfterLastQuestion,
     .answer = kEmptyThought},
    {.name = "qwen3.5",
     .trims = true,
     .system_only_first = true,
     .spared = SparedThoughts::AfterLastQuestion,
     .think = "<think>\n",
     .answer = kEmptyThought},
    {.name = "llama3", .trims = true},
    {.name = "gemma", .trims = true, .system_only_first = true},
    {.name = "lfm2", .skips_empty_system = true},
    {.name = "lfm2.5", .skips_empty_system = true, .spared = SparedThoughts::LastReply},
}};

const NamedFormat& entry_of(const ChatFormat& format) {
  return kNamedFormats[static_cast<size_t>(format.style)];
}

bool thinks_in(const ChatFormat& format, thimble_thinking thinking) {
  if (thinking == THIMBLE_THINKING_DEFAULT) return format.thinks_by_default;
  return thinking == THIMBLE_THINKING_ON;
}

bool is_first_system(ChatPart part) {
  return part == ChatPart::System || part == ChatPart::EmptySystem;
}

class NamedJoint {
 public:
  NamedJoint(const ChatFormat& format, const ChatSetting& setting)
      : format_(format), entry_(entry_of(format)), setting_(setting) {}

  Joint between(ChatPart from, ChatPart to) {
    if (!takes(from) || !takes(to)) return {};
    close(from, to);
    joint_.start_opening();
    if (!is_gemma() || !is_first_system(from)) open(to);
    return joint_;
  }

 private:
  // Gemma has no turn for a system prompt, which starts the first turn instead.
  [[nodiscard]] bool is_gemma() const { return format_.style == ChatStyle::Gemma; }
  [[nodiscard]] bool is_llama() const { return format_.style == ChatStyle::Llama3; }
  [[nodiscard]] bool is_skipped(ChatPart part) const {
    return part == ChatPart::EmptySystem && entry_.skips_empty_system;
  }

  [[nodiscard]] bool takes(ChatPart part) const {
    if (part == ChatPart::Tool || part > ChatPart::End) return false;
    return part != ChatPart::LaterSystem || !entry_.system_only_first;
  }

  void open_turn(std::string_view role) {
    joint_.add(kTurnStart);
    joint_.add(role);
    if (is_llama()) joint_.add(kHeaderEnd);
    joint_.add(is_llama() ? "\n\n" : "\n");
  }

  void open_assistant() { open_turn(is_gemma() ? "model" : "assistant"); }

  void open_first_system() {
    if (is_gemma() && setting_.assistant_speaks_first) {
      open_assistant();
    } else if (format_.system_lead.empty()) {
      open_turn(is_gemma() ? "user" : "system");
    } else {
      for (const std::string_view piece : {kTurnStart, {"system"}, kHeaderEnd, format_.system_lead})
        joint_.add(piece);
    }
  }

  void close_turn() {
    joint_.add(kTurnEnd);
    if (!is_llama()) joint_.add("\n");
  }

  void close(ChatPart from, ChatPart to) {
    if (from == ChatPart::Start) {
      joint_.add(kBos);
      const bool has_own_system = !format_.default_system.empty() || !format_.system_lead.empty();
      if (is_first_system(to) || !has_own_system) return;
      open_first_system();
      joint_.add(format_.default_system);
      close_turn();
    } else if (is_skipped(from)) {
      joint_.add("");
    } else if (is_gemma() && is_first_system(from)) {
      joint_.add("\n\n");
    } else {
      close_turn();
    }
  }

  void open(ChatPart to) {
    if (to == ChatPart::End || is_skipped(to)) return;
    if (is_first_system(to)) {
      open_first_system();
    } else if (to == ChatPart::LaterSystem || to == ChatPart::User) {
      open_turn(to == ChatPart::User ? "user" : "system");
    } else {
      open_assistant();
      const bool thinks = thinks_in(format_, setting_.thinking);
      if (to == ChatPart::Reply) joint_.add(thinks ? entry_.think : entry_.answer);
      if (to == ChatPart::BegunAnswer) joint_.add(entry_.answer);
    }
  }

  const ChatFormat& format_;
  const NamedFormat& entry_;
  const ChatSetting& setting_;
  Joint joint_;
};

}  // namespace

ChatRules named_rules(const ChatFormat& format) {
  const NamedFormat& entry = entry_of(format);
  constexpr Trim kBothEnds{Space::WhiteSpace, Space::WhiteSpace};
  ChatRules rules{.name = entry.name,
                  .spared_thoughts = entry.spared,
                  .needs_question = entry.system_only_first};
  const auto trim_of = [&](schema::TrimmedText text) -> Trim& {
    return rules.trims[static_cast<size_t>(text)];
  };
  if (entry.trims) rules.trims.fill(kBothEnds);
  if (format.style == ChatStyle::Gemma) trim_of(schema::TrimmedText::System) = {};
  if (entry.spared == SparedThoughts::None) return rules;

  rules.thought_markers = kThinkTags;
  rules.past_thoughts = PastThoughts::Dropped;
  rules.thinks = !entry.answer.empty();
  trim_of(schema::TrimmedText::Answer) = rules.thinks ? Trim{Space::LineBreaks} : kBothEnds;
  for (size_t mode = 0; mode < kThinkingModes; ++mode) {
    if (rules.thinks && !thinks_in(format, static_cast<thimble_thinking>(mode))) continue;
    rules.thought_at_start[mode] = entry.think.empty() ? Thought::kPossible : Thought::kOpen;
  }
  return rules;
}

Joint named_joint(const ChatFormat& format, ChatPart from, ChatPart to,
                  const ChatSetting& setting) {
  return NamedJoint(format, setting).between(from, to);
}

std::array<Token, 4> named_markers(const ChatFormat& format) {
  return {format.turn_start, format.turn_end, format.header_end, format.bos};
}

}  // namespace thimble::core
