// The file of --prefix-cache. Its last conversation is only a cache, but its pinned text is
// somebody's work: if the file cannot be used as it is, that text is evaluated again, and if that
// cannot be done the file is left alone.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/util/hosted.hpp"

namespace thimble::tools {

// Warns of a file that is refused. Returns whether it is of a kind that may be saved to.
bool attach_prefix_file(const std::string& path, bool read_only, const FileStorage& file,
                        const Pool& pool);

class PrefixCache {
 public:
  // Attaches the file. The model and the session outlive this.
  PrefixCache(std::string path, bool read_only, const HostedModel& model,
              const HostedSession& hosted);

  // Keeps the file's pinned text, and so many of the session's tokens in place of the last
  // conversation. The session's request may be gone afterwards.
  void save(size_t conversation_tokens);

 private:
  using Tokens = std::vector<Token>;

  void open();
  [[nodiscard]] uint64_t damaged_blocks() const;
  // False, with nothing written, if a block turns out to be damaged.
  [[nodiscard]] bool write(bool with_conversation) const;
  [[nodiscard]] std::vector<Tokens> pinned_texts() const;
  void check_meaning(const Tokens& text) const;
  void pin_again() const;
  void rebuild(const Tokens& conversation);

  std::string path_;
  bool read_only_;
  const HostedModel& model_;
  const HostedSession& hosted_;
  std::unique_ptr<FileStorage> file_;
  posix::FileStamp stamp_;  // of the file as it was opened or saved
  bool may_save_ = false;
  uint64_t damaged_before_ = 0;
};

}  // namespace thimble::tools
