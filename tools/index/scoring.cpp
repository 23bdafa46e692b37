#include "tools/index/scoring.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "tools/documents/characters.hpp"
#include "tools/documents/csv.hpp"

namespace thimble::tools {
namespace {

// `fields` are a question's keys or columns, each with its text.
LabelledQuestion labelled(const std::vector<std::pair<std::string, std::string>>& fields,
                          const std::string& place) {
  LabelledQuestion made;
  bool has_question = false;
  for (const auto& [name, text] : fields) {
    if (is_blank(text)) continue;
    if (name.starts_with("answer")) made.answers.push_back(text);
    if (name == "earlier") made.asked.insert(made.asked.begin(), text);
    if (name == "question") made.asked.push_back(text);
    has_question |= name == "question";
  }
  if (!has_question) fail(place, " has no question");
  return made;
}

LabelledQuestion from_json(const JsonView& entry) {
  if (entry["answers"].get() == nullptr && entry["answer"].get() == nullptr) {
    entry["answers"].refuse("is missing; give [] for a question that the documents do not answer");
  }
  std::vector<std::pair<std::string, std::string>> fields;
  for (const char* key : {"earlier", "question", "answer", "answers"}) {
    const JsonView given = entry[key];
    for (const JsonView& text : given.is_array() ? given.items() : std::vector{given}) {
      fields.emplace_back(key, text.string_or(""));
    }
  }
  return labelled(fields, entry.place() + " the entry");
}

std::vector<LabelledQuestion> from_json_lines(std::string_view text, const std::string& name) {
  std::vector<LabelledQuestion> questions;
  size_t number = 0;
  for (const std::string_view line : reading::split_at(text, '\n')) {
    ++number;
    if (!is_blank(line))
      questions.push_back(from_json(JsonDocument(line, join(name, ':', number)).root()));
  }
  return questions;
}

std::vector<LabelledQuestion> from_json_list(std::string_view text, const std::string& name) {
  const ParsedJson list(text);
  if (list.error()) fail(name, ": it is not valid JSON (", list.error().message(), ')');
  std::vector<LabelledQuestion> questions;
  for (const JsonView& entry : JsonView(&list.root(), name).items())
    questions.push_back(from_json(entry));
  return questions;
}

bool is_header(std::span<const std::string> columns) {
  const auto is_answer = [](const std::string& column) { return column.starts_with("answer"); };
  return std::ranges::count(columns, "question") == 1 && std::ranges::any_of(columns, is_answer);
}

std::vector<LabelledQuestion> from_csv(std::string_view text, const std::string& name) {
  const std::vector<reading::CellRow> rows = reading::csv_rows(text, name);
  // A title may stand above the header.
  std::vector<std::string> header;
  size_t first = 0;
  for (; !is_header(header); ++first) {
    if (first == rows.size()) {
      fail(name,
           ": it must be CSV with the columns \"question\" and \"answer\", or have a JSON "
           "object on each line");
    }
    header.clear();
    for (const reading::Cell& cell : rows[first]) header.push_back(reading::ascii_lower(cell.text));
  }
  std::vector<LabelledQuestion> questions;
  for (size_t number = first; number < rows.size(); ++number) {
    const std::string place = join(name, ", row ", number + 1);
    if (rows[number].size() > header.size()) fail(place, ": it has more cells than the header");
    std::vector<std::pair<std::string, std::string>> fields;
    for (const reading::Cell& cell : rows[number])
      fields.emplace_back(header[fields.size()], cell.text);
    questions.push_back(labelled(fields, place));
  }
  return questions;
}

// "No" is not in "not", nor "5 euros" in "15 euros".
bool has_whole_words(std::string_view text, std::string_view phrase) {
  const auto splits_word = [&](size_t at) {
    const auto is_part = [](char byte) { return std::isalnum(static_cast<uint8_t>(byte)) != 0; };
    return at > 0 && at < text.size() && is_part(text[at - 1]) && is_part(text[at]);
  };
  for (size_t at = text.find(phrase); at != std::string_view::npos;
       at = text.find(phrase, at + 1)) {
    if (!splits_word(at) && !splits_word(at + phrase.size())) return true;
  }
  return false;
}

bool has_an_answer(std::string_view text, const LabelledQuestion& question) {
  const std::string within = comparable(text);
  return std::ranges::any_of(question.answers, [&](const std::string& answer) {
    return has_whole_words(within, comparable(answer));
  });
}

}  // namespace

std::vector<LabelledQuestion> read_questions(const Path& path) {
  const std::string text = read_document(path);
  const char start = text[text.find_first_not_of(" \t\n")];
  const auto from_any_json = start == '[' ? from_json_list : from_json_lines;
  const auto read = start == '[' || start == '{' ? from_any_json : from_csv;
  std::vector<LabelledQuestion> questions = read(text, path.string());
  if (questions.empty()) fail(path.string(), ": it has no questions");
  return questions;
}

std::string comparable(std::string_view text) {
  constexpr auto kOptions = static_cast<utf8proc_option_t>(
      UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE | UTF8PROC_LUMP);
  utf8proc_uint8_t* folded = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                             std::ssize(text), &folded, kOptions);
  const std::unique_ptr<void, decltype(&std::free)> owner(folded, &std::free);
  if (size < 0) fail("a text cannot be compared: ", utf8proc_errmsg(size));
  return reading::clean_line(std::string(folded, folded + size));
}

Mark mark(const LabelledQuestion& question, const Answer& answer, std::string_view reply) {
  const bool is_among_nearest = std::ranges::any_of(answer.nearest, [&](const Source& source) {
    return has_an_answer(source.heading + '\n' + source.text, question);
  });
  return {is_among_nearest, answer.is_answered && is_among_nearest,
          answer.is_answered && has_an_answer(reply, question)};
}

}  // namespace thimble::tools
