#include "tools/import/chat_template.hpp"

#include <algorithm>

#include "runtime/text/chat.hpp"
#include "tools/import/tokenizer_builder.hpp"
#include "tools/jinja/render.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

using core::ChatStyle;
using jinja::Value;

constexpr size_t kLongestTemplate = size_t{1} << 18U;
constexpr uint32_t kLongestText = 1U << 16U;

struct Format {
  ChatStyle style;
  std::string_view turn_start, turn_end, header_end;
  bool has_bos;  // when it is chosen by name; otherwise the template says
};

constexpr std::string_view kImStart = "<|im_start|>";
constexpr std::string_view kImEnd = "<|im_end|>";
constexpr Format kFormats[] = {
    {ChatStyle::kChatMl, kImStart, kImEnd, {}, false},
    {ChatStyle::kChatMlThinking, kImStart, kImEnd, {}, false},
    {ChatStyle::kQwen35, kImStart, kImEnd, {}, false},
    {ChatStyle::kLlama3, "<|start_header_id|>", "<|eot_id|>", "<|end_header_id|>", true},
    {ChatStyle::kGemma, "<start_of_turn>", "<end_of_turn>", {}, true},
    {ChatStyle::kLfm2, kImStart, kImEnd, {}, true},
    {ChatStyle::kLfm25, kImStart, kImEnd, {}, true},
};

std::string name_of(const Format& format) { return core::name_of({true, format.style}); }

struct Probe {
  std::vector<Message> messages;
  thimble_thinking thinking;
  std::string text;  // as the template renders it
};

std::string run_template(const jinja::Node& tree, const ChatTemplate& given, const Probe& probe) {
  constexpr std::array kRoles = {"system", "user", "assistant"};
  std::vector<Value> messages;
  messages.reserve(probe.messages.size());
  for (const Message& each : probe.messages) {
    messages.push_back(Value::of_dict(
        {Value::of_text("role"), Value::of_text(kRoles.at(static_cast<size_t>(each.role))),
         Value::of_text("content"), Value::of_text({each.text, each.size})}));
  }
  // With no strftime_now, a template that wants the date falls back on a fixed one.
  jinja::Variables variables = {{"messages", Value::of_list(std::move(messages))},
                                {"add_generation_prompt", Value::of_bool(true)},
                                {"tools", Value::none()},
                                {"documents", Value::none()},
                                {"bos_token", Value::of_text(given.bos)},
                                {"eos_token", Value::of_text(given.eos)}};
  if (probe.thinking != THIMBLE_THINKING_DEFAULT)
    variables["enable_thinking"] = Value::of_bool(probe.thinking == THIMBLE_THINKING_ON);
  return jinja::render(tree, std::move(variables));
}

// Where some of the probes are. The first three are a lone question.
constexpr size_t kPlainProbe = 0;
constexpr size_t kThinkingProbe = 1;
constexpr size_t kSystemProbe = 3;

std::vector<Probe> run_probes(const ChatTemplate& given, const std::string& source,
                              size_t most = SIZE_MAX) {
  if (source.size() > kLongestTemplate) fail("it is too long");
  const jinja::Node tree = jinja::parse(source);
  const auto system = [](std::string_view text) { return message(THIMBLE_ROLE_SYSTEM, text); };
  const auto user = [](std::string_view text) { return message(THIMBLE_ROLE_USER, text); };
  const auto reply = [](std::string_view text) { return message(THIMBLE_ROLE_ASSISTANT, text); };
  std::vector<Probe> probes;
  for (const std::vector<Message>& chat : std::initializer_list<std::vector<Message>>{
           {user("Hello")},
           {system("\n Be kind. \n"), user(" Why?\n")},
           {system(""), user("")},
           {system("Count."), user("1"), reply(" 2\n"), user("3")},
           {user("A"), reply("<think>\nb\n</think>\n\n B "), user("C"),
            reply("<think>\nd\n</think>\n\nD"), user("E")}}) {
    for (const thimble_thinking thinking :
         {THIMBLE_THINKING_DEFAULT, THIMBLE_THINKING_ON, THIMBLE_THINKING_OFF}) {
      if (probes.size() == most) return probes;
      probes.push_back({chat, thinking, ""});
      probes.back().text = run_template(tree, given, probes.back());
    }
  }
  return probes;
}

// The runtime's tokenizer, on tables that are not in a model yet.
class Recogniser {
 public:
  explicit Recogniser(const schema::TokenizerT& tables) : tables_(tables) {
    builder_.Finish(schema::Tokenizer::Pack(builder_, &tables));
    vocabulary_ =
        core::to_vocabulary(*flatbuffers::GetRoot<schema::Tokenizer>(builder_.GetBufferPointer()));
    core::Layout counter;
    tokenizer_ = core::Tokenizer(vocabulary_, kLongestText, counter);
    scratch_.resize(static_cast<size_t>(counter.used()));
    core::Layout layout(scratch_.data());
    tokenizer_ = core::Tokenizer(vocabulary_, kLongestText, layout);
  }
  Recogniser(const Recogniser&) = delete;
  Recogniser& operator=(const Recogniser&) = delete;

  // The result is not `present` if the tokenizer lacks one of the markers.
  [[nodiscard]] core::ChatFormat plain(const Format& format) const {
    core::ChatFormat chat{true, format.style, control_token(tables_, format.turn_start),
                          control_token(tables_, format.turn_end)};
    if (!format.header_end.empty()) chat.header_end = control_token(tables_, format.header_end);
    chat.present = std::max({chat.turn_start, chat.turn_end, chat.header_end}) != core::kNoToken;
    return chat;
  }

  // With what the template says of its own, as views into the probes.
  [[nodiscard]] core::ChatFormat fitted(const Format& format, const std::vector<Probe>& probes,
                                        const std::string& bos) const {
    core::ChatFormat chat = plain(format);
    chat.thinks_by_default = probes[kPlainProbe].text == probes[kThinkingProbe].text;
    std::string_view text = probes[kPlainProbe].text;
    if (!bos.empty() && bos != format.turn_start && text.starts_with(bos)) {
      chat.bos = control_token(tables_, bos);
      text.remove_prefix(bos.size());
    }
    const bool has_header = !format.header_end.empty();
    const std::string opening =
        join(format.turn_start, "system", has_header ? format.header_end : "\n");
    if (text.starts_with(opening)) {
      text.remove_prefix(opening.size());
      text = text.substr(0, text.find(format.turn_end));
      // A lead stays when the chat has a system prompt of its own, and a default one goes.
      const bool stays = has_header && probes.size() > kSystemProbe &&
                         probes[kSystemProbe].text.find(text) != std::string::npos;
      if (has_header && !stays && text.starts_with("\n\n")) text.remove_prefix(2);
      (stays ? chat.system_lead : chat.default_system) = text;
    }
    chat.present &= chat.system_lead.size() <= core::kMaxLeadBytes;
    return chat;
  }

  [[nodiscard]] bool agrees(const core::ChatFormat& chat, const Probe& probe) const {
    std::vector<Token> theirs(probe.text.size());
    std::vector<Token> ours(probe.text.size());
    core::TokenSink their_sink{theirs};
    core::TokenSink our_sink{ours};
    core::ChatOutline outline;
    return tokenizer_.encode({.text = probe.text}, true, their_sink).ok() &&
           core::render_chat(chat, tokenizer_, probe.messages, {.thinking = probe.thinking},
                             our_sink, outline)
               .ok() &&
           our_sink.count == their_sink.count && ours == theirs;
  }

 private:
  const schema::TokenizerT& tables_;
  flatbuffers::FlatBufferBuilder builder_;
  core::Vocabulary vocabulary_;
  std::vector<std::byte> scratch_;
  core::Tokenizer tokenizer_;
};

std::unique_ptr<schema::ChatT> to_stored(const core::ChatFormat& chat) {
  auto stored = std::make_unique<schema::ChatT>();
  stored->style = static_cast<schema::ChatStyle>(chat.style);
  stored->turn_start = chat.turn_start;
  stored->turn_end = chat.turn_end;
  stored->default_system = chat.default_system;
  stored->header_end = chat.header_end;
  stored->system_lead = chat.system_lead;
  stored->bos = chat.bos;
  stored->thinks_by_default = chat.thinks_by_default;
  return stored;
}

std::string shown(std::string_view text) {
  std::string line;
  for (const char c : text.substr(0, 240))
    line += c == '\n' ? std::string("\\n") : std::string(1, c);
  return '"' + line + (text.size() > 240 ? "...\"" : "\"");
}

std::unique_ptr<schema::ChatT> recognise(const Recogniser& recogniser, const ChatTemplate& given,
                                         const std::string& source) {
  const std::vector<Probe> probes = run_probes(given, source);
  auto furthest = probes.begin();
  std::string nearest;
  for (const Format& format : kFormats) {
    const core::ChatFormat chat = recogniser.fitted(format, probes, given.bos);
    const auto differs = std::ranges::find_if_not(
        probes, [&](const Probe& probe) { return recogniser.agrees(chat, probe); });
    if (differs == probes.end()) return to_stored(chat);
    if (differs > furthest) nearest = join("it is nearest to ", name_of(format), ", but ");
    furthest = std::max(furthest, differs);
  }
  fail(nearest, "it renders a chat as ", shown(furthest->text));
}

// A format that is named still takes its settings from the model's template, if that is written
// with the format's markers.
std::unique_ptr<schema::ChatT> named_format(const Recogniser& recogniser, const Format& format,
                                            const ChatTemplate& given, Token tokenizer_bos) {
  core::ChatFormat chat = recogniser.plain(format);
  if (!chat.present) {
    fail("the format ", name_of(format), " needs special tokens such as ", format.turn_start,
         " and ", format.turn_end, ", which the tokenizer lacks. Pack with --chat-format none");
  }
  if (format.has_bos) chat.bos = tokenizer_bos;
  if (!given.source) return to_stored(chat);
  std::string problem;
  // A template may refuse a system prompt.
  for (const size_t count : {kSystemProbe + 1, kSystemProbe}) {
    try {
      const std::vector<Probe> probes = run_probes(given, *given.source, count);
      if (probes[kPlainProbe].text.find(format.turn_start) == std::string::npos) {
        return to_stored(chat);
      }
      const core::ChatFormat fitted = recogniser.fitted(format, probes, given.bos);
      if (!fitted.present) fail("what it puts before a system prompt is too long");
      return to_stored(fitted);
    } catch (const Failure& failure) {
      problem = failure.what();
    }
  }
  warn(join("the chat template's own settings, such as a default system prompt, are left out: ",
            problem));
  return to_stored(chat);
}

}  // namespace

std::vector<std::string> chat_choices() {
  std::vector<std::string> names = {"auto", "none"};
  for (const Format& format : kFormats) names.push_back(name_of(format));
  return names;
}

std::unique_ptr<schema::ChatT> import_chat_format(const ChatTemplate& given,
                                                  const schema::TokenizerT& tokenizer,
                                                  const std::string& choice) {
  if (choice == "none" || (choice == "auto" && !given.source)) return nullptr;
  const Recogniser recogniser(tokenizer);
  std::string names;
  for (const Format& format : kFormats) {
    names += join(names.empty() ? "" : ", ", name_of(format));
    if (name_of(format) == choice) return named_format(recogniser, format, given, tokenizer.bos);
  }
  try {
    return recognise(recogniser, given, given.source.value_or(""));
  } catch (const Failure& failure) {
    fail("the chat template is not recognised: ", failure.what(),
         ". Pack with --chat-format none to use raw prompts, or name the format if you know it: ",
         names);
  }
}

}  // namespace thimble::tools
