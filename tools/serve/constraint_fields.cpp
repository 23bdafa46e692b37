// The fields that say what form a reply may take: tools, a schema, or choices.
#include <algorithm>

#include "runtime/chat/declarations.hpp"
#include "tools/serve/fields.hpp"

namespace thimble::tools {
namespace {

constexpr size_t kMostChoices = 1024;
constexpr const char* kAnyObject = R"({"type": "object", "additionalProperties": true})";

// What stands in for a schema that the request has left out of `place`.
RequestedSchema stand_in(const char* text, const JsonView& place, bool is_strict) {
  const ParsedJson parsed(text);
  return {JsonView(&parsed.root(), place.place()), is_strict};
}

JsonView function_of(const JsonView& tool, Api api) {
  if (const std::string_view type = tool["type"].string(); type != "function") {
    tool["type"].refuse(join("is ", type,
                             ", but this server runs no tools of its own, and takes "
                             "only functions that the client runs"));
  }
  return details_of(tool, api);
}

void add_tool(const JsonView& function, Task& task) {
  Task::Tool tool{std::string(function_name(function)),
                  std::string(function["description"].string_or(""))};
  if (std::ranges::count(task.tools, tool.name, &Task::Tool::name) > 0) {
    function.refuse("is a second function called " + tool.name);
  }
  std::ranges::replace(tool.description, '\0', ' ');

  const JsonView parameters = function["parameters"];
  const bool is_strict = function["strict"].flag(false);
  std::vector<RequestedSchema>& schemas = task.schemas.arguments;
  if (!parameters.present()) {
    schemas.push_back(stand_in("{}", parameters, is_strict));
  } else if (!parameters.get()->is_object()) {
    if (is_strict) parameters.refuse("must be an object");
    tool.parameters = schemas.emplace_back(stand_in(kAnyObject, parameters, false)).text;
  } else {
    tool.parameters = schemas.emplace_back(parameters, is_strict).text;
  }
  task.tools.push_back(std::move(tool));
}

// The others stay in the prompt, which then stays cached from one request to the next.
void allow_only(const std::vector<JsonView>& allowed, Task& task) {
  for (Task::Tool& tool : task.tools) tool.is_disabled = true;
  for (const JsonView& each : allowed) {
    const std::string_view name = function_name(function_of(each, task.api));
    const auto tool = std::ranges::find(task.tools, name, &Task::Tool::name);
    if (tool == task.tools.end())
      each.refuse(join("asks for ", name, ", which is not among the tools"));
    tool->is_disabled = false;
  }
}

void read_tool_choice(const JsonView& choice, Task& task) {
  if (!choice.present()) return;
  if (choice.is_string()) {
    const std::string_view mode = one_of(choice, {"auto", "none", "required"});
    if (mode == "none") allow_only({}, task);
    task.request.must_call = mode == "required";
  } else if (choice["type"].string() == "allowed_tools") {
    const JsonView allowed = details_of(choice, task.api);
    allow_only(at_most(THIMBLE_MAX_TOOLS, allowed["tools"]), task);
    task.request.must_call = one_of(allowed["mode"], {"auto", "required"}) == "required";
  } else {
    allow_only({choice}, task);
    task.request.must_call = task.request.one_call = true;
  }
}

std::vector<std::string> distinct_choices(const JsonView& list) {
  std::vector<std::string> choices;
  for (const JsonView& choice : at_most(kMostChoices, list)) {
    if (choice.string().find('\0') != std::string_view::npos) choice.refuse("has a NUL character");
    if (std::ranges::count(choices, choice.string()) == 0) choices.emplace_back(choice.string());
  }
  if (choices.empty()) list.refuse("is empty");
  return choices;
}

void read_choices(const Reading& reading) {
  const JsonView list = reading.given["guided_choice"];
  if (!list.present()) return;
  Task& task = reading.task;
  if (task.schemas.answer) list.refuse("cannot be used with a format for the reply");
  task.choices = distinct_choices(list);
  // Choices are scored as whole replies. Beside a thought, calls or a bias they can only be a
  // grammar.
  const bool thinks = reading.offer.chat.thinks && task.request.thinking == THIMBLE_THINKING_ON;
  if (!task.tools.empty() || !task.biases.empty() || (thinks && task.api != Api::kCompletions)) {
    task.tables.answer = compile_choices(std::exchange(task.choices, {}));
  }
}

}  // namespace

JsonView details_of(const JsonView& typed, Api api) {
  return api == Api::kResponses ? typed : typed[typed["type"].string()];
}

std::string_view function_name(const JsonView& function) {
  const std::string_view name = function["name"].string();
  if (!core::is_tool_name(name)) {
    function["name"].refuse("must be 1 to 64 letters, digits, underscores, dashes or dots");
  }
  return name;
}

void read_tools(const Reading& reading) {
  Task& task = reading.task;
  const JsonView tools = reading.given["tools"];
  for (const JsonView& tool : at_most(THIMBLE_MAX_TOOLS, tools)) {
    add_tool(function_of(tool, task.api), task);
  }
  task.request.one_call = !reading.given["parallel_tool_calls"].flag(true);
  const JsonView choice = reading.given["tool_choice"];
  read_tool_choice(choice, task);

  if (std::ranges::all_of(task.tools, &Task::Tool::is_disabled)) {
    if (task.request.must_call) choice.refuse("asks for a call, but there is no tool to call");
    // A small model that is shown tools tries to call them.
    task.tools.clear();
    task.schemas.arguments.clear();
    task.request.one_call = false;
  } else if (!reading.offer.takes_tools) {
    tools.refuse(join("are not supported for the chat format ", reading.offer.chat.name));
  }
}

void read_answer_form(const Reading& reading, const JsonView& format) {
  const std::string_view type =
      format.present() ? one_of(format["type"], {"text", "json_object", "json_schema"}) : "text";
  if (type != "text") {
    const JsonView details = type == "json_schema" ? details_of(format, reading.task.api) : format;
    const JsonView schema = details["schema"];
    reading.task.schemas.answer = schema.present()
                                      ? RequestedSchema(schema, details["strict"].flag(true))
                                      : stand_in(kAnyObject, schema, true);
  }
  read_choices(reading);
}

}  // namespace thimble::tools
