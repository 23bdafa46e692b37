#include "tools/documents/language.hpp"

#include "tests/documents/reading.hpp"

namespace thimble::testing {
namespace {

constexpr const char* kEnglishText =
    "The park is open every day from nine in the morning until the sun goes down. Dogs are "
    "welcome on all the paths, but they have to be kept on a lead near the lake.";

Strings language_codes(const std::vector<Passage>& passages) {
  Strings codes;
  for (const tools::LanguageShare& share : tools::languages_of(passages)) {
    codes.push_back(share.code);
  }
  return codes;
}

TEST_CASE("one German file shows up among many English ones") {
  std::vector<Passage> passages(50, {.file = "en.md", .text = kEnglishText});
  passages.push_back(
      {.file = "de.md",
       .text = "Der Park ist jeden Tag von neun Uhr bis zum Sonnenuntergang geöffnet. Hunde sind "
               "auf allen Wegen willkommen, müssen aber am See an der Leine geführt werden."});
  const std::vector<tools::LanguageShare> shares = tools::languages_of(passages);
  REQUIRE(shares.size() == 2);
  CHECK(shares[0].code == "en");
  CHECK(shares[0].share > 0.9);
  CHECK(shares[1].code == "de");
  CHECK(shares[1].name == "German");
}

TEST_CASE("a language that is written without spaces is found") {
  CHECK(language_codes(
            {{.text = "公園は毎日9時から日没まで開いています。犬はすべての道で歓迎されますが、"
                      "湖の近くではリードにつないでください。"}}) == Strings{"ja"});
}

TEST_CASE("names, code and short texts are no other language") {
  for (const char* text :
       {"Giuseppe Esposito, Francesca Bianchi, Alessandro Romano, Giovanni Colombo, Chiara Ricci, "
        "Lorenzo Marino, Valentina Greco, Matteo Bruno, Federica Gallo, Leonardo Conti",
        "for (size_t i = 0; i < n; ++i) { dst[i] = vld1q_f32(src + idx_len); memcpy(buf, ptr); }",
        "Menu: pasta al forno", ""}) {
    for (const std::string& code : language_codes({{.text = text}})) CHECK(code == "en");
  }
  CHECK(tools::languages_of({}).empty());
}

}  // namespace
}  // namespace thimble::testing
