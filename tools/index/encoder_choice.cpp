#include "tools/index/encoder_choice.hpp"

#include <array>
#include <cmath>

#include "tools/documents/characters.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

constexpr EncoderPair kEnglishPair = {"sentence-transformers/all-MiniLM-L6-v2",
                                      "cross-encoder/ms-marco-MiniLM-L6-v2", "en", 6.0F, 27.5F};
// The languages are those of the embedding model's card. Hebrew and Norwegian have two codes.
constexpr EncoderPair kMultilingualPair = {
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
    "ar bg ca cs da de el en es et fa fi fr gl gu he hi hr hu hy id it iw ja ka ko ku lt lv mk mn "
    "mr ms my nb nl no pl pt ro ru sk sl sq sr sv th tr uk ur vi zh",
    10.0F, 29.5F};
constexpr std::array kDefaultPairs = {&kEnglishPair, &kMultilingualPair};

// A folder that was cloned from the hub lacks the owner's name.
bool is_same_model(std::string_view name, std::string_view on_hub) {
  return name == on_hub || name == on_hub.substr(on_hub.find('/') + 1);
}

bool knows(const EncoderPair& pair, std::string_view code) {
  return reading::is_one_of(code.substr(0, code.find('-')), pair.languages);
}

}  // namespace

const EncoderPair& multilingual_encoders() { return kMultilingualPair; }

const EncoderPair& encoders_for(std::span<const LanguageShare> languages) {
  double all = 0;
  double foreign = 0;
  for (const LanguageShare& language : languages) {
    all += language.share;
    if (!knows(kEnglishPair, language.code)) foreign += language.share;
  }
  return foreign > all / 10 ? kMultilingualPair : kEnglishPair;
}

float threshold_for(std::string_view embedder, std::string_view reranker) {
  const auto threshold_of = [&](const EncoderPair& pair) {
    return reranker.empty() ? pair.lone_threshold : pair.threshold;
  };
  float guess = threshold_of(kEnglishPair);
  for (const EncoderPair* pair : kDefaultPairs) {
    const bool is_reranker = is_same_model(reranker, pair->reranker);
    if (is_reranker) guess = pair->threshold;
    if (is_same_model(embedder, pair->embedder) && (is_reranker || reranker.empty())) {
      return threshold_of(*pair);
    }
  }
  warn(
      "when to decline has been measured only for the default encoders. Find the right "
      "--strictness for these with `thimble eval answers`");
  return guess;
}

void warn_of_unknown_languages(std::string_view embedder, std::string_view reranker,
                               std::span<const LanguageShare> languages) {
  for (const LanguageShare& language : languages) {
    const std::string subject = join(std::max(std::lround(100 * language.share), 1L),
                                     "% of the documents' text is in ", language.name);
    bool is_vouched_for = language.code == "en";
    for (const EncoderPair* pair : kDefaultPairs) {
      const bool is_embedder = is_same_model(embedder, pair->embedder);
      if (!is_embedder && !is_same_model(reranker, pair->reranker)) continue;
      is_vouched_for |= is_embedder;
      if (knows(*pair, language.code)) continue;
      warn(join(subject, ", which ", is_embedder ? embedder : reranker,
                " does not know, so questions about it may be declined or badly answered",
                knows(kMultilingualPair, language.code) ? ". Index with --multilingual" : ""));
      is_vouched_for = true;
      break;
    }
    if (!is_vouched_for) warn(join(subject, "; make sure that ", embedder, " knows it"));
  }
}

}  // namespace thimble::tools
