#include "tools/index/answerer.hpp"

#include <algorithm>
#include <map>

#include "tools/index/follow_up.hpp"
#include "tools/util/characters.hpp"

namespace thimble::tools {
namespace {

// What a question that looks like a follow-up needs beyond the usual, to be answered alone.
constexpr double kDoubtOfCue = 4;

std::string usual_no_answer(std::string_view language) {
  const std::map<std::string_view, const char*> texts = {
      {"de", "Dazu habe ich in meinen Unterlagen leider nichts gefunden."},
      {"es", "Lo siento, no he encontrado nada sobre eso en mis documentos."},
      {"fr", "Désolé, je n’ai rien trouvé à ce sujet dans mes documents."},
      {"it", "Mi dispiace, non ho trovato nulla al riguardo nei miei documenti."},
      {"nl", "Sorry, daarover heb ik niets gevonden in mijn documenten."}};
  const auto own = texts.find(language);
  return own != texts.end() ? own->second : "Sorry, I could not find that in my documents.";
}

Source copy_of(const thimble_source& source) {
  return {std::string(view_of(source.file)),
          std::string(view_of(source.heading)),
          std::string(view_of(source.text)),
          std::string(view_of(source.quote)),
          static_cast<size_t>(source.quote.text - source.text.text),
          static_cast<double>(source.score)};
}

}  // namespace

json::object Answer::fields(bool is_written) const {
  json::array sources;
  for (const Source& source : std::span(nearest).first(is_answered ? nearest.size() : 0)) {
    const auto before = std::string_view(source.text).substr(0, source.quote_offset);
    const auto code_points = count_characters(before);
    sources.emplace_back(json::object{{"file", source.file},
                                      {"heading", source.heading},
                                      {"text", source.text},
                                      {"quote", source.quote},
                                      {"quote_start", code_points},
                                      {"score", source.score}});
  }
  return {{"answered", is_answered}, {"quoted", !is_written}, {"sources", std::move(sources)}};
}

// The best source comes last, where a small model attends most.
std::string Answer::prompt() const {
  std::string made;
  for (const Source& source : nearest) {
    made.insert(0, join(source.heading, source.heading.empty() ? "" : "\n", source.text, "\n\n"));
  }
  return join(made, "Using only the text above, answer in one short sentence: ", question);
}

Answerer::Answerer(std::unique_ptr<HostedIndex> index, const Options& options,
                   AnswerSettings settings)
    : index_(std::move(index)), arena_(index_->arena(options)), settings_(std::move(settings)) {}

// In "When do you open? And on Monday? And on Tuesday?" both follow-ups are of the first.
std::string_view Answerer::topic_of(std::span<const std::string> earlier) const {
  while (earlier.size() > 1 && follows_up(earlier.back(), index_->language())) {
    earlier = earlier.first(earlier.size() - 1);
  }
  return earlier.empty() ? std::string_view() : earlier.back();
}

// Nothing if the topic was too long to be a question.
std::optional<Found> Answerer::follow_up(std::string_view question, std::string_view topic) const {
  try {
    return index_->search(arena_, question, topic, settings_.strictness);
  } catch (const Failure& failure) {
    if (failure.status != THIMBLE_INPUT_TOO_LONG) throw;
    return std::nullopt;
  }
}

Answer Answerer::answer(std::span<const std::string> questions) const {
  const std::string& question = questions.back();
  const std::string_view topic = topic_of(questions.first(questions.size() - 1));
  const bool is_sure = !topic.empty() && follows_up(question, index_->language());
  std::optional<Found> in_context = is_sure ? follow_up(question, topic) : std::nullopt;
  Found found =
      in_context ? *in_context : index_->search(arena_, question, {}, settings_.strictness);
  if (!found.answered && in_context) {
    // Its pronoun may have stood for nothing.
    const Found alone = index_->search(arena_, question, {}, settings_.strictness + kDoubtOfCue);
    if (alone.answered) {
      found = alone;
      in_context.reset();
    }
  } else if (!found.answered && !topic.empty() && may_follow_up(question)) {
    in_context = follow_up(question, topic);
    if (in_context) found = *in_context;
  }

  Answer made{found.answered, static_cast<double>(found.score)};
  made.question = in_context ? join(topic, ' ', question) : question;
  for (const thimble_source& source : std::span(found.sources, found.source_count)) {
    made.nearest.push_back(copy_of(source));
  }
  const thimble_source& best = found.sources[0];
  made.text = found.answered ? join(view_of(best.lead_in), best.lead_in.size > 0 ? "\n" : "",
                                    view_of(best.quote))
                             : settings_.no_answer.value_or(usual_no_answer(index_->language()));
  return made;
}

}  // namespace thimble::tools
