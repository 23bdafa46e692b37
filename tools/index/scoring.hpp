// An operator's questions with their answers, and how a reply to one is marked.
#pragma once

#include "tools/index/answerer.hpp"

namespace thimble::tools {

struct LabelledQuestion {
  std::vector<std::string> asked;    // an earlier question, if there is one, and then this one
  std::vector<std::string> answers;  // phrases, any of which is right; none if it has no answer
};

// JSON Lines, a JSON list, or CSV under a header. docs/kiosk.md has the forms.
std::vector<LabelledQuestion> read_questions(const Path& path);

// The form in which texts are compared: case, and the kind of white space, apostrophe or dash, are
// lost.
std::string comparable(std::string_view text);

struct Mark {
  bool is_among_nearest = false;  // whether or not it was answered
  bool is_found = false;          // a source that was shown has an answer
  bool is_right = false;          // the reply has one
};

Mark mark(const LabelledQuestion& question, const Answer& answer, std::string_view reply);

}  // namespace thimble::tools
