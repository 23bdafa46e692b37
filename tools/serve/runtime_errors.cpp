#include "tools/serve/runtime_errors.hpp"

#include <algorithm>

#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

// Clients often add tools that their user has never seen.
ApiError too_many_tools(const Status& status, const std::string& message) {
  return error_of(status.status, message + ": send fewer tools, or serve with a larger --ctx",
                  "tools");
}

std::string share_of_tools(const Task& task, uint64_t size, const char* unit) {
  return join("; the tools, ", task.tools.size(), " in all, take ", size, ' ', unit);
}

// The runtime has refused this text before it counted any tokens.
ApiError error_of_long_text(const Status& status, const Task& task) {
  uint64_t bytes = 0;
  for (const Task::Tool& tool : task.tools) {
    bytes += tool.name.size() + tool.description.size() + tool.parameters.size();
  }
  const auto is_longer = [&](const Task::Turn& turn) { return turn.text.size() > bytes; };
  if (std::ranges::any_of(std::get<Task::Chat>(task.prompt), is_longer))
    return error_of_step(status, task);
  return too_many_tools(status, explain(status) + share_of_tools(task, bytes, "bytes"));
}

ApiError error_of_full_context(const Status& status, const Task& task, const Session& session) {
  std::string message = explain(status);
  const uint64_t tokens = task.tools.empty() ? 0 : task.count_tool_tokens(session);
  if (tokens > 0) {
    const uint64_t percent = 100 * tokens / std::max(status.needed, tokens);
    message += join(share_of_tools(task, tokens, "tokens"), ", or ", percent, "% of the prompt");
    if (percent >= 50) return too_many_tools(status, message);
  }
  const auto& chat = std::get<Task::Chat>(task.prompt);
  const bool has_old_turns = std::ranges::count(chat, THIMBLE_ROLE_USER, &Task::Turn::role) > 1;
  if (has_old_turns && !task.request.drop_old_turns) {
    message += "; start a new chat, or serve with --drop-old-turns";
  }
  return error_of(status.status, message, task.prompt_name());
}

}  // namespace

ApiError model_changed() {
  return {503, "model_changed", "the model's file changed or is damaged, so this reply was ended"};
}

ApiError error_of(thimble_status status, const std::string& message, const char* input) {
  switch (status) {
    case THIMBLE_CONTEXT_FULL:
    case THIMBLE_INPUT_TOO_LONG:
    case THIMBLE_CACHE_FULL: return {400, "context_length_exceeded", message, input};
    case THIMBLE_INVALID_ARGUMENT:
    case THIMBLE_INVALID_UTF8:
    case THIMBLE_UNSUPPORTED:
    case THIMBLE_DEAD_END: return {400, "invalid_value", message};
    case THIMBLE_DAMAGED: return model_changed();
    default:
      // A status has a fixed text and numbers, and nothing of the prompt.
      warn("a request failed: " + message);
      return {500, "internal_error", message};
  }
}

ApiError error_of_step(const Status& status, const Task& task) {
  return error_of(status.status, explain(status), task.prompt_name());
}

ApiError error_of_start(const Status& status, const Task& task, const Session& session) {
  if (status.status == THIMBLE_INPUT_TOO_LONG && !task.tools.empty())
    return error_of_long_text(status, task);
  if (status.status == THIMBLE_CONTEXT_FULL && task.api != Api::kCompletions)
    return error_of_full_context(status, task, session);
  return error_of_step(status, task);
}

}  // namespace thimble::tools
