// A chat request to a server that answers from documents.
#pragma once

#include "runtime/search/index.hpp"
#include "tools/index/answerer.hpp"
#include "tools/serve/http.hpp"
#include "tools/serve/request.hpp"

namespace thimble::tools {

struct ServedDocuments {
  explicit ServedDocuments(Answerer given) : answerer(std::move(given)) {}

  [[nodiscard]] const core::CheckedFile& file() const { return answerer.index().inside().file; }

  Answerer answerer;
};

// What a request is read against when no model is going to see it.
Offer quoting_offer();

// The visitor's messages. Throws an ApiError if the chat asks for what documents cannot give.
std::vector<std::string> questions_in(const Task& chat);

// The same request, but for the model to write the reply from the answer's sources.
Task for_writing(Task chat, const Answer& answer, const Offer& offer);

// Responds with the answer's own text, which no limit or stop string cuts.
void respond_with_quote(Task chat, const Answer& answer, const std::string& model_name,
                        std::shared_ptr<Exchange> exchange);

}  // namespace thimble::tools
