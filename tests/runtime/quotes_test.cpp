// What of a passage can be quoted, and which questions follow up on the one before.
#include "tools/index/quotes.hpp"

#include <doctest/doctest.h>

#include "tests/support/encoders.hpp"
#include "tools/index/follow_up.hpp"

namespace thimble::testing {
namespace {

using tools::Quotable;
using tools::Sentence;

std::string part_of(const Passage& passage, Sentence part) {
  return passage.text.substr(part.begin, part.end - part.begin);
}

// With a bar between the quotes. One from a list starts with its lead-in, in brackets.
std::string quotes_in(const std::string& text) {
  const Passage passage = passage_of("", text);
  std::string all;
  for (const Quotable& each : tools::quotables_of(passage)) {
    if (!all.empty()) all += " | ";
    if (each.is_listed) all += '[' + (each.lead_in ? part_of(passage, *each.lead_in) : "") + "] ";
    all += part_of(passage, each.text);
  }
  return all;
}

Passage random_passage(core::Random& random) {
  constexpr std::array kStarts = {"", "", "", "- ", "- ", "12. ", "  - "};
  constexpr std::array kEndings = {".", ".", ":", "?", "", ". Dogs too."};
  std::string text = "Start.";
  for (uint32_t lines = below(40, random); lines > 0; --lines) {
    text += tools::join('\n', pick(kStarts, random), "Caf", std::string(below(300, random), 'e'));
    text += pick(kEndings, random);
  }
  return passage_of("", text);
}

}  // namespace

TEST_CASE("prose is quoted two sentences at a time, unless they are long") {
  CHECK(quotes_in("Come in.") == "Come in.");
  CHECK(quotes_in("Come in. Sit down.\nEat up.") == "Come in. Sit down. | Sit down.\nEat up.");
  const std::string wordy = 'A' + std::string(230, 'h') + '.';
  CHECK(quotes_in(wordy + ' ' + wordy) == wordy + " | " + wordy);
}

TEST_CASE("the rows of a table are quoted one at a time") {
  CHECK(quotes_in("Adult: 5\nChild: 2") == "Adult: 5 | Child: 2");
}

TEST_CASE("an item has the lead-in of its list, and a colon goes on to the whole list") {
  CHECK(quotes_in("Do not:\n- swim\n- fish\nThank you.") ==
        "Do not:\n- swim\n- fish | [Do not:] - swim | [Do not:] - fish | Thank you.");
  CHECK(quotes_in("1. Pay\n2. Park") == "[] 1. Pay | [] 2. Park");
}

TEST_CASE("a quote from within an item starts with that item") {
  CHECK(quotes_in("- Dogs:\n  - no lake\n  - no café\n- Cats") ==
        "[] - Dogs:\n  - no lake\n  - no café | [] - Dogs:\n  - no lake | "
        "[] - Dogs:\n  - no lake\n  - no café | [] - Cats");
}

TEST_CASE("a question is quoted with its own answer, and with no other") {
  CHECK(quotes_in("Come in. May I swim? No.") == "Come in. | May I swim? No.");
  CHECK(quotes_in("Fish? Yes.\nSwim？ No. Sorry.") ==
        "Fish? Yes. | Swim？ No. | Swim？ No. Sorry.");
  CHECK(quotes_in("Boats?\nCamping?\nNever.") == "Boats? | Camping?\nNever.");
  CHECK(quotes_in("What now?\nBring:\n- tea").starts_with("What now?\nBring:\n- tea |"));
}

TEST_CASE("a list with no colon has the whole paragraph before it as its lead-in") {
  CHECK(quotes_in("These are banned. Thanks.\n- dogs")
            .ends_with("[These are banned. Thanks.] - dogs"));
}

TEST_CASE("a quote goes on to an exception that follows it, and to its footnote") {
  CHECK(quotes_in("- Dogs are fine\n- Except in May\n- Cats")
            .starts_with("[] - Dogs are fine\n- Except in May |"));
  CHECK(quotes_in("Sauna: free*\nPool: 5\n* For members") ==
        "Sauna: free*\nPool: 5\n* For members | Pool: 5 | * For members");
}

TEST_CASE("at most 16 quotes of whole sentences cover any passage, with lead-ins before them") {
  core::Random random(1);
  size_t most = 0;
  for (int round = 0; round < 100 * test_scale(); ++round) {
    const Passage passage = random_passage(random);
    const std::vector<Quotable> quotes = tools::quotables_of(passage);
    CAPTURE(passage.text);
    most = std::max(most, quotes.size());
    for (const Sentence sentence : passage.sentences) {
      CHECK(std::ranges::any_of(quotes, [&](const Quotable& each) {
        return each.text.begin <= sentence.begin && sentence.end <= each.text.end;
      }));
    }
    for (const Quotable& each : quotes) {
      CHECK(std::ranges::count(passage.sentences, each.text.begin, &Sentence::begin) == 1);
      CHECK(std::ranges::count(passage.sentences, each.text.end, &Sentence::end) == 1);
      CHECK(each.is_listed == (passage.text[each.text.begin] != 'C' &&
                               passage.text[each.text.begin] != 'D' && each.text.begin > 0));
      CHECK(each.lead_in.has_value() == each.is_listed);
      CHECK(each.lead_in.value_or(Sentence{}).end <= each.text.begin);
    }
  }
  CHECK(most == core::kMostQuotes);
}

TEST_CASE("a short question follows up if it opens as one does, or has a pronoun") {
  for (const std::string question : {"And on Monday?", "WHAT ABOUT dogs", "How much is it?"}) {
    CHECK_MESSAGE(tools::follows_up(question, ""), question);
  }
  for (const std::string question :
       {"", "Are dogs and cats allowed?", "Android app?", "What is the price?",
        "Is there an item for kids?", "Is it OK to play music?", "Do they have showers?"}) {
    CHECK_MESSAGE(!tools::follows_up(question, "en"), question);
  }
}

TEST_CASE("a follow-up is known by the words of the documents' own language") {
  CHECK(tools::follows_up("Und am Montag?", "de"));
  CHECK(tools::follows_up("¿Y el lunes?", "es"));
  CHECK(tools::follows_up("Combien coûte ça ?", "fr"));
  CHECK(tools::follows_up("Ça coûte combien ?", "fr"));
  CHECK_FALSE(tools::follows_up("Und am Montag?", "en"));
  CHECK_FALSE(tools::follows_up("And on Monday?", "fi"));
}

TEST_CASE("a question of more than ten words stands alone") {
  const std::string ten = "And may we bring a dog to the lake today";
  CHECK(tools::follows_up(ten + '?', "en"));
  CHECK_FALSE(tools::may_follow_up(ten + " please?"));
  CHECK_FALSE(tools::follows_up(ten + " please?", "en"));
}

}  // namespace thimble::testing
