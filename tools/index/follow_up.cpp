#include "tools/index/follow_up.hpp"

#include <algorithm>
#include <vector>

#include "runtime/search/words.hpp"
#include "tools/documents/characters.hpp"

namespace thimble::tools {
namespace {

constexpr size_t kLongestFollowUpWords = 10;

// Words that are also articles, or that start many a fresh question, are left out: "there", "es".
struct Cues {
  std::string_view language;
  std::vector<std::string_view> openings;
  std::string_view pronouns;
  std::vector<std::string_view> fresh_openings;  // whose pronoun stands for nothing
};

const std::vector<Cues>& all_cues() {
  static const std::vector<Cues> cues = {
      {"en",
       {"and", "or", "but", "what about", "how about", "what if"},
       "it its they them their that those these one ones he she him her then too",
       {"is it possible", "is it ok", "is it okay", "is it allowed", "is it safe", "is it true",
        "do they have"}},
      {"de",
       {"und", "oder", "aber", "was ist mit", "wie ist es mit"},
       "er ihn ihm dort dafür davon dazu damit dabei dann"},
      {"fr", {"et", "ou", "mais"}, "ça Ça cela celui celle ceux elle elles ils"},
      {"es", {"y", "o", "pero", "qué tal"}, "eso esa ese ello ella ellos ellas allí entonces"},
      {"it", {"e", "o", "ma", "invece"}, "quello quella quelli esso essa lì allora"},
      {"nl", {"en", "of", "maar", "hoe zit het met"}, "dat die ze hem daar daarvoor dan"}};
  return cues;
}

std::vector<std::string> words_in(std::string_view question) {
  std::vector<std::string> words;
  core::for_each_word(question,
                      [&](std::string_view word) { words.push_back(reading::ascii_lower(word)); });
  return words;
}

}  // namespace

bool may_follow_up(std::string_view question) {
  return words_in(question).size() <= kLongestFollowUpWords;
}

bool follows_up(std::string_view question, std::string_view language) {
  const auto cues =
      std::ranges::find(all_cues(), language.empty() ? "en" : language, &Cues::language);
  if (cues == all_cues().end() || !may_follow_up(question)) return false;
  std::string start;
  bool has_pronoun = false;
  for (const std::string& word : words_in(question)) {
    start += (start.empty() ? "" : " ") + word;
    if (std::ranges::count(cues->openings, start) > 0) return true;
    if (std::ranges::count(cues->fresh_openings, start) > 0) return false;
    has_pronoun |= reading::is_one_of(word, cues->pronouns);
  }
  return has_pronoun;
}

}  // namespace thimble::tools
