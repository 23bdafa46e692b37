#include "tools/import/chat_runner.hpp"

#include <array>
#include <cstdlib>

#include "runtime/base/utf8.hpp"
#include "tools/import/chat_custom.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {
namespace {

using jinja::Value;

constexpr size_t kLongestTemplate = size_t{1} << 18U;

constexpr std::array<thimble_thinking, core::kThinkingModes> kModes = {
    THIMBLE_THINKING_DEFAULT, THIMBLE_THINKING_ON, THIMBLE_THINKING_OFF};

constexpr std::array<core::ThoughtMarkers, 3> kKnownThoughtMarkers = {
    {core::kThinkTags, {"<|channel>thought", "<channel|>"}, {"[THINK]", "[/THINK]"}}};

// SOURCE_DATE_EPOCH is how reproducible builds name the day.
std::tm day_of_packing() {
  const char* stated = std::getenv("SOURCE_DATE_EPOCH");  // NOLINT(concurrency-mt-unsafe)
  const std::time_t now =
      stated != nullptr ? std::strtoll(stated, nullptr, 10) : std::time(nullptr);
  std::tm day{};
  if (stated != nullptr) {
    gmtime_r(&now, &day);
  } else {
    localtime_r(&now, &day);
  }
  return day;
}

// NOLINTNEXTLINE(misc-no-recursion): the probes' own values are shallow
Value to_value(const json::value& given) {
  if (given.is_string()) return Value::of_text(std::string(given.get_string()));
  if (given.is_bool()) return Value::of_bool(given.get_bool());
  if (given.is_number()) return Value::of_number(given.to_number<int64_t>());
  if (given.is_null()) return Value::none();
  std::vector<Value> items;
  if (given.is_array()) {
    for (const json::value& item : given.get_array()) items.push_back(to_value(item));
    return Value::of_list(std::move(items));
  }
  for (const auto& member : given.get_object()) {
    items.insert(items.end(), {Value::of_text(member.key()), to_value(member.value())});
  }
  return Value::of_dict(std::move(items));
}

// A plain copy would keep the document's memory, and outlive it.
json::value parsed(std::string_view text) {
  json::value copy(*JsonDocument(text, "a probe").root().get(), json::storage_ptr());
  return copy;
}

// Calls join the assistant's message, and results get the id and name of their calls.
json::array openai_messages(const std::vector<ProbeMessage>& given) {
  constexpr std::array kRoles = {"system", "user", "assistant", "tool", "assistant"};
  json::array messages;
  json::array calls;
  size_t answered = 0;
  for (const auto& [role, text, thought] : given) {
    const bool is_call = role == THIMBLE_ROLE_CALL;
    if (!is_call || messages.empty() || messages.back().at("role") != "assistant") {
      messages.emplace_back(json::object{{"role", kRoles.at(static_cast<size_t>(role))},
                                         {"content", is_call ? "" : text}});
    }
    json::object& message = messages.back().as_object();
    if (!thought.empty()) message["reasoning_content"] = thought;
    if (is_call) {
      if (!message.contains("tool_calls")) answered = calls.size();
      calls.emplace_back(json::object{{"id", join("call0000", calls.size())},
                                      {"type", "function"},
                                      {"function", parsed(text)}});
      message["tool_calls"] = json::array(calls.begin() + answered, calls.end());
    } else if (role == THIMBLE_ROLE_TOOL && !calls.empty()) {
      const json::value& call = calls[std::min(answered++, calls.size() - 1)];
      message["tool_call_id"] = call.at("id");
      message["name"] = call.at("function").at("name");
    }
  }
  return messages;
}

}  // namespace

ProbeMessage probe_call(std::string_view name, std::string_view arguments) {
  return {THIMBLE_ROLE_CALL, join(R"({"name": ")", name, R"(", "arguments": )", arguments, '}')};
}

Value tool_value(const ProbeTool& tool) {
  const json::object function = {{"name", tool.name},
                                 {"description", tool.description},
                                 {"parameters", parsed(tool.parameters)}};
  return to_value(json::object{{"type", "function"}, {"function", function}});
}

std::string probe_word(size_t number) { return join("Qz", number, "Vx"); }

ProbeChat probe_chat(std::string_view roles, thimble_thinking thinking) {
  ProbeChat chat{.thinking = thinking};
  for (const char letter : roles) {
    const auto role = static_cast<thimble_role>(std::string_view("SUA").find(letter));
    chat.messages.push_back({role, probe_word(chat.messages.size())});
  }
  return chat;
}

TemplateRunner::TemplateRunner(const ChatTemplate& given, const std::string& source)
    : source_(source), shared_{day_of_packing()} {
  if (source.size() > kLongestTemplate) fail("it is too long");
  if (core::valid_utf8_size(source) != source.size()) fail("it is not valid UTF-8");
  tree_ = jinja::parse(source);
  variables_ = {{"tools", Value::none()},
                {"documents", Value::none()},
                {"bos_token", Value::of_text(given.bos)},
                {"eos_token", Value::of_text(given.eos)}};
  for (const auto& [name, spelling] : given.other_tokens)
    variables_[name] = Value::of_text(spelling);
  try {
    run_or_fail(probe_chat("U"));
  } catch (const Failure&) {
    // A template that is only for tool use needs a list of tools, even if it is empty.
    variables_["tools"] = Value::of_list({});
    run_or_fail(probe_chat("U"));
  }
}

std::string TemplateRunner::run_or_fail(const ProbeChat& chat) {
  jinja::Variables variables = variables_;
  variables["messages"] = to_value(openai_messages(chat.messages));
  if (!chat.tools.empty()) {
    std::vector<Value> tools(chat.tools.size());
    std::ranges::transform(chat.tools, tools.begin(), tool_value);
    variables["tools"] = Value::of_list(std::move(tools));
  }
  variables["add_generation_prompt"] = Value::of_bool(chat.gets_reply);
  if (chat.thinking != THIMBLE_THINKING_DEFAULT)
    variables["enable_thinking"] = Value::of_bool(chat.thinking == THIMBLE_THINKING_ON);
  std::string text = jinja::render(tree_, std::move(variables), shared_);
  if (core::valid_utf8_size(text) != text.size()) fail("what it prints is not valid UTF-8");
  return text;
}

std::optional<std::string> TemplateRunner::run(const ProbeChat& chat) {
  try {
    return run_or_fail(chat);
  } catch (const jinja::Raised&) {
    return std::nullopt;
  } catch (const jinja::Undefined&) {
    return std::nullopt;
  }
}

std::span<const thimble_thinking> TemplateRunner::modes() const {
  return std::span(kModes).first(mentions("enable_thinking") ? kModes.size() : 1);
}

uint8_t TemplateRunner::bits_of(thimble_thinking mode) const {
  return static_cast<uint8_t>(modes().size() == 1 ? kAllModes : 1U << static_cast<uint32_t>(mode));
}

core::ThoughtMarkers TemplateRunner::thought_markers() const {
  for (const core::ThoughtMarkers& markers : kKnownThoughtMarkers) {
    if (mentions(markers.start) || mentions(markers.end)) return markers;
  }
  return {};
}

bool TemplateRunner::mentions(std::string_view text) const {
  return source_.find(text) != std::string::npos;
}

}  // namespace thimble::tools
