#include "tools/serve/request.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <random>
#include <set>

#include "codecs/checksum.hpp"
#include "codecs/numeric.hpp"
#include "runtime/model/schema.hpp"
#include "tools/serve/parameters.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

constexpr size_t kMaxTools = 128;
constexpr uint32_t kCompletionTokens = 16;  // OpenAI's default

// Requests that differ in any of these do not share cached prompts.
constexpr std::array kOwnerNames = {"user", "safety_identifier", "prompt_cache_key"};

float number_within(const JsonView& given, double most, float otherwise) {
  if (!given.present()) return otherwise;
  if (given.number() < 0 || given.number() > most) given.refuse(join("must be from 0 to ", most));
  return static_cast<float>(given.number());
}

void expect_type(const JsonView& holder, std::string_view type) {
  if (holder["type"].string() == type) return;
  holder["type"].refuse(join("is ", holder["type"].string(), ", and only ", type, " is supported"));
}

std::string content_of(const JsonView& content) {
  if (!content.is_array()) return std::string(content.string());
  std::string text;
  const char* separator = "";
  for (const JsonView& part : at_most(1024, content)) {
    expect_type(part, "text");
    text.append(std::exchange(separator, "\n")).append(part["text"].string());
  }
  return text;
}

// A function's name is put between quotes with no escaping.
std::string_view function_name(const JsonView& holder) {
  expect_type(holder, "function");
  const JsonView given = holder["function"]["name"];
  const std::string_view name = given.string();
  const auto is_part = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
  };
  if (name.empty() || name.size() > 64 || !std::ranges::all_of(name, is_part)) {
    given.refuse("must be 1 to 64 letters, digits, underscores, dashes or dots");
  }
  return name;
}

void add_paragraph(std::string& text, std::string_view paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

class Reader {
 public:
  Reader(const HttpRequest& request, const Offer& offer) : given_(request.body), offer_(offer) {
    task_.request = offer.defaults;
    json::array owner = {request.client, request.origin.value_or("")};
    for (const char* name : kOwnerNames) {
      owner.push_back(given_[name].present() ? *given_[name].get() : nullptr);
    }
    const std::string text = json_text(owner);
    task_.request.cache_owner = core::checksum(std::as_bytes(std::span(text)));
  }

  Task read(bool is_chat) {
    try {
      read_sampling();
      read_delivery();
      read_answer_form();
      is_chat ? read_chat() : read_completion();
      given_.refuse_the_rest();
    } catch (const Failure& failure) {
      throw ApiError(400, "invalid_value", failure.what(), given_.named_in(failure.what()));
    }
    return std::move(task_);
  }

 private:
  void read_sampling() {
    Request& r = task_.request;
    r.temperature = number_within(given_["temperature"], 2, r.temperature);
    const JsonView top_k = given_["top_k"];
    r.top_k = top_k.present() && top_k.number() == -1 ? 0 : top_k.count_or(r.top_k);
    if (given_["top_p"].present()) r.top_p = runtime_top_p(number_within(given_["top_p"], 1, 1));
    r.min_p = number_within(given_["min_p"], 1, r.min_p);
    r.repetition_penalty = number_within(given_["repetition_penalty"], 100, r.repetition_penalty);
    r.ignore_end = given_["ignore_eos"].flag(false);

    if (const JsonView seed = given_["seed"]; seed.present()) {
      const int64_t* as_signed = seed.get()->if_int64();
      if (as_signed == nullptr && !seed.get()->is_uint64()) seed.refuse("must be a 64-bit integer");
      r.seed = as_signed != nullptr ? static_cast<uint64_t>(*as_signed) : seed.get()->get_uint64();
      if (as_signed != nullptr && *as_signed == -1) r.seed = random_seed();
    } else if (!offer_.has_seed) {
      r.seed = random_seed();
    }

    const JsonView stop = given_["stop"];
    for (const JsonView& each : stop.is_string() ? std::vector{stop} : at_most(16, stop)) {
      if (each.string().empty() || each.string().find('\0') != std::string_view::npos) {
        each.refuse("must not be empty, or have a NUL character");
      }
      task_.stops.emplace_back(each.string());
    }
  }

  void limit_length(const JsonView& most, uint32_t otherwise) {
    if (most.count_or(otherwise) == 0) most.refuse("must be at least 1");
    task_.request.max_tokens = std::min(task_.request.max_tokens, most.count_or(otherwise));
  }

  void read_delivery() {
    task_.streams = given_["stream"].flag(false);
    task_.streams_usage = given_["stream_options"]["include_usage"].flag(false);
    task_.returns_tokens = given_["return_token_ids"].flag(false);
  }

  void read_answer_form() {
    const JsonView format = given_["response_format"];
    const std::string_view type = format.present() ? format["type"].string() : "text";
    if (type == "json_object") {
      task_.grammar = compile_schema(format["schema"].present() ? format["schema"]
                                                                : JsonView(&any_object_, ""));
    } else if (type == "json_schema") {
      const JsonView schema = format["json_schema"]["schema"];
      if (!schema.present()) schema.refuse("is missing");
      task_.grammar = compile_schema(schema);
    } else if (type != "text") {
      format["type"].refuse("must be text, json_object or json_schema");
    }
    const JsonView choices = given_["guided_choice"];
    if (!choices.present()) return;
    std::vector<std::string> texts;
    for (const JsonView& choice : at_most(1024, choices)) texts.emplace_back(choice.string());
    if (texts.empty()) choices.refuse("is empty");
    if (!task_.grammar.empty()) choices.refuse("cannot be used with response_format");
    task_.grammar = compile_choices(texts);
  }

  void read_completion() {
    limit_length(given_["max_tokens"], kCompletionTokens);
    JsonView prompt = given_["prompt"];
    if (prompt.is_array() && !prompt.get()->get_array().empty() &&
        !prompt.get()->get_array()[0].is_number()) {
      if (prompt.get()->get_array().size() > 1) prompt.refuse("must be one prompt, not a batch");
      prompt = prompt.items()[0];
    }
    if (!prompt.is_array()) {
      task_.prompt = std::string(prompt.string());
      return;
    }
    auto& tokens = task_.prompt.emplace<std::vector<Token>>();
    for (const json::value& token : prompt.get()->get_array()) {
      tokens.push_back(static_cast<Token>(JsonView(&token, "prompt's token").count()));
    }
  }

  void read_chat() {
    for (const char* name : {"max_tokens", "max_completion_tokens"}) {
      limit_length(given_[name], std::numeric_limits<uint32_t>::max());
    }
    task_.request.drop_old_turns = given_["drop_old_turns"].flag(offer_.drops_old_turns);
    task_.cites = given_["cite"].flag(true);
    task_.request.reserve_tokens = THIMBLE_RESERVE_SHARE;
    read_tools();
    read_messages();
    read_thinking();
    read_begun_reply();
  }

  // A last message that is the assistant's is the start of the reply, which goes on from it.
  void read_begun_reply() {
    const Task::Turn& last = std::get<Task::Chat>(task_.prompt).back();
    const JsonView list = given_["messages"];
    if (last.role == THIMBLE_ROLE_CALL) {
      list.refuse("ends with a tool call, which needs a message with its result");
    }
    if (last.role != THIMBLE_ROLE_ASSISTANT || last.text.empty()) return;
    if (!task_.grammar.empty() || task_.request.must_call) {
      list.refuse("ends with the assistant's, which a constrained reply cannot go on from");
    }
  }

  void read_tools() {
    const std::vector<JsonView> tools = at_most(kMaxTools, given_["tools"]);
    const JsonView choice = given_["tool_choice"];
    const bool is_named = choice.present() && !choice.is_string();
    const std::string_view mode = is_named ? "required" : choice.string_or("auto");
    if (mode != "auto" && mode != "none" && mode != "required") {
      choice.refuse("must be auto, none, required or a function");
    }
    task_.request.must_call = mode == "required";
    task_.request.one_call = !given_["parallel_tool_calls"].flag(true) || is_named;

    std::set<std::string_view> names;
    for (const JsonView& tool : tools) {
      const std::string_view name = function_name(tool);
      if (!names.insert(name).second) tool.refuse(join("is a second function called ", name));
      JsonView parameters = tool["function"]["parameters"];
      if (parameters["type"].present()) expect_type(parameters, "object");
      if (!parameters.present() || parameters.get()->get_object().empty()) {
        parameters = JsonView(&no_parameters_, "");
      }
      if (mode == "none") continue;
      task_.tools.push_back({std::string(name),
                             std::string(tool["function"]["description"].string_or("")),
                             json_text(*parameters.get()),
                             compile_arguments(parameters, tool["function"]["strict"].flag(false)),
                             is_named && name != function_name(choice)});
    }
    if (task_.request.must_call && std::ranges::all_of(task_.tools, &Task::Tool::is_disabled)) {
      choice.refuse("asks for a function that is not among the tools");
    }
  }

  // Sets `calls` to the ids of its tool calls.
  void add_assistant(const JsonView& message, std::vector<std::string_view>& calls,
                     Task::Chat& chat) const {
    const std::vector<JsonView> made = at_most(kMaxTools, message["tool_calls"]);
    std::string text = message["content"].present() ? content_of(message["content"]) : "";
    const std::string_view thought = message["reasoning_content"].string_or("");
    const core::ChatRules& rules = offer_.chat;
    if (!thought.empty() && (rules.past_thoughts == schema::PastThoughts::Rewritten ||
                             rules.spared_thoughts == schema::SparedThoughts::AfterLastQuestion)) {
      text = join(rules.thought_markers.start, '\n', thought, '\n', rules.thought_markers.end,
                  "\n\n", text);
    }
    if (!text.empty() || made.empty()) chat.push_back({THIMBLE_ROLE_ASSISTANT, text});
    calls.clear();
    for (const JsonView& call : made) {
      chat.push_back(
          {THIMBLE_ROLE_CALL, join(R"({"name": ")", function_name(call), R"(", "arguments": )",
                                   call["function"]["arguments"].string(), '}')});
      calls.push_back(call["id"].string());
    }
  }

  // The document and the leading system messages become one system prompt.
  void read_messages() {
    const JsonView list = given_["messages"];
    const std::vector<JsonView> messages = at_most(offer_.context, list);
    if (messages.empty()) list.refuse("must have at least one message");
    auto& chat = task_.prompt.emplace<Task::Chat>();
    std::optional<std::string> system = offer_.document;
    std::vector<std::string_view> calls;
    // The model sees no ids, so results have to be in the order of their calls.
    std::vector<ptrdiff_t> answered;
    for (const JsonView& message : messages) {
      const std::string_view role = message["role"].string();
      for (const char* field : {"audio", "function_call"}) {
        if (message[field].present()) message[field].refuse("is not supported");
      }
      // A tool's result may repeat the name of its function, which says nothing new.
      if (role != "tool" && message["name"].present()) message["name"].refuse("is not supported");
      if (role != "tool") answered.clear();
      if (role == "assistant") {
        add_assistant(message, calls, chat);
      } else if (role == "tool") {
        const JsonView id = message["tool_call_id"];
        const auto call = std::ranges::find(calls, id.string());
        if (call == calls.end()) id.refuse("is not that of a call in the last assistant message");
        const auto later = std::ranges::upper_bound(answered, call - calls.begin());
        chat.insert(chat.end() - (answered.end() - later),
                    {THIMBLE_ROLE_TOOL, content_of(message["content"])});
        answered.insert(later, call - calls.begin());
      } else if (role == "user") {
        chat.push_back({THIMBLE_ROLE_USER, content_of(message["content"])});
      } else if (role != "system" && role != "developer") {
        message["role"].refuse("must be system, developer, user, assistant or tool");
      } else if (chat.empty()) {
        add_paragraph(system ? *system : system.emplace(), content_of(message["content"]));
      } else {
        chat.push_back({THIMBLE_ROLE_SYSTEM, content_of(message["content"])});
      }
    }
    if (system) chat.insert(chat.begin(), {THIMBLE_ROLE_SYSTEM, std::move(*system)});
  }

  void read_thinking() {
    thimble_thinking& thinking = task_.request.thinking;
    if (const JsonView effort = given_["reasoning_effort"]; effort.present()) {
      if (effort.string() != "none") effort.refuse("is supported only as none");
      thinking = THIMBLE_THINKING_OFF;
    }
    for (const auto& [name, value] : given_["chat_template_kwargs"].members()) {
      if (name != "enable_thinking") value.refuse("is not supported");
      if (!value.present()) continue;
      if (value.flag(false) && !offer_.chat.thinks) value.refuse("needs a reasoning model");
      thinking = value.flag(false) ? THIMBLE_THINKING_ON : THIMBLE_THINKING_OFF;
    }
  }

  Parameters given_;
  const Offer& offer_;
  json::value any_object_ = json::object{{"type", "object"}};
  json::value no_parameters_ = json::object{{"properties", json::object()}};
  Task task_;
};

}  // namespace

float runtime_top_p(float asked) { return std::max(asked, core::kTiny); }

uint64_t random_seed() { return std::random_device()(); }

Status Task::start(const Session& session) {
  std::vector<const char*> texts(stops.size());
  std::ranges::transform(stops, texts.begin(), &std::string::c_str);
  for (const Tool& tool : tools) {
    declared.push_back(
        {tool.name.c_str(), tool.description.empty() ? nullptr : tool.description.c_str(),
         tool.parameters.c_str(), tool.grammar.data(), tool.grammar.size(), tool.is_disabled});
  }
  Request whole = request;
  whole.stop = texts.data();
  whole.stop_count = static_cast<uint32_t>(texts.size());
  whole.grammar = grammar.empty() ? nullptr : grammar.data();
  whole.tools = declared.data();
  whole.tool_count = declared.size();
  whole.grammar_words = grammar.size();
  if (const auto* text = std::get_if<std::string>(&prompt)) return session.start(*text, whole);
  if (const auto* ids = std::get_if<std::vector<Token>>(&prompt)) return session.start(*ids, whole);
  std::vector<Message> messages;
  for (const Turn& turn : std::get<Chat>(prompt)) messages.push_back(message(turn.role, turn.text));
  return session.start(messages, whole);
}

Task read_chat_request(const HttpRequest& request, const Offer& offer) {
  return Reader(request, offer).read(true);
}

Task read_completion_request(const HttpRequest& request, const Offer& offer) {
  return Reader(request, offer).read(false);
}

}  // namespace thimble::tools
