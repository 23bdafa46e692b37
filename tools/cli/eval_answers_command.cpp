// eval answers.
#include <iostream>

#include "runtime/search/index.hpp"
#include "tools/cli/document_chat.hpp"
#include "tools/index/scoring.hpp"
#include "tools/util/format.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {
namespace {

struct Trial {
  LabelledQuestion question;
  Answer answer;
  std::string reply;
  Mark mark;

  [[nodiscard]] bool is_answerable() const { return !question.answers.empty(); }
  [[nodiscard]] bool is_wrong() const { return answer.is_answered && !mark.is_right; }

  // Null unless it is a miss.
  [[nodiscard]] const char* miss() const {
    if (!is_answerable()) return answer.is_answered ? "answered, though it has no answer" : nullptr;
    if (!answer.is_answered) return "declined, though it has an answer";
    if (mark.is_right) return nullptr;
    return mark.is_found ? "the answer is in a source, but not in the reply"
                         : "no source has the answer";
  }
};

// Such a question can only count as a miss, which would be the label's fault.
void warn_of_absent_answers(std::span<const LabelledQuestion> questions, const HostedIndex& index) {
  const std::string documents = comparable(index.inside().text);
  for (const LabelledQuestion& question : questions) {
    const auto is_there = [&](const std::string& answer) {
      return documents.find(comparable(answer)) != std::string::npos;
    };
    if (question.answers.empty() || std::ranges::any_of(question.answers, is_there)) continue;
    warn(join("no document has the words \"", question.answers[0], "\", which are to answer \"",
              question.asked.back(), '"'));
  }
}

class Scorecard {
 public:
  explicit Scorecard(std::vector<Trial> trials) : trials_(std::move(trials)) {
    for (const Trial& trial : trials_) {
      ++(trial.is_answerable() ? answerable_ : unanswerable_);
      if (trial.mark.is_found) ++found_;
      if (trial.mark.is_right) ++right_;
      if (trial.answer.is_answered) ++shown_;
      if (!trial.is_answerable() && !trial.answer.is_answered) ++declined_;
      if (trial.is_wrong()) ++wrong_;
    }
  }

  void print() const {
    for (const Trial& trial : trials_) {
      if (trial.miss() == nullptr) continue;
      const Source& nearest = trial.answer.nearest[0];
      std::cout << trial.answer.question << "\n  " << trial.miss() << " (score "
                << fixed(trial.answer.score, 1) << ")\n";
      if (trial.is_answerable()) std::cout << "  wanted:  " << trial.question.answers[0] << '\n';
      std::cout << (trial.answer.is_answered ? "  reply:   " : "  nearest: ")
                << json_text(json::string(trial.answer.is_answered ? trial.reply : nearest.quote))
                << "\n  from:    " << nearest.file << ": " << nearest.heading << "\n\n";
    }
    print_table({share_row("found: a source has the answer", found_, answerable_),
                 share_row("right: the reply has it", right_, answerable_),
                 share_row("declined, of those with no answer", declined_, unanswerable_),
                 share_row("wrong, of the replies shown", wrong_, shown_)});
    std::cout << '\n';
    Table others = {{"--strictness", "found", "declined"}};
    for (const double strictness : {-4, -2, -1, 0, 1, 2, 4}) others.push_back(row_at(strictness));
    print_table(others);
  }

  [[nodiscard]] json::object as_json() const {
    json::array results;
    json::array misses;
    for (const Trial& trial : trials_) {
      json::object result = trial.answer.fields(trial.reply != trial.answer.text);
      result["question"] = trial.question.asked.back();
      result["text"] = trial.reply;
      result["score"] = trial.answer.score;
      result["answerable"] = trial.is_answerable();
      result["among_nearest"] = trial.mark.is_among_nearest;
      result["found"] = trial.mark.is_found;
      result["right"] = trial.mark.is_right;
      results.push_back(std::move(result));
      if (trial.miss() == nullptr) continue;
      misses.push_back(
          json::object{{"question", trial.question.asked.back()}, {"why", trial.miss()}});
    }
    return {{"answerable", answerable_},
            {"unanswerable", unanswerable_},
            {"found", found_},
            {"right", right_},
            {"declined", declined_},
            {"wrong", wrong_},
            {"shown", shown_},
            {"misses", std::move(misses)},
            {"results", std::move(results)}};
  }

 private:
  static std::string percent(size_t count, size_t all) {
    return all == 0 ? "-"
                    : fixed(100.0 * static_cast<double>(count) / static_cast<double>(all), 0) + '%';
  }

  static std::vector<std::string> share_row(const char* label, size_t count, size_t all) {
    return {label, join(count, " of ", all), percent(count, all)};
  }

  [[nodiscard]] std::vector<std::string> row_at(double strictness) const {
    size_t found = 0;
    size_t declined = 0;
    for (const Trial& trial : trials_) {
      const bool is_answered = trial.answer.score >= strictness;
      if (is_answered && trial.mark.is_among_nearest) ++found;
      if (!is_answered && !trial.is_answerable()) ++declined;
    }
    return {fixed(strictness, 0), percent(found, answerable_), percent(declined, unanswerable_)};
  }

  std::vector<Trial> trials_;
  size_t answerable_ = 0, unanswerable_ = 0;
  size_t found_ = 0, right_ = 0, declined_ = 0, wrong_ = 0, shown_ = 0;
};

}  // namespace

void eval_answers_command(const Flags& flags) {
  const std::string file = flags.prompt.file.value_or("");
  const std::vector<LabelledQuestion> questions = read_questions(file);
  DocumentChat chat(flags);
  warn_of_absent_answers(questions, chat.answerer().index());
  std::vector<Trial> trials;
  for (Progress progress("asking", questions.size());
       const LabelledQuestion& question : questions) {
    try {
      Answer answer = chat.answerer().answer(question.asked);
      std::string reply = chat.reply_to(answer);
      const Mark marked = mark(question, answer, reply);
      trials.push_back({question, std::move(answer), std::move(reply), marked});
    } catch (const Failure& failure) {
      fail(file, ", question ", trials.size() + 1, ": ", failure.what());
    }
    progress.add(1);
  }
  const Scorecard card(std::move(trials));
  if (flags.json) {
    print_json(card.as_json());
  } else {
    card.print();
  }
}

}  // namespace thimble::tools
