#include "tools/documents/sentences.hpp"

#include "tests/documents/reading.hpp"

namespace thimble::testing {
namespace {

// `marked` has a "|" at the end of each sentence but the last.
void check_sentences(const std::string& marked) {
  std::string line = marked;
  std::erase(line, '|');
  std::string found = line;
  const std::vector<std::string_view> sentences = tools::reading::sentences_of(line);
  for (size_t i = sentences.size() - 1; i-- > 0;) {
    found.insert(static_cast<size_t>(sentences[i].data() - line.data()) + sentences[i].size(), "|");
  }
  CHECK(found == marked);
}

TEST_CASE("a sentence ends at its mark, with the quotes and brackets that close it") {
  check_sentences("Is it open?| Yes!| He said \"Come in.\"| (It is free.)| 20 people fit.");
  check_sentences("Er sagte: „Nein.“| Dann ging er.");
  check_sentences("Il a dit : « Non. »| Puis il est parti.");
  check_sentences("It costs 3.50 at example.com.| The room is no. 4.| Dogs?| No.| Cats are fine.");
}

TEST_CASE("abbreviations, initials and ordinals do not end a sentence") {
  check_sentences("Bring ID, e.g. A passport.| Ask Dr. Smith or J. R. Hartley of St. Ives.");
  check_sentences("Open 9 a.m. to 5 p.m. Monday to Friday.| Closed at 4 p.m.| Dogs are welcome.");
  check_sentences("The U.S. Forest Service runs it.| It is in the U.S.| The rest is not.");
  check_sentences("Am 3. Oktober gibt es z. B. Kuchen bzw. Eis.| Er kostet ca. 3 Euro.");
  check_sentences("Wir sind im 2. Hof, Hauptstr. 5.| Es gibt uns seit 1990.| Komm vorbei.");
  check_sentences("2.1. Scope of the rules.| The limit is 5.| Children count too.");
}

TEST_CASE("other scripts' full stops end a sentence") {
  check_sentences("公园九点开门。|可以带狗吗？|不可以！");
  check_sentences("「閉まっています。」と言いました。|明日は開きます。");
  check_sentences("पार्क खुला है।| कुत्ते मना हैं।");
}

TEST_CASE("an item's first sentence has its marker, and a row is one sentence") {
  const Passage passage =
      passages_in("a.md", "- No dogs. No cats.\n  1. Ever.\n\n|A|B|\n|-|-|\n|One. Two.|x|")[0];
  Strings sentences;
  for (const auto [begin, end] : passage.sentences) {
    sentences.push_back(passage.text.substr(begin, end - begin));
  }
  CHECK(sentences == Strings{"- No dogs.", "No cats.", "1. Ever.", "A: One. Two.; B: x"});
}

}  // namespace
}  // namespace thimble::testing
