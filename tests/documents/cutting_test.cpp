#include "tests/documents/reading.hpp"

namespace thimble::testing {
namespace {

TEST_CASE("short paragraphs are joined, but never across a heading") {
  CHECK(outline_of("a.md", "# A\nOne.\n\nTwo.\n## B\nThree.\n# C\nFour.") ==
        "[A] One.\nTwo.\n\n[A › B] Three.\n\n[C] Four.");
}

TEST_CASE("a cut falls at a paragraph's end rather than within one") {
  CHECK(outline_of("a.md", "One is here. Two is here. Three is.\n\nFour is.", 40) ==
        "One is here. Two is here. Three is.\n\nFour is.");
}

TEST_CASE("a long paragraph or sentence is cut into even parts") {
  for (const char* unit : {"Twenty bytes a time. ", "and so on and so on ", "公园九点开门了"}) {
    const std::vector<Passage> passages = passages_in("a.md", times(31, unit));
    REQUIRE(passages.size() == 2);
    CHECK(passages[0].text.size() > 230);
    CHECK(passages[1].text.size() > 230);
  }
}

TEST_CASE("each part of a long list repeats its lead-in") {
  const std::string list = times(60, "- light a fire\n");
  for (const char* name : {"a.md", "a.txt"}) {
    const std::vector<Passage> passages = passages_in(name, "You may not:\n\n" + list, 200);
    CHECK(passages.size() > 4);
    for (const Passage& passage : passages)
      CHECK(passage.text.starts_with("You may not:\n- light"));
  }
}

TEST_CASE("each part of a nested list repeats the item that it is in") {
  const std::string text = "Rules:\n- Never:\n" + times(30, "  - swim here\n") + "\nThe end.";
  const std::vector<Passage> passages = passages_in("a.md", text, 150);
  for (const Passage& passage : passages) {
    if (mentions(passage.text, "swim"))
      CHECK(passage.text.starts_with("Rules:\n- Never:\n  - swim"));
  }
}

TEST_CASE("a lead-in does not outlive its list") {
  const std::string text = "You may not:\n\n- swim\n- fish\n\nYou may:\n\n" + times(20, "- walk\n");
  for (const Passage& passage : passages_in("a.md", text, 60)) {
    if (mentions(passage.text, "walk")) CHECK(mentions(passage.text, "You may:\n- walk"));
  }
}

TEST_CASE("each part of a long row says which row it is") {
  const std::string table = "|Trail|Notes|\n|-|-|\n|Lake|" + times(30, "It is steep. ") + "|";
  for (const Passage& passage : passages_in("a.md", table, 150)) {
    CHECK(passage.text.starts_with("Trail: Lake"));
  }
}

TEST_CASE("a heading with no text under it becomes text") {
  CHECK(outline_of("a.md", "# Park\n## Closed on Mondays\n## No dogs\n## Fees\nNone.") ==
        "[Park] Closed on Mondays\nNo dogs\n\n[Park › Fees] None.");
}

TEST_CASE("a long path of headings loses its outer levels, which become text") {
  const std::string outer(150, 'o');
  const std::string inner(100, 'i');
  CHECK(outline_of("a.md", "# " + outer + "\n## " + inner + "\nText.") ==
        "[" + inner + "] Text.\n\n" + outer);
}

}  // namespace
}  // namespace thimble::testing
