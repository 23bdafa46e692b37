// What `pack` and `tokenize` do when their MODEL is an encoder.
#pragma once

#include "tools/cli/flags.hpp"
#include "tools/util/hosted.hpp"

namespace thimble::tools {

// The options of thimble_search.h's calls, as the flags set them. Both outlive the result.
Options encoder_options(const RuntimeFlags& flags, const Threads& threads);

void print_packed_encoder(const Flags& flags);
std::vector<Token> encoder_tokens(const Flags& flags, std::string_view text);

}  // namespace thimble::tools
