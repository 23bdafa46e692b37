// How a session scores its request's choices.
//
// The prompt is evaluated and committed, but for its last token. That token and a choice's are then
// evaluated, with logits for each, and taken back, as a wrong draft is. The winner's tokens stay
// past the chain's length, where the reply finds them.
//
//                          committed    length
//   the chain   | prompt ...  | its last  | a choice's tokens |
#include <algorithm>

#include "runtime/session/session.hpp"

namespace thimble::core {

// A tokenizer joins a space to the word after it, so a model has seldom seen one stand alone before
// a word. Such a space moves from the prompt to the choices.
bool Session::settle_space(TokenSink& prompt, bool opens_turn) const {
  if (prompt.count < 2 || prompt.count > prompt.tokens.size()) return false;
  const Vocabulary& vocabulary = engine_->model().vocabulary;
  const std::string_view last = vocabulary.spelling(prompt.tokens[prompt.count - 1]);
  if (last == " ") {
    --prompt.count;
    return true;
  }
  if (!opens_turn || last.empty()) return false;
  // A reply starts with a space after a label, such as "Assistant:". With SentencePiece it does so
  // anywhere but at the start of a line.
  const bool has_dummy = vocabulary.dummy_space != DummySpace::kNone;
  return last.back() == ':' || (has_dummy && last.back() != '\n' && last.back() != ' ');
}

Status Session::check_choices_fit(const Ballot& ballot, size_t prompt_tokens) const {
  const std::span<Token> room = chain_.room_from(prompt_tokens);
  return ballot.check_tokens(engine_->model(), engine_->tokenizer, prompt_tokens, room);
}

bool Session::scores_next() const {
  return ballot_.is_scoring() && chain_.position() + 1 >= chain_.length();
}

bool Session::begin_scoring_run(uint32_t most_rows, const Rows& logits, Run& run) {
  const uint32_t position = chain_.position();
  const uint32_t extra = ballot_.token_count();
  uint32_t rows = std::min({most_rows, static_cast<uint32_t>(logits.values.size() / logits.width),
                            chain_.length() + extra - position});
  if (engine_->model().shape.shared_layers > 0) {
    rows = std::min(rows, kBlockTokens - position % kBlockTokens);
  }
  turn_.status = chain_.reserve(rows);
  if (!turn_.status.ok()) return false;
  run = {.tokens = chain_.with_room(extra).subspan(position, rows),
         .view = chain_.view(extra),
         .position = position,
         .logit_rows = rows,
         .logits = logits.values.data(),
         .backup_position = position};
  const bool can_cut = chain_.state_layout().is_only_recent() &&
                       chain_.length() + extra <= round_up(position, kBlockTokens);
  if (position == chain_.committed() && !can_cut) run.backup = chain_.reserve_backup();
  run_.scores = true;
  run_.drafted = rows - 1;
  run_.logits = logits.values.first(size_t{rows} * logits.width);
  run_.in_pass = &run;
  return true;
}

void Session::score_rows() {
  engine_->machine.trace(THIMBLE_OPERATION_SAMPLE);
  const Model& model = engine_->model();
  const size_t vocabulary = model.shape.vocabulary;
  const uint32_t last_of_prompt = chain_.length() - 1;
  const auto tokens = chain_.with_room(ballot_.token_count()).subspan(chain_.length());
  const Range due = engine_->machine.pace.take(run_.positions.size(), work::kLogit * vocabulary);
  for (uint32_t row = due.begin; row < due.end; ++row) {
    ballot_.score(model, tokens, chain_.position() + row - last_of_prompt,
                  run_.logits.subspan(row * vocabulary, vocabulary));
  }
}

void Session::end_scoring_run() {
  const uint32_t last_of_prompt = chain_.length() - 1;
  chain_.advance(run_.positions.size());
  engine_->evaluated_tokens += run_.positions.size();
  has_evaluated_ = true;
  if (chain_.position() < chain_.length() + ballot_.token_count()) return;

  ballot_.next(request_.temperature, request_.seed);
  if (!ballot_.is_scoring()) report_.choice = ballot_.winner();
  chain_.take_back(last_of_prompt);
  // A state with no copy to go back to is made again, from whatever the cache still has.
  if (chain_.position() < last_of_prompt) start_again();
}

}  // namespace thimble::core
