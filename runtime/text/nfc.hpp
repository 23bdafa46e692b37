// Unicode Normalization Form C (UAX #15), from tables in the model.
#pragma once

#include <span>
#include <string_view>

#include "runtime/model/vocabulary.hpp"

namespace thimble::core {

// A byte of text becomes at most 1.5 code points, and sorting marks takes as many again.
inline constexpr size_t kNfcWordsPerByte = 3;

// Points `text`, which is valid UTF-8, at its normal form: itself, or a copy in `out`.
Status normalise_nfc(const NfcTables& tables, std::span<uint32_t> scratch, std::span<char> out,
                     std::string_view& text);

}  // namespace thimble::core
