#include "tools/import/tools_import.hpp"

#include <set>

#include "tools/import/chat_checker.hpp"
#include "tools/import/chat_markers.hpp"
#include "tools/import/tools_finder.hpp"
#include "tools/import/tools_probes.hpp"

namespace thimble::tools {
namespace {

using core::ToolText;

constexpr std::array<std::pair<Aspect, const char*>, 3> kToleratedBesideTools = {
    {{Aspect::kOrder, "text beside a call, or a call with no result"},
     {Aspect::kTrimming, "unusual schemas, or white space around a result"},
     {Aspect::kEmptySystem, "an empty system message"}}};

// The tags in a text, such as <tool_call>.
std::vector<std::string> tags_in(std::string_view text) {
  std::vector<std::string> tags;
  for (size_t end = 0; (end = text.find('>')) != std::string_view::npos;
       text.remove_prefix(end + 1)) {
    const size_t start = text.rfind('<', end);
    if (start != std::string_view::npos) tags.emplace_back(text.substr(start, end + 1 - start));
  }
  return tags;
}

// A call is known by the marker or the tag that it starts with. If a second tag follows, as in
// <tool_call><function=, a model may leave the first out. With no tag, it may start a call
// as the tools were declared.
void find_openings(std::vector<std::string>& texts) {
  const auto text = [&](ToolText which) -> std::string& {
    return texts[static_cast<size_t>(which)];
  };
  const std::string& start = text(ToolText::CallStart);
  const size_t size = start.starts_with(core::kMarkerEscape) ? 2 : start.find('>') + 1;
  text(ToolText::Trigger) = start.substr(0, size);
  const size_t second = start.find_first_not_of('\n', size);
  if (size > 0 && second != std::string::npos && start[second] == '<') {
    text(ToolText::OtherStart) = start.substr(second);
  }
  if (start == R"({"name": ")") text(ToolText::OtherStart) = R"({"type": "function", "name": ")";
}

// The tags of calls and results that a model can spell. A control token prints nothing anyway.
std::string markup_of(const schema::ToolsT& tools) {
  std::string around;
  for (const ToolText which : {ToolText::CloseAfterValue, ToolText::CallsEnd, ToolText::Markup}) {
    around += tools.texts[static_cast<size_t>(which)];
  }
  for (const auto& joint : tools.joints) {
    if (joint->from == core::ChatPart::Tool || joint->to == core::ChatPart::Tool)
      around += joint->text;
  }
  std::set<std::string> tags;
  for (const std::string& tag : tags_in(around)) {
    const bool is_plain = tag.find_first_of(" \n\377") == std::string::npos;
    if (is_plain && tag.find("tool") != std::string::npos) tags.insert(tag);
  }
  tags.erase(tools.texts[static_cast<size_t>(ToolText::Trigger)]);
  std::string markup;
  for (const std::string& tag : tags) markup += (markup.empty() ? "" : " ") + tag;
  return markup;
}

std::unique_ptr<schema::ToolsT> to_stored(const ToolDraft& draft,
                                          const schema::TokenizerT& tokenizer) {
  auto tools = std::make_unique<schema::ToolsT>();
  MarkerList markers(tokenizer);
  for (const std::string& text : draft.texts) tools->texts.push_back(markers.escaped(text));
  for (const schema::ToolJointT& joint : draft.joints) {
    tools->joints.push_back(std::make_unique<schema::ToolJointT>(joint));
    tools->joints.back()->text = markers.escaped(joint.text);
  }
  tools->markers = markers.tokens();
  find_openings(tools->texts);
  tools->texts[static_cast<size_t>(ToolText::Markup)] = markup_of(*tools);
  tools->rules = std::make_unique<schema::ToolRules>(
      draft.declaration, draft.indent, draft.declares_in_ascii, draft.describes_every_property,
      draft.declares_first, draft.replaces_default_system, draft.lists, draft.objects,
      draft.raw_strings, draft.has_cdata, draft.has_only_calls, draft.text_before_calls,
      draft.escapes_results, draft.results, draft.answers_results, draft.is_loose_list);
  return tools;
}

std::unique_ptr<schema::ToolsT> no_tools() {
  auto tools = std::make_unique<schema::ToolsT>();
  tools->rules = std::make_unique<schema::ToolRules>();
  return tools;
}

// What the runtime's reader relies on, beyond what a file's check asks.
void check_readable(const schema::ToolsT& tools, uint32_t tokens) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(schema::Tools::Pack(builder, &tools));
  const auto& stored = *flatbuffers::GetRoot<schema::Tools>(builder.GetBufferPointer());
  const auto text = [&](ToolText which) { return tools.texts[static_cast<size_t>(which)]; };
  const std::string quote = text(ToolText::Quote);
  const bool has_known_quote =
      quote == "\"" || quote == "'" || (quote.size() == 2 && quote[0] == core::kMarkerEscape);
  if (!core::ToolFormat::check(stored, tokens).ok() ||
      !(quote.empty() ? text(ToolText::NextKey)[0] == text(ToolText::CloseAfterValue)[0]
                      : has_known_quote)) {
    fail("its calls could not be told apart as they are written");
  }
}

// In a format with no escapes, a string could otherwise spell its own closing quote.
void protect_quotes(const ToolDraft& draft, core::ThoughtMarkers thought,
                    schema::TokenizerT& tokenizer) {
  if (draft[ToolText::Quote].size() < 2) return;
  std::string all;
  for (const std::string& text : draft.texts) all += text;
  for (const schema::ToolJointT& joint : draft.joints) {
    if (joint.to == core::ChatPart::ResultName || joint.from == core::ChatPart::Tool)
      all += joint.text;
  }
  protect_markers(all, thought, tokenizer);
}

// False if the template has no tools. Throws a Failure if they cannot be taken.
bool take_from_template(TemplateRunner& runner, schema::TokenizerT& tokenizer,
                        schema::ChatT& chat) {
  const std::optional<ToolDraft> draft =
      runner.mentions("tools") ? work_out_tools(runner) : std::nullopt;
  if (!draft) return false;
  protect_quotes(*draft, runner.thought_markers(), tokenizer);
  chat.tools = to_stored(*draft, tokenizer);
  check_readable(*chat.tools, static_cast<uint32_t>(tokenizer.starts.size() - 1));
  const std::vector<Probe> probes = run_tool_probes(runner, *draft);
  const Differences differences = FormatChecker(tokenizer).compare(chat, probes);
  if (const Probe* probe = differences[static_cast<size_t>(Aspect::kTurns)]) {
    fail("it does more than put fixed text around tools, calls and results, as in ",
         shown(probe->text.substr(probe->text.size() - std::min<size_t>(probe->text.size(), 240))));
  }
  for (const auto& [aspect, subject] : kToleratedBesideTools) {
    if (differences.at(static_cast<size_t>(aspect)) != nullptr)
      warn(join("chats with tools differ from the model's template in how they treat ", subject));
  }
  return true;
}

}  // namespace

void import_tools(TemplateRunner& runner, bool suits_qwens, schema::TokenizerT& tokenizer,
                  schema::ChatT& chat) {
  try {
    if (take_from_template(runner, tokenizer, chat)) return;
  } catch (const Failure& failure) {
    suits_qwens = suits_qwens && runner.mentions("<tool_call>") && !runner.mentions("<function=");
    warn(join("the template's tools are not recognised, so the model ",
              suits_qwens ? "is given Qwen's: " : "takes none: ", failure.what()));
  }
  if (is_smollm2(chat)) {
    chat.tools = to_stored(smollm2_tools(), tokenizer);
  } else {
    chat.tools = suits_qwens ? to_stored(qwen_tools(), tokenizer) : no_tools();
  }
}

}  // namespace thimble::tools
