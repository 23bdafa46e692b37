// From an encoder's tokenizer.json to the tables that runtime/encoder/pieces.hpp reads.
#pragma once

#include <memory>

#include "encoder_generated.h"
#include "tools/util/json.hpp"

namespace thimble::tools {

struct ImportedPieces {
  std::unique_ptr<schema::PiecesT> tables;
  uint32_t second_segment = 0;  // the type id of a pair's second text
};

// Whatever it could not reproduce is refused by name.
ImportedPieces import_pieces(const JsonDocument& tokenizer, uint32_t vocabulary);

std::unique_ptr<schema::TextsT> no_texts();
void add_text(std::string_view text, schema::TextsT& texts);

}  // namespace thimble::tools
