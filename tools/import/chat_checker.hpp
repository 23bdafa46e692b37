// Compares a chat format, as the runtime renders it, with the template that it should stand for.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "runtime/model/schema.hpp"
#include "runtime/text/tokenizer.hpp"
#include "tools/import/chat_runner.hpp"

namespace thimble::tools {

// What a probe chat is there to try. A format may differ from its template in all but the first
// two.
enum class Aspect : uint8_t { kTurns, kOrder, kTrimming, kEmptySystem, kPastThoughts };
inline constexpr size_t kAspects = 5;

struct Probe {
  Aspect aspect;
  ProbeChat chat;
  bool is_rare = false;  // so that a named format may refuse it too
  std::string text;      // as the template renders it
};

// Those of the probe chats that the template takes.
std::vector<Probe> run_probes(TemplateRunner& runner);
// The same for these probes, in each thinking mode.
std::vector<Probe> run_each(TemplateRunner& runner, std::vector<Probe> probes);

// The start of what a template has printed, on one line.
std::string shown(std::string_view text);

// For each aspect, the first probe on which the two differ, or null.
using Differences = std::array<const Probe*, kAspects>;

// The runtime's tokenizer and renderer, on tables that are not in a model yet.
class FormatChecker {
 public:
  explicit FormatChecker(const schema::TokenizerT& tables);
  FormatChecker(const FormatChecker&) = delete;
  FormatChecker& operator=(const FormatChecker&) = delete;

  // It stops at the first difference in kTurns. A custom format may refuse a chat of kOrder.
  [[nodiscard]] Differences compare(const schema::ChatT& format,
                                    std::span<const Probe> probes) const;

 private:
  [[nodiscard]] bool agrees(const core::ChatFormat& format, const Probe& probe) const;

  flatbuffers::FlatBufferBuilder builder_;
  core::Vocabulary vocabulary_;
  std::vector<std::byte> scratch_;
  core::Tokenizer tokenizer_;
};

}  // namespace thimble::tools
