// From a visitor's question to what is shown: a quotation and its sources, or the fixed text.
#pragma once

#include <optional>

#include "tools/index/hosted_index.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

// Where a model writes the reply, these are its settings unless others are given.
inline constexpr float kWritingTemperature = 0;
inline constexpr uint32_t kWritingTokens = 160;

struct AnswerSettings {
  double strictness = 0;
  std::optional<std::string> no_answer;  // by default, a sentence in the documents' language
};

struct Source {
  std::string file, heading, text, quote;
  size_t quote_offset = 0;  // in bytes of `text`
  double score = 0;
};

struct Answer {
  bool is_answered = false;
  double score = 0;
  std::string text;             // the quotation, or the fixed text
  std::vector<Source> nearest;  // its sources, if it is answered
  std::string question;         // after the one that it follows up, if any

  // "answered", "quoted" and "sources".
  [[nodiscard]] json::object fields(bool is_written) const;
  // What a model is told, to write the reply from the sources.
  [[nodiscard]] std::string prompt() const;
};

class Answerer {
 public:
  // `options` name threads that outlive it.
  Answerer(std::unique_ptr<HostedIndex> index, const Options& options, AnswerSettings settings);

  [[nodiscard]] const HostedIndex& index() const { return *index_; }
  [[nodiscard]] uint64_t arena_bytes() const { return arena_.memory.arena_bytes; }

  // Answers the last of a visitor's questions.
  [[nodiscard]] Answer answer(std::span<const std::string> questions) const;

 private:
  [[nodiscard]] std::string_view topic_of(std::span<const std::string> earlier) const;
  [[nodiscard]] std::optional<Found> follow_up(std::string_view question,
                                               std::string_view topic) const;

  std::unique_ptr<HostedIndex> index_;
  CallArena arena_;
  AnswerSettings settings_;
};

}  // namespace thimble::tools
