// Works out what a tokenizer's normaliser and its splitting into words do to each character.
#pragma once

#include "encoder_generated.h"
#include "tools/util/json.hpp"

namespace thimble::tools {

// Each fills in the classes and the replacements. BERT's is for WordPiece, and SentencePiece's
// "precompiled" one for Unigram.
void add_bert_normaliser(const JsonView& normaliser, schema::PiecesT& tables);
void add_precompiled_normaliser(const JsonView& normaliser, schema::PiecesT& tables);

}  // namespace thimble::tools
