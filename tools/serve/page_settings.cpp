#include "tools/serve/page_settings.hpp"

#include <algorithm>
#include <cctype>

#include "runtime/base/utf8.hpp"
#include "tools/serve/base64.hpp"
#include "tools/serve/page.hpp"
#include "tools/util/failure.hpp"
#include "tools/util/format.hpp"

namespace thimble::tools {
namespace {

// The most keys that stay large enough to tap on screens of 480x800 and 800x480.
constexpr size_t kMostKeyRows = 6;
constexpr size_t kMostKeysInRow = 14;
// The logo travels inside /kiosk.json, which the page reads for each visitor.
constexpr size_t kMostLogoBytes = size_t{256} << 10U;

void append_to_list(std::string& list, std::string_view name) {
  list += join(list.empty() ? "" : ", ", name);
}

std::string member_names(const JsonView& object) {
  std::string names;
  for (const auto& member : object.members()) append_to_list(names, member.first);
  return names;
}

// The "de" of "de-CH".
std::string base_language(std::string_view code) {
  std::string base(code.substr(0, code.find('-')));
  const auto is_letter = [](unsigned char letter) { return std::isalpha(letter) != 0; };
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) || letter == '-';
  };
  const bool has_base =
      base.size() >= 2 && base.size() <= 3 && std::ranges::all_of(base, is_letter);
  if (!has_base || !std::ranges::all_of(code, is_allowed) || code.ends_with('-')) {
    throw UsageError(join("--language takes a code such as de or pt-BR, and not '", code, "'"));
  }
  for (char& letter : base) letter = static_cast<char>(std::tolower(letter));
  return base;
}

// Returns the names of the words that the file leaves as they were.
std::string replace_words(json::object& words, const JsonDocument& file) {
  for (const auto& [name, word] : file.root().members()) {
    if (!words.contains(name)) {
      std::string known;
      for (const auto& each : words) append_to_list(known, each.key());
      fail(file.name(), ": the page has no word '", name, "'; its words are ", known);
    }
    if (is_blank(word.string())) word.refuse("must not be blank");
    words[name] = word.string();
  }
  std::string kept;
  for (const auto& word : words) {
    if (!file[word.key()].present()) append_to_list(kept, word.key());
  }
  return kept;
}

// Each character is a key, unless the row has spaces: those then separate its keys.
json::array keys_of_row(std::string_view row) {
  if (core::valid_utf8_size(row) < row.size()) throw UsageError("--keys: a row is not valid UTF-8");
  const bool is_spaced = row.find(' ') != std::string_view::npos;
  json::array keys;
  char previous = ' ';
  for (const char byte : row) {
    const bool starts_key = is_spaced ? previous == ' ' : core::starts_character(byte);
    previous = byte;
    if (byte == ' ') continue;
    if (starts_key) keys.emplace_back("");
    keys.back().as_string().push_back(byte);
  }
  if (keys.empty() || keys.size() > kMostKeysInRow) {
    throw UsageError(join("--keys: a row takes 1 to ", kMostKeysInRow, " keys, and '", row,
                          "' has ", keys.size()));
  }
  return keys;
}

json::array keyboard_rows(const std::vector<std::string>& given, const JsonView& built_in) {
  if (given.size() > kMostKeyRows) {
    throw UsageError(join("--keys: at most ", kMostKeyRows, " rows fit a small screen"));
  }
  json::array rows;
  for (const std::string& row : given) rows.emplace_back(keys_of_row(row));
  if (!rows.empty()) return rows;
  for (const JsonView& row : built_in.items()) rows.emplace_back(keys_of_row(row.string()));
  return rows;
}

// As "#rrggbb".
std::string full_colour(std::string_view colour) {
  const bool is_short = colour.size() == 4;
  const bool is_hex =
      colour.find_first_not_of("0123456789abcdefABCDEF", 1) == std::string_view::npos;
  if (!colour.starts_with('#') || !is_hex || (!is_short && colour.size() != 7)) {
    throw UsageError(join("--colour takes '#rgb' or '#rrggbb', and not '", colour, "'"));
  }
  std::string full = "#";
  for (const char digit : colour.substr(1)) full.append(is_short ? 2 : 1, digit);
  return full;
}

// By the content, since a file's name may mislead. Empty if it is no image that the page shows.
std::string_view image_type(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG\r\n\x1A\n")) return "image/png";
  if (bytes.starts_with("\xFF\xD8\xFF")) return "image/jpeg";
  if (bytes.starts_with("RIFF") && bytes.find("WEBP", 8) == 8) return "image/webp";
  // A browser draws an SVG image only if it names its namespace.
  const auto has = [bytes](std::string_view part) {
    return bytes.find(part) != std::string_view::npos;
  };
  if (has("<svg") && has("http://www.w3.org/2000/svg") && !has("<html")) return "image/svg+xml";
  return "";
}

// A data: URL has no path on the server that a browser could open as a document, so a script in an
// SVG file never runs.
std::string logo_url(const Path& path) {
  const std::string bytes = read_bytes(path);
  if (bytes.size() > kMostLogoBytes) {
    fail(path.string(), ": a logo may take ", byte_size(kMostLogoBytes), ", and this takes ",
         byte_size(bytes.size()), "; scale it down");
  }
  const std::string_view type = image_type(bytes);
  if (type.empty()) fail(path.string(), ": a logo must be a PNG, JPEG, SVG or WebP image");
  return join("data:", type, ";base64,", base64(std::as_bytes(std::span(bytes))));
}

}  // namespace

PageSettings::PageSettings(PageFlags flags)
    : flags_(std::move(flags)), languages_(kPageLanguages, "languages.json") {
  set_language(flags_.language.empty() ? "en" : flags_.language);
  fields_["suggestions"] = json::array(flags_.suggestions.begin(), flags_.suggestions.end());
  fields_["reset_seconds"] = flags_.reset_seconds;
  fields_["text_percent"] = flags_.text_percent;
  fields_["colour"] = full_colour(flags_.colour);
  if (!flags_.logo_file.empty()) fields_["logo"] = logo_url(flags_.logo_file);
}

void PageSettings::prefer_language(std::string_view code) {
  if (flags_.language.empty() && languages_[code].present()) set_language(code);
}

void PageSettings::set_language(std::string_view code) {
  const std::string base = base_language(code);
  const bool is_built_in = languages_[base].present();
  if (!is_built_in && flags_.words_file.empty()) {
    throw UsageError(join("--language ", code,
                          " is not built in, so it needs --words FILE; the built-in languages are ",
                          member_names(languages_.root())));
  }
  const JsonView language = languages_[is_built_in ? base : "en"];

  json::object words;
  for (const auto& [name, word] : language["words"].members()) words[name] = word.string();
  if (!flags_.words_file.empty()) {
    if (!own_words_)
      own_words_.emplace(read_text(flags_.words_file, LineEnds::kKeep), flags_.words_file);
    const std::string kept = replace_words(words, *own_words_);
    if (!is_built_in && !kept.empty())
      warn(join(flags_.words_file, " leaves these words in English: ", kept));
  }
  if (!is_built_in && flags_.key_rows.empty())
    warn("the page's keyboard is English; --keys sets its rows");

  fields_["title"] = flags_.title.value_or(std::string(words["title"].as_string()));
  fields_["language"] = code;
  fields_["words"] = std::move(words);
  fields_["keys"] = keyboard_rows(flags_.key_rows, language["keys"]);
}

}  // namespace thimble::tools
