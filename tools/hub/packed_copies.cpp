#include "tools/hub/packed_copies.hpp"

#include <regex>

#include "runtime/base/container.hpp"
#include "tools/hub/cache_files.hpp"
#include "tools/import/gguf.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

namespace fs = std::filesystem;

// Raise it when the same source should be packed again, as after a fix to an importer.
constexpr int kPackRevision = 5;

// NAME-SOURCE
std::string stem_for(const std::string& model, const std::optional<Fit>& fit) {
  const std::string fitted = fit ? join('\0', fit->bytes, ' ', fit->context) : "";
  std::string name = Path(model).filename().string().substr(0, 100);
  // Not every file system allows a colon.
  std::ranges::replace(name, ':', '-');
  return join(name, '-', short_hash(model + fitted));
}

// The same, of a copy. Empty for any other file, since the folder may hold the user's own.
std::string stem_of(const Path& file) {
  static const std::regex copy(R"((.*?-[0-9a-f]{16})(-[0-9a-f]{16}){1,2}\.thimble(\.partial)?)");
  const std::string name = file.filename().string();
  std::smatch match;
  return std::regex_match(name, match, copy) ? match.str(1) : "";
}

Path source_note(const std::string& stem) { return thimble_cache_folder() / (stem + ".source"); }

}  // namespace

std::string local_model(const std::string& path) {
  const std::vector<Path> parts = gguf_parts(fs::absolute(path));
  // A part's siblings lie beside it, and not beside what it may link to.
  const Path& first = parts[0];
  const Path whole = parts.size() > 1 ? fs::weakly_canonical(first.parent_path()) / first.filename()
                                      : fs::weakly_canonical(first);
  return (whole.has_filename() ? whole : whole.parent_path()).string();
}

PackedCopies::PackedCopies(std::string model, const std::optional<Fit>& fit)
    : model_(std::move(model)), of_source_(stem_for(model_, fit)) {
  const std::string packer = join(THIMBLE_VERSION, ' ', core::kModelFile.version, ' ',
                                  core::kArithmeticId, ' ', kPackRevision);
  of_this_version_ = join(of_source_, '-', short_hash(packer), '-');
}

Path PackedCopies::path_for(const std::string& stamp) const {
  return folder_ / (of_this_version_ + short_hash(stamp) + ".thimble");
}

std::vector<Path> PackedCopies::starting(const std::string& start) const {
  std::vector<Path> found = entries_of(folder_);
  std::erase_if(found, [&](const Path& path) {
    return path.extension() != ".thimble" || !path.filename().string().starts_with(start);
  });
  return found;
}

void PackedCopies::prepare() const {
  std::error_code error;
  fs::create_directories(folder_, error);
  check_errno(error.value(), join("cannot make the cache's folder ", folder_.string(),
                                  ", which THIMBLE_CACHE sets"));
  write_in_folder(source_note(of_source_), model_);
}

void PackedCopies::remove_outdated(const Path& newest) const {
  const std::string current = newest.filename().string().substr(of_source_.size());
  auto models = packed_models({model_});
  for (const Path& copy : models[model_]) {
    if (copy.filename().string().find(current) == std::string::npos) remove_packed_copy(copy);
  }
}

std::map<std::string, std::vector<Path>> packed_models(const std::vector<std::string>& guesses) {
  std::map<std::string, std::string> guessed;
  for (const std::string& model : guesses) guessed[stem_for(model, std::nullopt)] = model;
  std::map<std::string, std::vector<Path>> models;
  for (const Path& file : entries_of(thimble_cache_folder())) {
    const std::string stem = stem_of(file);
    if (stem.empty()) continue;
    std::string model = read_if_present(source_note(stem));
    if (model.empty()) model = guessed.contains(stem) ? guessed[stem] : local_model(file);
    models[model].push_back(file);
  }
  return models;
}

void remove_packed_copy(const Path& copy) {
  fs::remove(copy);
  const std::string stem = stem_of(copy);
  const auto is_sibling = [&](const Path& file) { return stem_of(file) == stem; };
  if (std::ranges::none_of(entries_of(copy.parent_path()), is_sibling)) {
    fs::remove(source_note(stem));
  }
}

}  // namespace thimble::tools
