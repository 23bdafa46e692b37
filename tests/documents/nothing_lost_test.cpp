// Seeded documents, in which every word is different so that each can be looked for.
#include "runtime/base/utf8.hpp"
#include "tests/documents/reading.hpp"
#include "tests/support/seeded.hpp"

namespace thimble::testing {
namespace {

class SeededDocument {
 public:
  explicit SeededDocument(uint64_t seed) : random_(seed) {}

  // Each "%" in a form stands for some words.
  std::string write(std::span<const std::string_view> forms) {
    std::string text;
    for (uint32_t blocks = 1 + below(20, random_); blocks > 0; --blocks) {
      for (const char c : pick(forms, random_)) text += c == '%' ? phrase() : std::string(1, c);
    }
    return text;
  }

  const Strings& words() const { return words_; }

 private:
  std::string phrase() {
    constexpr const char* kGaps[] = {" ", " ", " ", ". ", ", ", "。", "? ", ": ", " é ", " e.g. "};
    std::string text;
    for (uint32_t count = 1 + below(below(6, random_) == 0 ? 90 : 5, random_); count > 0; --count) {
      words_.push_back(tools::join(below(2, random_) == 0 ? "W" : "w", words_.size(), "x"));
      text += words_.back() + (count > 1 || below(3, random_) == 0 ? pick(kGaps, random_) : "");
    }
    return text;
  }

  core::Random random_;
  Strings words_;
};

bool is_valid_text(std::string_view text) { return core::valid_utf8_size(text) == text.size(); }

bool is_well_formed(const Passage& passage, size_t passage_bytes) {
  const std::string_view text = passage.text;
  size_t at = 0;
  for (const auto [begin, end] : passage.sentences) {
    if (begin < at || end <= begin || end > text.size()) return false;
    const std::string_view sentence = text.substr(begin, end - begin);
    if (!tools::is_blank(text.substr(at, begin - at)) || !is_valid_text(sentence) ||
        core::trimmed(sentence) != sentence || mentions(sentence, "\n")) {
      return false;
    }
    at = end;
  }
  return at > 0 && at == text.size() && text.size() <= passage_bytes &&
         is_valid_text(passage.heading);
}

void check_nothing_is_lost(const std::string& name, std::span<const std::string_view> forms) {
  constexpr size_t kSizes[] = {100, 250, 600};
  for (int seed = 0; seed < 40 * test_scale(); ++seed) {
    CAPTURE(seed);
    SeededDocument document(static_cast<uint64_t>(seed));
    const std::string text = document.write(forms);
    const size_t passage_bytes = kSizes[seed % 3];
    std::string all;
    for (const Passage& passage : passages_in(name, text, passage_bytes)) {
      REQUIRE_MESSAGE(is_well_formed(passage, passage_bytes), passage.text);
      all += passage.heading + "\n" + passage.text + "\n";
    }
    for (const std::string& word : document.words()) REQUIRE_MESSAGE(mentions(all, word), word);
  }
}

TEST_CASE("no word of plain text is lost") {
  constexpr std::string_view kForms[] = {
      "%\n",    "%\n\n",   "%:\n",   "%\n====\n", "%\n----\n\n",   "# %\n",        "- %\n",
      "1. %\n", "  - %\n", "   %\n", "%\n\f",     "```\n%\n```\n", "%::\n\n  %\n", "•\n\n%\n"};
  check_nothing_is_lost("a.txt", kForms);
}

TEST_CASE("no word of Markdown is lost") {
  constexpr std::string_view kForms[] = {
      "%\n",   "%\n\n",    "%:\n\n", "# %\n",         "### %\n",       "\n**%**\n\n",
      "- %\n", "  1. %\n", "> %\n",  "```\n%\n```\n", "[%](a.html)\n", "\n|%|%|\n|-|-|\n|%|%|\n\n"};
  check_nothing_is_lost("a.md", kForms);
}

TEST_CASE("no word of HTML is lost") {
  constexpr std::string_view kForms[] = {
      "<p>%",
      "%<br>",
      "<h1>%</h1>",
      "<h3>%</h3>",
      "<p><b>%</b></p>",
      "<ul><li>%<ol><li>%<li><p>%<p>%</ol>%</ul>",
      "<dl><dt>%<dd>%<dt>%</dl>",
      "<details><summary>%</summary>%</details>",
      "<pre>%\n  %</pre>",
      "<table><caption>%</caption><tr><th>%<th>%<th>%<tr><td>%<td>%</table>",
      "<table><tr><th colspan=2>%<th>%<tr><td rowspan=3>%<td>%<tr><td colspan=3>%</table>",
      "<table><tr><th>%<th>%<tr><th>%<th>%</table>"};
  check_nothing_is_lost("a.html", kForms);
}

TEST_CASE("any mixture of markup gives well-formed passages of any size") {
  constexpr std::string_view kForms[] = {"%",
                                         "\n",
                                         "\n\n",
                                         "\f",
                                         "\t",
                                         " ",
                                         "- ",
                                         "123456789. ",
                                         "# ",
                                         "---\n",
                                         "```",
                                         "|",
                                         ":",
                                         ".",
                                         "\"",
                                         ",",
                                         "**",
                                         "😀",
                                         "<table>",
                                         "<tr>",
                                         "<td>",
                                         "<th>",
                                         "<ol>",
                                         "<li>",
                                         "</ol>",
                                         "<dl><dt>",
                                         "<dd>",
                                         "<h2>",
                                         "<b>",
                                         "<pre>",
                                         "<",
                                         "<!--",
                                         "<select>",
                                         "<math>",
                                         "<template>",
                                         "•",
                                         "\x01",
                                         "<br>",
                                         "</table>",
                                         "<a href=tel:>",
                                         "<details><summary>",
                                         "<td rowspan=0 colspan=9>"};
  const CaughtNotes notes;
  for (int seed = 0; seed < 60 * test_scale(); ++seed) {
    CAPTURE(seed);
    SeededDocument document(static_cast<uint64_t>(seed));
    std::string text = "Start";
    for (int part = 0; part < 4; ++part) text += document.write(kForms);
    const size_t passage_bytes = tools::kSmallestPassageBytes + static_cast<size_t>(seed % 60);
    for (const char* name : {"a.txt", "a.md", "a.html", "a.csv"}) {
      std::vector<Passage> passages;
      const std::string refusal =
          refusal_of([&] { passages = passages_in(name, text, passage_bytes); });
      REQUIRE_MESSAGE((refusal.empty() || mentions(refusal, "never closed")), refusal);
      for (const Passage& passage : passages) {
        REQUIRE_MESSAGE(is_well_formed(passage, passage_bytes), passage.text);
      }
    }
  }
}

}  // namespace
}  // namespace thimble::testing
