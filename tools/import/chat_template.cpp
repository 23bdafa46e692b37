#include "tools/import/chat_template.hpp"

#include <algorithm>
#include <iomanip>

#include "tools/import/chat_amend.hpp"
#include "tools/import/chat_checker.hpp"
#include "tools/import/chat_custom.hpp"
#include "tools/import/chat_markers.hpp"
#include "tools/import/chat_named.hpp"
#include "tools/import/tools_import.hpp"

namespace thimble::tools {
namespace {

constexpr std::array<std::pair<Aspect, const char*>, 3> kTolerated = {
    {{Aspect::kTrimming, "white space around a message"},
     {Aspect::kEmptySystem, "an empty system message"},
     {Aspect::kPastThoughts, "the thoughts in past replies"}}};

struct CheckedFormat {
  std::unique_ptr<schema::ChatT> format;
  Differences differences{};

  [[nodiscard]] const Probe* differs_in(Aspect aspect) const {
    return differences.at(static_cast<size_t>(aspect));
  }
  [[nodiscard]] bool is_usable() const {
    return format && differs_in(Aspect::kTurns) == nullptr && differs_in(Aspect::kOrder) == nullptr;
  }
  // In how many aspects it is like the template, or 0 if it cannot be used.
  [[nodiscard]] size_t likeness() const {
    return is_usable() ? static_cast<size_t>(std::ranges::count(differences, nullptr)) : 0;
  }
};

void tell_of_differences(const CheckedFormat& taken, const jinja::SharedState& shared) {
  for (const auto& [aspect, subject] : kTolerated) {
    if (taken.differs_in(aspect) != nullptr)
      warn(join("chats differ from the model's template in how they treat ", subject));
  }
  if (shared.was_date_read) {
    note(join("the chat template asks for today's date, which will stay ",
              std::put_time(&shared.now, "%F"), " in this packed model"));
  }
}

bool has_chatml_turns(const schema::ChatT& format) {
  return format.style <= core::ChatStyle::ChatMlThinking;
}

// Whether the template is ChatML but for chats in an unusual order, or has ChatML's turns and the
// tags of its tools.
bool has_tools_of_chatml(const CheckedFormat& named, const TemplateRunner& runner) {
  if (!named.format || !has_chatml_turns(*named.format)) return false;
  if (named.differs_in(Aspect::kTurns) != nullptr) return false;
  const auto is_alike = [&](const auto& tolerated) { return !named.differs_in(tolerated.first); };
  return std::ranges::all_of(kTolerated, is_alike) ||
         (runner.mentions("<tool_call>") && runner.mentions("<tool_response>"));
}

// A named format goes before a custom one that is no more like the template.
std::unique_ptr<schema::ChatT> format_of_template(const ChatTemplate& given,
                                                  schema::TokenizerT& tokenizer) {
  TemplateRunner runner(given, given.source.value_or(""));
  protect_turn_markers(runner, tokenizer);
  const std::vector<Probe> probes = run_probes(runner);
  const FormatChecker checker(tokenizer);
  CheckedFormat best;
  std::optional<std::string> chatml_system;  // the default one, if it has ChatML's tools
  // Every named format takes a system prompt.
  const bool takes_system = runner.run(probe_chat("SU")).has_value();
  for (const core::ChatStyle style : named_styles()) {
    if (!takes_system || best.likeness() == kAspects) break;
    CheckedFormat named{fit_named_format(style, tokenizer, runner, given.bos)};
    if (named.format) named.differences = checker.compare(*named.format, probes);
    if (has_tools_of_chatml(named, runner)) chatml_system = named.format->default_system;
    if (named.likeness() > best.likeness()) best = std::move(named);
  }
  if (best.likeness() < kAspects) {
    CheckedFormat custom{work_out_format(runner, tokenizer)};
    custom.differences = checker.compare(*custom.format, probes);
    while (custom.differs_in(Aspect::kOrder) != nullptr &&
           refuse_order_of(custom.differs_in(Aspect::kOrder)->chat, *custom.format->custom)) {
      custom.differences = checker.compare(*custom.format, probes);
    }
    if (!custom.is_usable() && !best.is_usable()) {
      const Probe* turns = custom.differs_in(Aspect::kTurns);
      fail("it does more than put fixed text between the messages, as in ",
           shown((turns != nullptr ? turns : custom.differs_in(Aspect::kOrder))->text));
    }
    if (chatml_system) custom.format->default_system = *chatml_system;
    if (custom.likeness() > best.likeness()) best = std::move(custom);
  }
  tell_of_differences(best, runner.shared());
  const bool is_chatml =
      best.format->custom ? chatml_system.has_value() : has_chatml_turns(*best.format);
  // Its own runner, so that the chat's probes have not used up the work that a template may take.
  TemplateRunner for_tools(given, given.source.value_or(""));
  import_tools(for_tools, is_chatml, tokenizer, *best.format);
  return std::move(best.format);
}

// A format that is chosen by name has the template's tools if they fit its turns.
std::unique_ptr<schema::ChatT> named_format(core::ChatStyle style, const ChatTemplate& given,
                                            schema::TokenizerT& tokenizer) {
  std::unique_ptr<schema::ChatT> chat = take_named_format(style, tokenizer, given);
  std::optional<TemplateRunner> runner;
  try {
    if (given.source) runner.emplace(given, *given.source);
  } catch (const Failure&) {
    return chat;  // take_named_format has warned of it
  }
  if (runner) import_tools(*runner, has_chatml_turns(*chat), tokenizer, *chat);
  return chat;
}

}  // namespace

std::vector<std::string> chat_choices() {
  std::vector<std::string> names = {"auto", "none"};
  for (const core::ChatStyle style : named_styles()) names.push_back(name_of(style));
  return names;
}

std::unique_ptr<schema::ChatT> import_chat_format(const ChatTemplate& given,
                                                  schema::TokenizerT& tokenizer,
                                                  const std::string& choice) {
  if (choice == "none" || (choice == "auto" && !given.source)) return nullptr;
  std::string names;
  for (const core::ChatStyle style : named_styles()) {
    names += join(names.empty() ? "" : ", ", name_of(style));
    if (name_of(style) == choice) return named_format(style, given, tokenizer);
  }
  try {
    return format_of_template(given, tokenizer);
  } catch (const Failure& failure) {
    fail("the chat template is not recognised: ", failure.what(),
         ". Pack with --chat-format none to use raw prompts, or name the format if you know it: ",
         names);
  }
}

std::string own_text(const schema::ChatT* chat) {
  std::string text = chat == nullptr ? "" : chat->default_system;
  text += "\nsystem\nuser\nassistant\nmodel\n";
  const auto add = [&](std::string_view joint) {
    for (const std::string_view stretch : stretches_of(joint)) text += join(stretch, '\n');
  };
  if (chat != nullptr && chat->custom) {
    for (const auto& joint : chat->custom->joints) add(joint->text);
  }
  if (chat != nullptr && chat->tools) {
    for (const auto& joint : chat->tools->joints) add(joint->text);
    for (const std::string& each : chat->tools->texts) add(each);
  }
  return text;
}

}  // namespace thimble::tools
