// Reads documents that a test gives as strings.
#pragma once

#include <doctest/doctest.h>

#include <fstream>
#include <iostream>
#include <sstream>

#include "tools/documents/passages.hpp"
#include "tools/selftest/seeded_model.hpp"
#include "tools/util/failure.hpp"

namespace thimble::testing {

using tools::Passage;
using Strings = std::vector<std::string>;

// Keeps what is written to stderr while it lives.
class CaughtNotes {
 public:
  CaughtNotes() : original_(std::cerr.rdbuf(notes_.rdbuf())) {}
  CaughtNotes(const CaughtNotes&) = delete;
  CaughtNotes& operator=(const CaughtNotes&) = delete;
  ~CaughtNotes() { std::cerr.rdbuf(original_); }

  std::string text() const { return notes_.str(); }

 private:
  std::ostringstream notes_;
  std::streambuf* original_;
};

inline void write_document(const tools::Path& path, std::string_view content) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << content;
}

inline std::vector<Passage> passages_in(const std::string& name, std::string_view content,
                                        size_t passage_bytes = tools::kPassageBytes) {
  const tools::TempFolder folder;
  write_document(folder / name, content);
  return tools::read_passages(std::vector{folder / name}, passage_bytes);
}

// "[heading] text" for each passage, with a blank line between them.
inline std::string outline_of(const std::string& name, std::string_view content,
                              size_t passage_bytes = tools::kPassageBytes) {
  std::string outline;
  for (const Passage& passage : passages_in(name, content, passage_bytes)) {
    if (!outline.empty()) outline += "\n\n";
    if (!passage.heading.empty()) outline += "[" + passage.heading + "] ";
    outline += passage.text;
  }
  return outline;
}

// The message with which `read` fails, or an empty one.
template <typename Read>
std::string refusal_of(const Read& read) {
  try {
    read();
  } catch (const tools::Failure& failure) {
    return failure.what();
  }
  return "";
}

inline bool mentions(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

inline std::string times(size_t count, std::string_view text) {
  std::string all;
  for (size_t i = 0; i < count; ++i) all += text;
  return all;
}

}  // namespace thimble::testing
