#include "tools/import/chat_checker.hpp"

#include <algorithm>

#include "runtime/chat/chat.hpp"

namespace thimble::tools {
namespace {

constexpr uint32_t kLongestProbe = 1U << 16U;

// A chat of these roles, whose first messages have these texts.
ProbeChat chat_saying(std::string_view roles, const std::vector<std::string>& texts) {
  ProbeChat chat = probe_chat(roles);
  for (size_t i = 0; i < texts.size(); ++i) chat.messages[i].text = texts[i];
  return chat;
}

// They are longer than the chats that a custom format is worked out from, and have more kinds of
// text, so that a template which counts its turns or changes a message is found out.
std::vector<Probe> probes_to_run(core::ThoughtMarkers markers) {
  const std::string prose = "Say \"hi\" & <b>go</b>:\n\n1. It's C:\\x,  {y}\tor 100%\r\n\xC3\xA9?";
  std::string document;
  while (document.size() < 5000) document += "And on. ";
  std::string many_turns = "U";
  while (many_turns.size() < 33) many_turns += "AU";
  if (markers.end.empty()) markers = core::kThinkTags;
  const auto with_thought = [&](std::string_view answer) {
    return join(markers.start, "\nHm.\n", markers.end, "\n\n", answer);
  };
  std::vector<Probe> probes = {
      {Aspect::kTurns, chat_saying("U", {"Hello"})},
      {Aspect::kTurns, chat_saying("SU", {"Be kind.", "Why?"})},
      {Aspect::kTurns, chat_saying("UAU", {"1", "2", "3"})},
      {Aspect::kTurns, chat_saying("SUAUAUAUAU", {prose, prose, prose, "a", "b", prose})},
      {Aspect::kTurns, chat_saying("UAU", {"", "Yes?", ""})},
      {Aspect::kTurns, chat_saying("U", {document + "Well?"})},
      {Aspect::kTurns, probe_chat(many_turns)},
      {Aspect::kOrder, chat_saying("UAU", {"Hello", ""})},
      {Aspect::kOrder, probe_chat("UASU")},
      {Aspect::kTrimming, chat_saying("SU", {"\n Be kind. \n", "\t Why?\n"})},
      {Aspect::kTrimming, chat_saying("UAUAU", {" a ", "\n\n 2 \n\n", "\nb", " c\n", "d\n "})},
      {Aspect::kEmptySystem, chat_saying("SU", {""})},
      {Aspect::kEmptySystem, chat_saying("SU", {" \n"})},
      {Aspect::kPastThoughts,
       chat_saying("UAUAU", {"A", with_thought(" B "), "C", with_thought("D")})},
      {Aspect::kPastThoughts, chat_saying("SUAU", {"A", "B", with_thought("C\n")})}};
  if (markers.start == core::kThinkTags.start) {
    // A reply has no start to its thought if the prompt opened it.
    const std::string bare = "Hm.\n</think>\n\nB";
    const std::string spaced = "<think>\n\n Hm. \n\n</think>\n\n\n C";
    probes.push_back({Aspect::kPastThoughts, chat_saying("UAUAU", {"A", bare, "B", spaced})});
  }
  for (const char* roles : {"UU", "AU", "SAU", "SSU", "UAAU", "USU", "USAU", "US", "UASSU", "UASAU",
                            "SUSAUS", "SUUAAUUAU"})
    probes.push_back({Aspect::kOrder, probe_chat(roles), true});
  return probes;
}

// A template that leaves a message out, or moves it, does not really take such a chat.
bool has_all_in_order(const ProbeChat& chat, std::string_view text) {
  size_t at = 0;
  return std::ranges::all_of(chat.messages, [&](const ProbeMessage& message) {
    if (message.role <= THIMBLE_ROLE_ASSISTANT) at = text.find(message.text, at);
    return at != std::string_view::npos;
  });
}

}  // namespace

std::string shown(std::string_view text) {
  std::string line;
  for (const char c : text.substr(0, 240))
    line += c == '\n' || c == '\r' ? join('\\', c == '\n' ? 'n' : 'r') : std::string(1, c);
  return '"' + line + (text.size() > 240 ? "...\"" : "\"");
}

std::vector<Probe> run_probes(TemplateRunner& runner) {
  return run_each(runner, probes_to_run(runner.thought_markers()));
}

std::vector<Probe> run_each(TemplateRunner& runner, std::vector<Probe> probes) {
  std::vector<Probe> taken;
  for (Probe& probe : probes) {
    for (const thimble_thinking mode : runner.modes()) {
      probe.chat.thinking = mode;
      const std::optional<std::string> text = runner.run(probe.chat);
      if (!text || (probe.aspect == Aspect::kOrder && !has_all_in_order(probe.chat, *text)))
        continue;
      // A template that does not tell the modes apart gives this text in all of them.
      const size_t copies = core::kThinkingModes / runner.modes().size();
      for (size_t copy = 0; copy < copies; ++copy) {
        taken.push_back({probe.aspect, probe.chat, probe.is_rare, *text});
        taken.back().chat.thinking += static_cast<thimble_thinking>(copy);
      }
    }
  }
  return taken;
}

FormatChecker::FormatChecker(const schema::TokenizerT& tables) {
  builder_.Finish(schema::Tokenizer::Pack(builder_, &tables));
  vocabulary_ =
      core::to_vocabulary(*flatbuffers::GetRoot<schema::Tokenizer>(builder_.GetBufferPointer()));
  core::Layout counter;
  tokenizer_ = core::Tokenizer(vocabulary_, kLongestProbe, counter);
  scratch_.resize(static_cast<size_t>(counter.used()));
  core::Layout layout(scratch_.data());
  tokenizer_ = core::Tokenizer(vocabulary_, kLongestProbe, layout);
}

Differences FormatChecker::compare(const schema::ChatT& format,
                                   std::span<const Probe> probes) const {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(schema::Chat::Pack(builder, &format));
  const core::ChatFormat view =
      core::to_chat_format(*flatbuffers::GetRoot<schema::Chat>(builder.GetBufferPointer()));
  Differences differences{};
  for (const Probe& probe : probes) {
    const Probe*& first = differences.at(static_cast<size_t>(probe.aspect));
    if (first != nullptr || agrees(view, probe)) continue;
    first = &probe;
    if (probe.aspect == Aspect::kTurns) break;
  }
  return differences;
}

bool FormatChecker::agrees(const core::ChatFormat& format, const Probe& probe) const {
  std::vector<Message> messages;
  messages.reserve(probe.chat.messages.size());
  for (const ProbeMessage& each : probe.chat.messages)
    messages.push_back(message(each.role, each.text));
  std::vector<thimble_tool> tools;
  tools.reserve(probe.chat.tools.size());
  for (const ProbeTool& tool : probe.chat.tools)
    tools.push_back({tool.name.c_str(), tool.description.c_str(), tool.parameters.c_str()});
  // A tokenizer may put a space before each stretch of text.
  std::vector<Token> theirs(2 * probe.text.size());
  std::vector<Token> ours(theirs.size());
  core::TokenSink their_sink{theirs};
  core::TokenSink our_sink{ours};
  core::ChatOutline outline;
  const core::ChatOptions options{.thinking = probe.chat.thinking, .tools = tools};
  if (!core::render_chat(format, tokenizer_, messages, options, our_sink, outline).ok())
    return probe.aspect == Aspect::kOrder && (format.custom != nullptr || probe.is_rare);
  return tokenizer_.encode(probe.text, true, their_sink).ok() &&
         our_sink.count == their_sink.count && ours == theirs;
}

}  // namespace thimble::tools
