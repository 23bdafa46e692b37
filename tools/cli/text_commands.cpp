// run, chat and tokenize.
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "tools/cli/chat_input.hpp"
#include "tools/cli/document_chat.hpp"
#include "tools/cli/encoder_commands.hpp"
#include "tools/hub/resolve.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {
namespace {

// These two take a Conversation or a DocumentChat.
template <typename Partner>
void run_with(const Flags& flags) {
  const std::string prompt = require_prompt(flags.prompt, LineEnds::kUnix);
  if (prompt.empty() && has_documents(flags)) fail("the prompt is empty");
  Partner conversation(flags);
  // Raw text may start from the model's BOS alone.
  if constexpr (std::is_same_v<Partner, Conversation>) {
    if (prompt.empty() && !conversation.is_raw()) fail("the prompt is empty");
  }
  const bool finished = conversation.say(prompt);
  conversation.save();
  if (!finished) fail("interrupted");
}

template <typename Partner>
void chat_with(const Flags& flags) {
  const std::optional<std::string> first = read_prompt(flags.prompt, LineEnds::kUnix);
  Partner conversation(flags);
  ChatInput input;
  const bool interactive = input.is_terminal();
  if (interactive) {
    note("type a message. /help lists the commands, and /bye or Ctrl-D leaves");
    // A Ctrl-C that comes just after a reply has ended must not cost the conversation.
    std::ignore = std::signal(SIGINT, SIG_IGN);
  }
  size_t failures = 0;
  ChatTurn turn = first ? ChatTurn{ChatTurn::Kind::kMessage, *first} : input.next();
  for (; turn.kind != ChatTurn::Kind::kExit; turn = input.next()) {
    try {
      if (turn.kind == ChatTurn::Kind::kReset) {
        conversation.reset();
        if (interactive) note("the conversation is forgotten");
      } else {
        conversation.say(turn.text);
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
  const bool has_prompt = flags.prompt.text || flags.prompt.file;
  if (!has_prompt && isatty(STDIN_FILENO) != 0) return chat_command(flags);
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
