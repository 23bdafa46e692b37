// run, chat and tokenize.
#include <unistd.h>

#include <iostream>

#include "tools/cli/document_chat.hpp"
#include "tools/cli/encoder_commands.hpp"
#include "tools/hub/resolve.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {
namespace {

// Nothing at the end of the input.
std::optional<std::string> read_turn(bool interactive) {
  std::string line;
  while (line.empty()) {
    if (interactive) std::cerr << "> ";
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
  }
  return line;
}

// These two take a Conversation or a DocumentChat.
template <typename Partner>
void run_with(const Flags& flags) {
  const std::string prompt = require_prompt(flags.prompt, LineEnds::kUnix);
  if (prompt.empty()) fail("the prompt is empty");
  Partner conversation(flags);
  const bool finished = conversation.say(prompt);
  conversation.save();
  if (!finished) fail("interrupted");
}

template <typename Partner>
void chat_with(const Flags& flags) {
  std::optional<std::string> turn = read_prompt(flags.prompt, LineEnds::kUnix);
  Partner conversation(flags);
  const bool interactive = isatty(STDIN_FILENO) != 0;
  if (interactive)
    note("/reset forgets the conversation, Ctrl-C stops a reply, and /exit or Ctrl-D leaves");
  size_t failures = 0;
  if (!turn) turn = read_turn(interactive);
  for (; turn && *turn != "/exit"; turn = read_turn(interactive)) {
    try {
      if (*turn == "/reset") {
        conversation.reset();
      } else {
        conversation.say(*turn);
      }
    } catch (const Failure& failure) {
      ++failures;
      const bool suggest = failure.status == THIMBLE_CONTEXT_FULL && !flags.generate.drop_old_turns;
      note(join("error: ", failure.what(),
                suggest ? ", type /reset, or start with --drop-old-turns" : ""));
    }
  }
  conversation.save();
  if (failures > 0 && !interactive) fail(failures, " of the messages got no reply");
}

}  // namespace

void run_command(const Flags& flags) {
  (has_documents(flags) ? run_with<DocumentChat> : run_with<Conversation>)(flags);
}

void chat_command(const Flags& flags) {
  (has_documents(flags) ? chat_with<DocumentChat> : chat_with<Conversation>)(flags);
}

void tokenize_command(const Flags& flags) {
  const std::string text = require_prompt(flags.prompt, LineEnds::kKeep);
  const std::vector<Token> tokens =
      is_encoder(flags.runtime.model)
          ? encoder_tokens(flags, text)
          : Setup(flags.runtime, Verify::kMetadata).model().tokenize(text);
  if (flags.json) {
    print_json({{"tokens", json::array(tokens.begin(), tokens.end())}, {"count", tokens.size()}});
    return;
  }
  const char* separator = "";
  for (const Token token : tokens) std::cout << std::exchange(separator, " ") << token;
  std::cout << '\n';
}

}  // namespace thimble::tools
