// The fixtures' encoders, and an index that is made with them. A user links thimble_index.
#pragma once

#include <map>

#include "runtime/search/index.hpp"
#include "tests/support/runs.hpp"
#include "tools/documents/sentences.hpp"
#include "tools/encoder/bert.hpp"
#include "tools/index/builder.hpp"
#include "tools/index/hosted_index.hpp"

namespace thimble::testing {

using tools::as_text;
using tools::CallArena;
using tools::Found;
using tools::HostedEncoder;
using tools::HostedIndex;
using tools::Passage;
using tools::view_of;

inline constexpr std::array kEncoderFamilies = {"bert", "xlmr"};
// A family, and " alone" after it for an index with no reranker.
inline constexpr std::array kIndexKinds = {"bert", "xlmr", "bert alone", "xlmr alone"};

inline posix::Mapping mapped_copy(std::span<const std::byte> bytes) {
  posix::Mapping copy;
  check(copy.map_arena(bytes.size(), false));
  std::ranges::copy(bytes, copy.bytes().begin());
  return copy;
}

struct PackedEncoder : HostedEncoder {
  PackedEncoder(const posix::Mapping& file, const std::string& fixture)
      : HostedEncoder(mapped_copy(file.bytes()), fixture),
        bytes(file.bytes().begin(), file.bytes().end()) {}

  std::vector<std::byte> bytes;
};

// Each is packed once.
inline const PackedEncoder& fixture_encoder(const std::string& name,
                                            core::WeightType weights = core::WeightType::kQ8) {
  static std::map<std::pair<std::string, core::WeightType>, PackedEncoder> packed;
  const std::pair key(name, weights);
  if (!packed.contains(key)) {
    packed.try_emplace(key, tools::pack_encoder(fixture_path(name), name, weights), name);
  }
  return packed.at(key);
}

// `text` has a line for each paragraph, item or row.
inline Passage passage_of(const std::string& heading, const std::string& text) {
  Passage made{"guide.md", heading, text, {}};
  for (size_t start = 0; start < text.size();) {
    start = text.find_first_not_of(' ', start);
    const size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line = std::string_view(text).substr(start, end - start);
    for (const std::string_view sentence : tools::reading::sentences_of(line)) {
      const auto begin = static_cast<uint32_t>(sentence.data() - text.data());
      made.sentences.push_back({begin, begin + static_cast<uint32_t>(sentence.size())});
    }
    start = end + 1;
  }
  return made;
}

// There are more than a search has candidates, and more than a panel of embeddings has rows.
inline std::vector<Passage> guide_passages() {
  std::vector<Passage> passages = {
      passage_of("Guide › Hours", "The gate opens at 9. It shuts at dusk. On Monday it is shut."),
      passage_of("Guide › Rules", "You may not:\n- swim\n- light a fire"),
      passage_of("Guide › Bring", "- a map\n- water"),
      passage_of("", "The café sells tea, tea and more tea.")};
  for (const char* animal : {"fox", "owl", "hare", "deer", "newt", "wren", "toad", "vole", "bat",
                             "otter", "heron", "moth", "pike", "swan"}) {
    passages.push_back(passage_of("Life", tools::join("Look for the ", animal, '.')));
  }
  return passages;
}

inline posix::Mapping index_file(const std::string& kind, std::span<const Passage> passages,
                                 float threshold = 0) {
  tools::IndexSettings settings;
  settings.threshold = threshold;
  const std::string family = kind.substr(0, kind.find(' '));
  return tools::build_index(passages, fixture_encoder(family + "_embedder"),
                            family == kind ? &fixture_encoder(family + "_reranker") : nullptr,
                            settings);
}

inline const HostedIndex& guide_index(const std::string& kind) {
  static std::map<std::string, HostedIndex> made;
  if (!made.contains(kind)) made.try_emplace(kind, index_file(kind, guide_passages()), kind);
  return made.at(kind);
}

// Each setting that may change no result, with the threads of `threads`.
inline std::vector<Options> equivalent_options(const tools::Threads& threads) {
  std::vector<Options> all = {threads.options()};
  for (const char* backend : runnable_backends()) all.emplace_back().backend = backend;
  for (const uint32_t batch : {1U, 7U, 4000U}) all.emplace_back().batch = batch;
  all.emplace_back().context = 421;
  return all;
}

inline std::span<std::byte> bytes_of(const CallArena& arena) {
  return {static_cast<std::byte*>(arena.memory.arena), arena.memory.arena_bytes};
}

// Every float and half in it is then a NaN.
inline CallArena soiled(CallArena arena) {
  std::memset(arena.memory.arena, 0xFF, arena.memory.arena_bytes);
  return arena;
}

inline bool is_zeroed(std::span<const std::byte> bytes) {
  return bytes[0] == std::byte{0} &&
         std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

}  // namespace thimble::testing
