#include "tools/serve/document_reply.hpp"

#include "tools/serve/responder.hpp"

namespace thimble::tools {

Offer quoting_offer() {
  // Tools are refused afterwards, with the reason.
  return {.takes_tools = true};
}

std::vector<std::string> questions_in(const Task& chat) {
  if (!chat.is_answer_free() || !chat.tools.empty()) {
    throw ApiError(400, "unsupported_parameter",
                   "a server that answers from documents takes no tools, response_format or "
                   "guided_choice");
  }
  const auto& turns = std::get<Task::Chat>(chat.prompt);
  if (turns.back().role != THIMBLE_ROLE_USER) {
    throw ApiError(400, "invalid_value",
                   join(chat.prompt_name(), " must end with the user's question"),
                   chat.prompt_name());
  }
  std::vector<std::string> questions;
  for (const Task::Turn& turn : turns) {
    if (turn.role == THIMBLE_ROLE_USER) questions.push_back(turn.text);
  }
  return questions;
}

Task for_writing(Task chat, const Answer& answer, const Offer& offer) {
  // The model may have been loaded again since the request was read.
  chat.model = offer.model;
  auto& turns = std::get<Task::Chat>(chat.prompt);
  turns.resize(turns.front().role == THIMBLE_ROLE_SYSTEM ? 1 : 0);
  turns.push_back({THIMBLE_ROLE_USER, answer.prompt()});
  for (const auto& field : answer.fields(true)) chat.preface.insert(field);
  return chat;
}

void respond_with_quote(Task chat, const Answer& answer, const std::string& model_name,
                        std::shared_ptr<Exchange> exchange) {
  chat.model = nullptr;
  for (const auto& field : answer.fields(false)) chat.preface.insert(field);
  const auto responder = make_responder(chat, model_name, std::move(exchange));
  responder->start();
  // "Closed on Sundays" may stand under "Winter", and most clients show nothing but the text.
  std::string text = answer.text;
  if (chat.cites && answer.is_answered && !answer.nearest[0].heading.empty()) {
    text += "\n\n— " + answer.nearest[0].heading;
  }
  Step whole;
  whole.stop = THIMBLE_STOP_END;
  whole.answer = text.data();
  whole.answer_size = text.size();
  responder->add(whole);
}

}  // namespace thimble::tools
