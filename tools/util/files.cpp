#include "tools/util/files.hpp"

#include <pwd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/locale/encoding_utf.hpp>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/base/utf8.hpp"
#include "runtime/posix/file_stamp.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

constexpr size_t kLargestText = size_t{1} << 28U;

// The server reads new documents on a second thread.
struct Inputs {
  std::mutex mutex;
  std::map<std::pair<uint64_t, uint64_t>, posix::FileStamp> by_inode;
  size_t scopes = 0;
};

Inputs& inputs() {
  static Inputs all;
  return all;
}

void note_input(const posix::FileStamp& stamp) {
  const std::scoped_lock lock(inputs().mutex);
  inputs().by_inode[{stamp.device, stamp.inode}] = stamp;
}

// One word for a shell, which no command takes for an option.
std::string shell_word(const Path& path) {
  std::string name = (path.string().starts_with('-') ? "./" : "") + path.string();
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '/' || c == '_' || c == '-';
  };
  if (std::ranges::all_of(name, is_plain)) return name;
  std::string word = "'";
  for (const char c : name) word += c == '\'' ? R"('\'')" : std::string(1, c);
  return word + "'";
}

// The file that a conversion writes. It lies beside `path`, and is never `path` itself.
Path converted(const Path& path, const std::string& extension) {
  const bool is_misnamed = path.extension() == extension;
  return Path(path).replace_extension(is_misnamed ? ".converted" + extension : extension);
}

std::string by_pdftotext(const Path& path, const char* /*format*/) {
  return join("pdftotext ", shell_word(path), " ", shell_word(converted(path, ".txt")));
}

std::string by_ghostscript(const Path& path, const char* /*format*/) {
  return join("ps2ascii ", shell_word(path), " ", shell_word(converted(path, ".txt")));
}

std::string by_pandoc(const Path& path, const char* format) {
  return join("pandoc -s -f ", format, " -t gfm --wrap=none ", shell_word(path), " -o ",
              shell_word(converted(path, ".md")));
}

// `format` is the one to write. Slides keep their text only by way of PDF.
std::string by_libreoffice(const Path& path, const char* format) {
  const Path folder = path.has_parent_path() ? path.parent_path() : ".";
  std::string command = join("libreoffice --headless --convert-to ", format, " --outdir ",
                             shell_word(folder), " ", shell_word(path));
  if (std::string_view(format) != "pdf") return command;
  return join(command, " && ", by_pdftotext(Path(path).replace_extension(".pdf"), ""));
}

std::string by_unzip(const Path& path, const char* /*format*/) {
  return join("unzip ", shell_word(path), " -d ", shell_word(converted(path, "")));
}

// What people keep their documents in. Some of these are valid text, of no use to a model.
void refuse_other_formats(std::string_view bytes, const Path& path) {
  using std::string_view_literals::operator""sv;
  struct Format {
    std::string_view start, within;
    const char* name;
    std::string (*command)(const Path& path, const char* format);
    const char* format = "";
  };
  constexpr std::string_view kZip = "PK\3\4";
  constexpr std::string_view kOldOffice = "\xD0\xCF\x11\xE0";
  // pandoc reads RTF and ODT too, but drops some of their text.
  constexpr Format kFormats[] = {
      {"%PDF-", "", "a PDF file", by_pdftotext},
      {"%!PS", "", "a PostScript file", by_ghostscript},
      {R"({\rtf)", "", "an RTF file", by_libreoffice, "html"},
      {kZip, "mimetypeapplication/epub+zip", "an EPUB file", by_pandoc, "epub"},
      {kZip, "opendocument.text", "an OpenDocument file (.odt)", by_libreoffice, "html"},
      {kZip, "opendocument.spreadsheet", "an OpenDocument file (.ods)", by_libreoffice, "html"},
      {kZip, "vnd.oasis.opendocument", "an OpenDocument file", by_libreoffice, "pdf"},
      {kZip, "ppt/presentation", "a PowerPoint file (.pptx)", by_libreoffice, "pdf"},
      {kZip, "word/", "a Word file (.docx)", by_pandoc, "docx"},
      {kZip, "xl/workbook", "an Excel file (.xlsx)", by_libreoffice, "html"},
      {kZip, "", "a ZIP archive", by_unzip},
      {kOldOffice, "P\0o\0w\0e\0r\0P\0o\0i\0n\0t\0 \0D"sv, "a PowerPoint file (.ppt)",
       by_libreoffice, "pdf"},
      {kOldOffice, "", "an Office file, such as Word's .doc", by_libreoffice, "html"}};
  for (const Format& format : kFormats) {
    if (!bytes.starts_with(format.start) || bytes.find(format.within) == std::string_view::npos) {
      continue;
    }
    const std::string fault = join(path.string(), ": it is ", format.name, ", not plain text; ");
    if (path == "-") fail(fault, "export it as a .txt file");
    fail(fault, "convert it with: ", format.command(path, format.format));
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

}  // namespace

void to_unix_line_ends(std::string& text) {
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && i + 1 < text.size() && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
}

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

bool file_starts_with(const Path& path, std::string_view start) {
  if (!std::filesystem::is_regular_file(path)) return false;
  std::string found(start.size(), '\0');
  std::ifstream(path, std::ios::binary).read(found.data(), std::ssize(found));
  return found == start;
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
  const std::scoped_lock lock(inputs().mutex);
  const auto known = inputs().by_inode.find({stamp.device, stamp.inode});
  return stamp.exists() && known != inputs().by_inode.end() && known->second == stamp;
}

InputScope::InputScope() {
  const std::scoped_lock lock(inputs().mutex);
  ++inputs().scopes;
}

InputScope::~InputScope() {
  const std::scoped_lock lock(inputs().mutex);
  if (--inputs().scopes == 0) inputs().by_inode.clear();
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

Path home_folder() {
  if (const auto home = environment("HOME")) return *home;
  passwd entry{};
  passwd* user = nullptr;
  std::vector<char> strings(size_t{1} << 16U);
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &user);
  if (user == nullptr) fail("there is no home folder: set HOME");
  return user->pw_dir;
}

Path user_cache_folder() {
  const auto folder = environment("XDG_CACHE_HOME");
  return folder ? Path(*folder) : home_folder() / ".cache";
}

Path thimble_cache_folder() {
  const auto folder = environment("THIMBLE_CACHE");
  return folder ? Path(*folder) : user_cache_folder() / "thimble";
}

}  // namespace thimble::tools
