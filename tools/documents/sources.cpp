#include "tools/documents/sources.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <map>
#include <set>

#include "tools/documents/characters.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools::reading {
namespace {

struct KnownFormat {
  std::string_view extensions;
  Reader reader;
};

constexpr KnownFormat kKnownFormats[] = {{".txt .text .rst", read_plain_text},
                                         {".md .markdown .mdx", read_markdown},
                                         {".html .htm .xhtml", read_html},
                                         {".csv .tsv", read_csv}};

// read_text names the command that converts each of these.
constexpr std::string_view kConvertible =
    ".pdf .ps .rtf .doc .docx .docm .odt .epub .xls .xlsx .xlsm .ods .ppt .pptx .pps .ppsx .odp";
constexpr std::string_view kOtherDocuments =
    ".pages .numbers .key .wpd .pub .one .xps .mht .mhtml .adoc .asciidoc .org .tex .eml .msg";

std::string extension_of(const Path& path) { return ascii_lower(path.extension().string()); }

// Null for an extension that is not known.
Reader reader_for(const Path& path) {
  const std::string extension = extension_of(path);
  for (const KnownFormat& format : kKnownFormats) {
    if (is_one_of(extension, format.extensions)) return format.reader;
  }
  return nullptr;
}

bool is_hidden_or_leftover(const std::string& name) {
  return name.starts_with('.') || name.starts_with("~$") || name.ends_with('~') ||
         (name.starts_with('#') && name.ends_with('#')) || name == "__MACOSX";
}

// For a file with no extension.
bool is_program_or_data(const Path& path) {
  std::string start(512, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(start.data(), static_cast<std::streamsize>(start.size()));
  start.resize(static_cast<size_t>(file.gcount()));
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) return false;  // UTF-16
  if (start.starts_with("%PDF-")) return false;  // it is refused when it is read
  return start.starts_with("#!") || start.find('\0') != std::string::npos;
}

// Two paths with the same key differ at most in their extensions.
Path stem_key(const Path& path) {
  return std::filesystem::absolute(path).lexically_normal().replace_extension();
}

class SourceFinder {
 public:
  void add_given(const Path& path) {
    if (path == "-") return sources_.push_back({path, "standard input", read_plain_text});
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) check_errno(errno, path.string());
    if (S_ISDIR(status.st_mode)) return add_folder(path, "", status);
    const Reader reader = reader_for(path);
    add_file({path, path.filename().string(), reader == nullptr ? read_plain_text : reader},
             status);
  }

  std::vector<SourceFile> finish() {
    refuse_unconverted();
    note_passed_over();
    make_names_distinct();
    return std::move(sources_);
  }

 private:
  bool is_new(const struct stat& status) {
    return seen_.emplace(status.st_dev, status.st_ino).second;
  }

  void add_file(SourceFile file, const struct stat& status) {
    if (!is_new(status)) return;
    (is_one_of(extension_of(file.path), kConvertible) ? convertible_ : sources_)
        .push_back(std::move(file));
  }

  void add_folder(const Path& folder, const Path& relative, const struct stat& status) {
    if (!is_new(status)) return;
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename().string());
    }
    check_errno(error.value(), folder.string());
    std::erase_if(names, is_hidden_or_leftover);
    std::ranges::sort(names);
    for (const std::string& name : names) add_entry(folder / name, relative / name);
  }

  void add_entry(const Path& path, const Path& relative) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) {
      const int cause = errno;
      if (cause != ENOENT && cause != ELOOP) check_errno(cause, path.string());
      return warn(join(clean_line(path.string()), ": the link leads nowhere, and is passed over"));
    }
    if (S_ISDIR(status.st_mode)) return add_folder(path, relative, status);
    const std::string extension = extension_of(path);
    Reader reader = nullptr;
    if (S_ISREG(status.st_mode)) {
      const bool is_text = extension.empty() && !is_program_or_data(path);
      reader = is_text || is_one_of(extension, kConvertible) ? read_plain_text : reader_for(path);
    }
    if (reader != nullptr) return add_file({path, relative.string(), reader}, status);
    (is_one_of(extension, kOtherDocuments) ? other_documents_ : passed_over_).push_back(path);
  }

  void refuse_unconverted() {
    std::set<Path> stems;
    for (const SourceFile& source : sources_) stems.insert(stem_key(source.path));
    for (const Path& path : other_documents_) {
      if (stems.contains(stem_key(path))) {
        passed_over_.push_back(path);
      } else {
        warn(join(clean_line(path.string()),
                  ": this format is not read; export it as text, Markdown or HTML"));
      }
    }
    std::string refusals;
    for (SourceFile& file : convertible_) {
      if (stems.contains(stem_key(file.path))) {
        passed_over_.push_back(file.path);
        continue;
      }
      try {
        // Some programs give such a name to what is really HTML or text.
        const std::string text = read_text(file.path, LineEnds::kKeep);
        if (without_spaces(text).starts_with('<')) file.reader = read_html;
        sources_.push_back(std::move(file));
      } catch (const Failure& refusal) {
        refusals.append(refusals.empty() ? "" : "\n").append(refusal.what());
      }
    }
    if (!refusals.empty()) fail(refusals);
  }

  void note_passed_over() const {
    constexpr size_t kMostNamed = 3;
    const size_t count = passed_over_.size();
    if (count == 0) return;
    std::string names;
    for (size_t i = 0; i < std::min(count, kMostNamed); ++i) {
      names.append(i == 0 ? "" : ", ").append(clean_line(passed_over_[i].filename().string()));
    }
    if (count > kMostNamed) names += join(" and ", count - kMostNamed, " more");
    note(join("passed over ", count, count == 1 ? " file that is" : " files that are",
              " not text, Markdown, HTML or CSV: ", names));
  }

  // The second "faq.md" becomes "faq.md (2)". Its folder's name may not be for visitors to see.
  void make_names_distinct() {
    std::set<std::string> taken;
    std::map<std::string, size_t> uses;
    for (SourceFile& source : sources_) {
      const std::string name = clean_line(source.name);
      do {
        const size_t use = ++uses[name];
        source.name = use == 1 ? name : join(name, " (", use, ")");
      } while (!taken.insert(source.name).second);
    }
  }

  std::set<std::pair<dev_t, ino_t>> seen_;
  std::vector<SourceFile> sources_, convertible_;
  std::vector<Path> other_documents_, passed_over_;
};

}  // namespace

std::vector<SourceFile> find_sources(std::span<const Path> paths) {
  SourceFinder finder;
  for (const Path& path : paths) finder.add_given(path);
  return finder.finish();
}

}  // namespace thimble::tools::reading
