#include "tests/documents/reading.hpp"

namespace thimble::testing {
namespace {

TEST_CASE("Markdown leaves no inline markup, and keeps what only looks like it") {
  CHECK(outline_of("a.md", "*See* [the `map`](m.png) &amp; **go**<br>now<!-- soon -->.") ==
        "See the map & go\nnow.");
  CHECK(outline_of("a.md", "Write <your name>, <title> or List<String>, 9~17 and 10~16.") ==
        "Write <your name>, <title> or List<String>, 9~17 and 10~16.");
  CHECK(outline_of("a.md", "It costs ~~£5~~ £7.") == "It costs [deleted: £5] £7.");
}

TEST_CASE("front matter gives only its title, and a rule at the top is not front matter") {
  CHECK(outline_of("a.md", "---\ntitle: \"Park\"\ntags:\n  - a\n---\n## Fees\nNone.") ==
        "[Park › Fees] None.");
  CHECK(outline_of("a.md", "title: Park\n---\n# Park\nOpen.") == "[Park] Open.");
  CHECK(outline_of("a.md", "---\nThe park is open.\n\n---\nCome.") == "The park is open.\nCome.");
}

TEST_CASE("wrapped lines are joined, and hours and addresses stay lines") {
  for (const char* name : {"a.md", "a.txt"}) {
    CHECK(
        outline_of(name, "The park lies on the northern shore of Lake\nConstance and is\nfree.") ==
        "The park lies on the northern shore of Lake Constance and is free.");
    for (const char* lines : {"Mill Park\n2 Mill Lane\nLeeds LS1 4AB\nwww.example.org",
                              "Monday to Friday: 9:00 to 17:00, last entry 16:30\nSunday: closed.",
                              "lundi 9h-17h\nmardi 9h-12h"}) {
      CHECK(outline_of(name, lines) == lines);
    }
  }
}

TEST_CASE("code keeps its lines and their indentation") {
  CHECK(outline_of("a.md", "Run:\n```\nif a:\n    b  # c\n```") == "Run:\nif a:\n    b  # c");
}

TEST_CASE("control characters and overrides of direction are removed") {
  CHECK(outline_of("a.txt", "Red\x1B[31m \xE2\x80\xAE!gate\xE2\x80\xAC\x07.") == "Red !gate.");
  CHECK(outline_of("a.html", "<h1>A&#27;B</h1>C&#x202E;D&nbsp;E&#150;F") == "[AB] CD E–F");
}

TEST_CASE("plain text has underlined, marked and implied headings") {
  CHECK(
      outline_of("a.txt", "Park\n====\n\nFees\n----\nNone.\n\nDogs\n\nOn a lead.\n\n# Map\nAsk.") ==
      "[Park › Fees] None.\n\n[Park › Fees › Dogs] On a lead.\n\n[Map] Ask.");
  CHECK(
      outline_of("a.txt", "1. Visits\n\n1.1 Fees\nThere are none.\nDogs\nThey are welcome.") ==
      "[1. Visits › 1.1 Fees] There are none.\n\n[1. Visits › 1.1 Fees › Dogs] They are welcome.");
  CHECK(outline_of("a.txt", "Come in.\n\nClosed on Mondays") == "Come in.\nClosed on Mondays");
}

TEST_CASE("pages lose their numbers and running headers, and a sentence goes on over them") {
  CHECK(outline_of("a.txt",
                   "Guide\n\nThe gate by the old mill is closed\n\n1\n\fGuide\n\nin winter.\n\n2\n"
                   "\fGuide\n\n•\n\nNo dogs.\n\n3\n\f") ==
        "[Guide] The gate by the old mill is closed in winter.\n- No dogs.");
}

TEST_CASE("a page's scripts, menus, contents and hidden parts are dropped") {
  CHECK(outline_of("a.html",
                   "<title>Park</title><style>p{}</style><script>a('<p>')</script><nav>Home</nav>"
                   "<h2>Contents</h2><ul><li><a href=#a>Fees</a><li><a href=#b>Map</a></ul>"
                   "<h2>Fees<a href=#a>¶</a></h2><p hidden>Old<p style='display: none'>Old</p>"
                   "<template>Old</template><svg><text>Old</text></svg><p>None."
                   "<footer>2 Mill Lane</footer>") == "[Park › Fees] None.\n2 Mill Lane");
}

TEST_CASE("an address that a link does not show is kept") {
  CHECK(outline_of("a.html",
                   "<a href='mailto:a%40b.org?subject=x'>Write</a> or call "
                   "<a href=tel:+441132460000>0113 246 0000</a>") ==
        "Write (a@b.org) or call 0113 246 0000");
}

TEST_CASE("bold lines, summaries, captions and terms head what follows them") {
  CHECK(outline_of("a.html",
                   "<p><b>Fees</b><p>None.<p><b>Do not swim.</b>"
                   "<details><summary>Dogs?</summary>Yes.</details>"
                   "<dl><dt>Monday<dd>9 to 5</dl>"
                   "<table><caption>Buses</caption><tr><td>A<td>9:00</table>") ==
        "[Fees] None.\nDo not swim.\n\n[Fees › Dogs?] Yes.\n\n[Fees] Monday: 9 to 5\n\n"
        "[Fees › Buses] A: 9:00");
}

TEST_CASE("XHTML's empty elements do not swallow the page") {
  CHECK(outline_of("a.xhtml", "<head><title/><script src='a'/></head><p>Open.</p>") == "Open.");
}

TEST_CASE("each row of a table can be read alone") {
  CHECK(outline_of("a.md",
                   "Hours:\n|Day|Opens|Closes|\n|-|-|-|\n|Monday|9:00|17:00|\n|Sunday||12:00|") ==
        "Hours:\nDay: Monday; Opens: 9:00; Closes: 17:00\nDay: Sunday; Closes: 12:00");
  CHECK(outline_of("a.html",
                   "<table><tr><th rowspan=2>Site<th colspan=2>Fee<tr><th>adult<th>child"
                   "<tr><td rowspan=2>Mill<td>5<td>2<tr><td colspan=2>free</table>") ==
        "Site: Mill; Fee adult: 5; Fee child: 2\nSite: Mill; Fee adult, Fee child: free");
}

TEST_CASE("with no header, an empty cell keeps its place") {
  CHECK(outline_of("a.html", "<table><tr><td>Sunday<td><td>12:00<td></table>") ==
        "Sunday: –; 12:00");
}

TEST_CASE("a table that only lays out a page is read as blocks") {
  CHECK(outline_of("a.html", "<table><tr><td><h2>Fees</h2>None.<td><p>Come.</table>") ==
        "[Fees] None.\nCome.");
}

TEST_CASE("a panel that a button opens is kept, and so is a tick in a table") {
  CHECK(outline_of("a.html",
                   "<button aria-expanded=false>Boats?</button> <div hidden>Yes.</div>"
                   "<div hidden>Old</div>") == "Boats?\nYes.");
  CHECK(outline_of("a.html",
                   "<table><tr><td>Lift<td><i class='fa fa-check' aria-hidden=true></i>"
                   "<tr><td>Ramp<td>No</table>") == "Lift: ✓\nRamp: No");
}

TEST_CASE("separated values are a table, whatever separates them") {
  const std::string row = "Item: Tea, \"large\"; Price: 2,50; 2026: 3";
  CHECK(outline_of("a.csv", "Item,Price,2026\n\"Tea, \"\"large\"\"\",\"2,50\",3\n") == row);
  CHECK(outline_of("a.csv", "Menu;;\n\nItem;Price;2026\nTea, \"large\";2,50;3") == "Menu\n" + row);
  CHECK(outline_of("a.csv", "Monday,Closed\nTuesday,10-17") == "Monday: Closed\nTuesday: 10-17");
  CHECK_FALSE(mentions(outline_of("a.csv", "Monday,9,17\nTuesday,10,18"), "Monday: Tuesday"));
  CHECK(outline_of("a.tsv", "Monday\t9 to 5\nSunday\tclosed") == "Monday: 9 to 5\nSunday: closed");
  CHECK(mentions(refusal_of([] { passages_in("a.csv", "a,b\n\"c,d"); }), "row 2 is never closed"));
}

TEST_CASE("markup that would take too long to parse is refused by name") {
  const auto refusal = [](const char* name, const std::string& content) {
    return refusal_of([&] { passages_in(name, content); });
  };
  CHECK(mentions(refusal("a.html", times(100'000, "<div>")), "a.html: its elements"));
  CHECK(mentions(refusal("a.md", times(1000, ">") + " a"), "a.md: its elements"));
  CHECK(mentions(refusal("a.html", "<p" + times(1000, " a") + ">"), "attributes"));
  CHECK(mentions(refusal("a.md", times(300, "|a") + "\n" + times(300, "|-")), "200 columns"));
  // Each paragraph opens all the unclosed elements again.
  std::string unclosed = "<p>";
  for (int i = 0; i < 300; ++i) unclosed += tools::join("<b id=", i, ">");
  CHECK(mentions(refusal("a.html", unclosed + times(1000, "<p>x")), "too much time or memory"));
  CHECK(refusal("a.html", times(380, "<div>") + "Deep.").empty());
  CHECK(refusal("a.html", "<ul>" + times(1000, "<li><p><font size=2>Never closed.")).empty());
}

TEST_CASE("misplaced MathML does not stop the parser") {
  for (const std::string start : {"", "<!-- a --!>"}) {
    CHECK(mentions(outline_of("a.html", start + "<table><math><mi><![CDATA[y]]>x</table>"), "x"));
    CHECK(mentions(outline_of("a.html", start + "x<table><math><td><mi><select></table>"), "x"));
  }
}

}  // namespace
}  // namespace thimble::testing
