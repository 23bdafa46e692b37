// Which encoders suit some documents, and what is known of the default ones.
#pragma once

#include "tools/documents/language.hpp"

namespace thimble::tools {

struct EncoderPair {
  std::string_view embedder, reranker;  // their names on the hub
  std::string_view languages;           // ISO 639 codes, each followed by a space
  // docs/search.md says how these were measured.
  float threshold;
  float lone_threshold;  // with no reranker
};

const EncoderPair& multilingual_encoders();
// The English ones, unless a tenth of the text is in other languages.
const EncoderPair& encoders_for(std::span<const LanguageShare> languages);

// These two take the names that encoders were packed under; the reranker's is empty if there is
// none. For any but the defaults, the first says that its threshold is only a guess.
float threshold_for(std::string_view embedder, std::string_view reranker);
void warn_of_unknown_languages(std::string_view embedder, std::string_view reranker,
                               std::span<const LanguageShare> languages);

}  // namespace thimble::tools
