// embed, and the encoders' part of pack and tokenize.
#include "tools/cli/encoder_commands.hpp"

#include <iostream>

#include "tools/cli/setup.hpp"
#include "tools/util/format.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

Options encoder_options(const RuntimeFlags& flags, const Threads& threads) {
  Options options = threads.options();
  // Beside a language model on a device, they take the best CPU backend.
  if (std::ranges::count(kDeviceNames, flags.backend) > 0) {
    note("encoders run on the processor, and not on " + flags.backend);
    return options;
  }
  check_backend(flags);
  options.backend = flags.backend.c_str();
  return options;
}

void print_packed_encoder(const Flags& flags) {
  const HostedEncoder encoder(map_file(flags.output), flags.output);
  const thimble_encoder_info& info = encoder.info();
  const uint64_t arena_bytes = encoder.arena({}).memory.arena_bytes;
  if (flags.json) {
    print_json({{"kind", info.dimensions == 0 ? "reranker" : "embedding"},
                {"dimensions", info.dimensions},
                {"max_tokens", info.max_tokens},
                {"weights_bytes", encoder.file_bytes()},
                {"arena_bytes", arena_bytes}});
    return;
  }
  std::cout << flags.output << ": "
            << (info.dimensions == 0 ? "a reranker"
                                     : join("embeddings of ", info.dimensions, " dimensions"))
            << ", for up to " << info.max_tokens << " tokens, in "
            << byte_size(encoder.file_bytes()) << ". Each thread needs " << byte_size(arena_bytes)
            << " of arena.\n";
}

std::vector<Token> encoder_tokens(const Flags& flags, std::string_view text) {
  const auto encoder = open_encoder(flags.runtime.model);
  return encoder->tokenize(encoder->arena({}), text);
}

void embed_command(const Flags& flags) {
  const std::string text = require_prompt(flags.prompt, LineEnds::kUnix);
  if (is_blank(text)) fail("the text is empty");
  const Threads threads(1);
  const Options options = encoder_options(flags.runtime, threads);
  const auto encoder = open_encoder(flags.runtime.model);
  const CallArena arena = encoder->arena(options);
  const std::vector<float> embedding = encoder->embed(arena, std::array{as_text(text)});
  if (flags.json) {
    print_json({{"embedding", json::array(embedding.begin(), embedding.end())},
                {"tokens", encoder->tokenize(arena, text).size()}});
    return;
  }
  std::cout.precision(9);
  const char* separator = "";
  for (const float value : embedding) std::cout << std::exchange(separator, " ") << value;
  std::cout << '\n';
}

}  // namespace thimble::tools
