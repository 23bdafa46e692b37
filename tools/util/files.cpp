#include "tools/util/files.hpp"

#include <pwd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/locale/encoding_utf.hpp>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "runtime/base/utf8.hpp"
#include "runtime/posix/file_stamp.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

constexpr size_t kLargestText = size_t{1} << 28U;

std::vector<posix::FileStamp>& inputs() {
  static std::vector<posix::FileStamp> stamps;
  return stamps;
}

void note_input(const posix::FileStamp& stamp) {
  std::erase_if(inputs(), [&](const posix::FileStamp& old) { return old.is_same_file(stamp); });
  inputs().push_back(stamp);
}

// What people keep their documents in. Some of these are valid text, of no use to a model.
void refuse_other_formats(std::string_view bytes, const Path& path) {
  struct Format {
    std::string_view start, within;
    const char* name;
  };
  constexpr std::string_view kZip = "PK\3\4";
  constexpr Format kFormats[] = {
      {"%PDF-", "", "a PDF file"},
      {"%!PS", "", "a PostScript file"},
      {R"({\rtf)", "", "an RTF file"},
      {kZip, "word/", "a Word file (.docx)"},
      {kZip, "xl/workbook", "an Excel file (.xlsx)"},
      {kZip, "ppt/presentation", "a PowerPoint file (.pptx)"},
      {kZip, "vnd.oasis.opendocument", "an OpenDocument file, such as .odt"},
      {kZip, "epub+zip", "an EPUB file"},
      {kZip, "", "a ZIP archive"},
      {"\xD0\xCF\x11\xE0", "", "an Office file, such as Word's .doc"}};
  for (const Format& format : kFormats) {
    if (!bytes.starts_with(format.start) || bytes.find(format.within) == std::string_view::npos) {
      continue;
    }
    fail(path.string(), ": it is ", format.name, ", not plain text; export it as a .txt file");
  }
}

std::string from_utf16(std::string_view bytes, bool big_endian, const Path& path) {
  std::u16string units;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    const unsigned high = static_cast<uint8_t>(bytes[big_endian ? i : i + 1]);
    units +=
        static_cast<char16_t>(high << 8U | static_cast<uint8_t>(bytes[big_endian ? i + 1 : i]));
  }
  if (bytes.size() % 2 != 0) fail(path.string(), ": the UTF-16 text is cut short");
  try {
    return boost::locale::conv::utf_to_utf<char>(units, boost::locale::conv::stop);
  } catch (const boost::locale::conv::conversion_error&) {
    fail(path.string(), ": the text is marked as UTF-16 but is not valid");
  }
}

void to_unix_line_ends(std::string& text) {
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && i + 1 < text.size() && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
}

}  // namespace

posix::Mapping map_file(const Path& path) {
  posix::Mapping mapping;
  check(mapping.map_file(path.c_str()), path.string());
  note_input(posix::FileStamp::of_path(path.c_str()));
  return mapping;
}

void release_pages(const posix::Mapping& file) {
  // The first page of a mapped file is a private copy, which would come back as zeros.
  constexpr size_t kLargestPage = size_t{2} << 20U;
  const auto rest = file.bytes().subspan(std::min(kLargestPage, file.bytes().size()));
  if (!rest.empty()) madvise(rest.data(), rest.size(), MADV_DONTNEED);
}

void refuse_lfs_pointer(std::span<const std::byte> file, const std::string& name) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (text.starts_with("version https://git-lfs")) {
    fail(name, ": it is a Git LFS pointer, not the file itself; run `git lfs pull` in that folder");
  }
}

std::string read_bytes(const Path& path) {
  const auto close = [](std::FILE* file) { std::ignore = std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> opened(
      path == "-" ? nullptr : std::fopen(path.c_str(), "rb"), close);
  std::FILE* file = path == "-" ? stdin : opened.get();
  if (file == nullptr) fail(path.string(), ": ", std::generic_category().message(errno));
  note_input(posix::FileStamp::of_descriptor(fileno(file)));
  std::string bytes;
  std::array<char, 65536> buffer{};
  for (size_t size = buffer.size(); size == buffer.size();) {
    size = std::fread(buffer.data(), 1, buffer.size(), file);
    if (std::ferror(file) != 0) fail(path.string(), ": ", std::generic_category().message(errno));
    bytes.append(buffer.data(), size);
    if (bytes.size() > kLargestText) fail(path.string(), ": it is larger than 256 MiB");
  }
  return bytes;
}

std::string read_text(const Path& path, LineEnds line_ends) {
  std::string text = read_bytes(path);
  refuse_other_formats(text, path);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    text = from_utf16(text, text[0] == '\xFE', path);
  }
  if (const size_t valid = core::valid_utf8_size(text); valid < text.size()) {
    fail(path.string(), ": the text is not valid UTF-8 at byte ", valid, "; save it as UTF-8");
  }
  if (const size_t zero = text.find('\0'); zero < 4) {
    fail(path.string(), ": it has a NUL at byte ", zero,
         ", as UTF-32 and unmarked UTF-16 do; save it as UTF-8");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (line_ends == LineEnds::kUnix) to_unix_line_ends(text);
  return text;
}

std::string read_document(const Path& path) {
  std::string text = read_text(path, LineEnds::kUnix);
  if (is_blank(text)) fail(path.string(), ": the file is blank");
  return text;
}

bool is_blank(std::string_view text) { return core::trimmed(text).empty(); }

bool is_input(const Path& path) {
  const auto stamp = posix::FileStamp::of_path(path.c_str());
  return stamp.exists() && std::ranges::count(inputs(), stamp) > 0;
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

Path home_folder() {
  if (const auto home = environment("HOME")) return *home;
  const passwd* user = getpwuid(getuid());
  if (user == nullptr) fail("there is no home folder: set HOME");
  return user->pw_dir;
}

Path user_cache_folder() {
  const auto folder = environment("XDG_CACHE_HOME");
  return folder ? Path(*folder) : home_folder() / ".cache";
}

}  // namespace thimble::tools
