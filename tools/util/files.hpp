// Reading files, and finding the user's folders.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/posix/mapping.hpp"

namespace thimble::tools {

using Path = std::filesystem::path;

posix::Mapping map_file(const Path& path);

// Gives back the memory of the pages that were read. They are read again if they are needed. It
// is not for a .thimble file, all of whose metadata is a private copy.
void release_pages(const posix::Mapping& file);

// Throws if the file holds only the address of its content.
void refuse_lfs_pointer(std::span<const std::byte> file, const std::string& name);

// False for anything but a regular file.
bool file_starts_with(const Path& path, std::string_view start);

// "-" is standard input. A pipe will do.
std::string read_bytes(const Path& path);

// Turns "\r\n" and a lone "\r" into "\n".
void to_unix_line_ends(std::string& text);

enum class LineEnds : uint8_t { kKeep, kUnix };

// UTF-8, from UTF-8 or from UTF-16 with a byte order mark. The mark is dropped. A document in
// another format, such as PDF, is refused by name.
std::string read_text(const Path& path, LineEnds line_ends);

// Like read_text, for a text that is to be answered from. It may not be blank.
std::string read_document(const Path& path);

bool is_blank(std::string_view text);

// Whether this process has read the file at `path` through the functions above, by any name.
bool is_input(const Path& path);

// A command, or a call of the hosted library. When the last one ends its inputs are forgotten, so
// that a program which has read a model may pack another in its place later.
class InputScope {
 public:
  InputScope();
  InputScope(const InputScope&) = delete;
  InputScope& operator=(const InputScope&) = delete;
  ~InputScope();
};

// Nothing if the variable is unset or empty.
std::optional<std::string> environment(const char* name);

Path home_folder();
// XDG_CACHE_HOME, or ~/.cache.
Path user_cache_folder();
// THIMBLE_CACHE, or a folder in that one.
Path thimble_cache_folder();

}  // namespace thimble::tools
