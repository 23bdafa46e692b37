// Prints the prompts that a model makes of chats, for templates.py to compare with Jinja's.
// Usage: render_chats MODEL_FOLDER CHATS.json. Each chat gives a line: token ids, or an error.
#include <boost/json/value.hpp>
#include <iostream>

#include "tests/support/runs.hpp"
#include "tools/import/hf_model.hpp"
#include "tools/util/json.hpp"

namespace thimble::testing {
namespace {

constexpr uint32_t kContext = 8192;

boost::json::value prompt_of(const Session& session, const tools::JsonView& chat) {
  std::vector<Message> messages;
  for (const tools::JsonView& each : chat["messages"].items()) {
    const size_t role = std::string_view("suatc").find(each["role"].string()[0]);
    messages.push_back(message(static_cast<thimble_role>(role), each["content"].string()));
  }
  std::vector<thimble_tool> tools;
  for (const tools::JsonView& each : chat["tools"].items()) {
    // The document's strings end with a NUL.
    const auto text = [&](const char* key) {
      return each[key].present() ? each[key].string().data() : nullptr;
    };
    tools.push_back({text("name"), text("description"), text("parameters")});
  }
  Request request;
  request.tools = tools.data();
  request.tool_count = tools.size();
  if (chat["thinking"].present())
    request.thinking = chat["thinking"].flag(true) ? THIMBLE_THINKING_ON : THIMBLE_THINKING_OFF;
  request.no_reply = chat["no_reply"].flag(false);
  request.drop_old_turns = chat["most_tokens"].present();
  request.reserve_tokens = kContext - chat["most_tokens"].count_or(kContext);
  if (const Status status = session.start(messages, request); !status.ok())
    return boost::json::string(tools::explain(status));
  return boost::json::array(session.tokens().begin(), session.tokens().end());
}

void print_prompts(const Path& folder, const Path& chats) {
  const auto model = open_bytes(write_model(*tools::import_hf_model(folder)));
  tools::print_json(model->info().chat_format);
  const HostedSession hosted(*model, options_for(kContext, "f16"));
  const tools::JsonDocument document = tools::JsonDocument::read(chats);
  for (const tools::JsonView& chat : document["chats"].items())
    tools::print_json(prompt_of(hosted.session, chat));
}

}  // namespace
}  // namespace thimble::testing

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  thimble::testing::print_prompts(argv[1], argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
