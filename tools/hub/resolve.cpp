#include "tools/hub/resolve.hpp"

#include <set>

#include "codecs/checksum.hpp"
#include "runtime/base/container.hpp"
#include "tools/encoder/bert.hpp"
#include "tools/hub/download.hpp"
#include "tools/hub/http.hpp"
#include "tools/import/gguf_model.hpp"
#include "tools/import/hf_model.hpp"
#include "tools/util/format.hpp"
#include "tools/util/output.hpp"

namespace thimble::tools {
namespace {

namespace fs = std::filesystem;

// Raise it when the same source should be packed again, as after a fix to an importer.
constexpr int kPackRevision = 4;

bool names_a_file(const std::string& name) {
  return fs::exists(name) ? !fs::is_directory(name)
                          : name.ends_with(".thimble") || name.ends_with(".gguf");
}

// A file is also recognised by its first bytes, since some programs keep their models under a hash.
bool is_gguf(const std::string& name) {
  return file_starts_with(name, "GGUF") || (fs::is_regular_file(name) && name.ends_with(".gguf"));
}

bool is_encoder_file(const Path& path) {
  return file_starts_with(path, posix::kEncoderOutput.signature);
}

void refuse_parts(const std::string& name) {
  if (name.ends_with(".safetensors") || name.ends_with(".json"))
    fail(name, ": give the model's folder, not one file of it");
}

void check_packable(const std::string& name) {
  if (fs::is_directory(name) || is_gguf(name)) return;
  refuse_parts(name);
  if (fs::exists(name))
    fail(name, ": only a GGUF file, or a Hugging Face folder or repository, can be packed");
  if (names_a_file(name) || !is_repository_name(name)) {
    fail(name,
         ": there is no such file or folder, and it is not a repository's name like owner/model");
  }
}

// A GGUF file or a folder, on this machine.
struct Source {
  Path path;
  // Then its links name their content, and it stays the same when it is copied to another disk.
  bool is_snapshot = false;

  [[nodiscard]] std::string stamp_of(const Path& file) const {
    if (is_snapshot && fs::is_symlink(file)) return join(file.filename(), fs::read_symlink(file));
    const auto stamp = posix::FileStamp::of_path(file.c_str());
    stamp.settle(file.c_str());
    return join(file.filename(), stamp.inode, ' ', stamp.size, ' ', stamp.modified_ns, ' ',
                stamp.changed_ns);
  }

  // Changes when any file that packing reads does.
  [[nodiscard]] std::string stamp() const {
    if (!fs::is_directory(path)) return stamp_of(fs::weakly_canonical(path));
    std::set<std::string> files;
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
      const Path kind = entry.path().extension();
      const bool is_read = kind == ".json" || kind == ".safetensors" || kind == ".jinja";
      if (is_read && entry.is_regular_file()) files.insert(stamp_of(entry.path()));
    }
    if (fs::exists(path / kPoolingFiles[1])) files.insert(stamp_of(path / kPoolingFiles[1]));
    std::string all;
    for (const std::string& file : files) all += file;
    return all;
  }

  // `before` is its stamp, here and below.
  void check_unchanged(const std::string& before) const {
    if (stamp() != before) fail(path.string(), " changed while it was being packed; try again");
  }

  void pack_encoder_into(const Path& output, const std::string& name, core::WeightType weights,
                         const std::string& before) const {
    const std::string shown = is_snapshot ? name : fs::canonical(path).filename().string();
    const posix::Mapping file = pack_encoder(path, shown, weights);
    check_unchanged(before);
    write_file(output, posix::kEncoderOutput, file.bytes());
  }

  void pack_into(const Path& output, const std::string& chat, PackOptions options,
                 const std::string& before) const {
    options.before_commit = [&] { check_unchanged(before); };
    const bool is_folder = fs::is_directory(path);
    pack(*(is_folder ? import_hf_model(path, chat) : import_gguf_model(path, chat)), options,
         output);
  }
};

Source find_source(const std::string& name) {
  return fs::exists(name) ? Source{name} : Source{download_model(name), true};
}

std::string short_hash(const std::string& text) {
  return hex(core::checksum(std::as_bytes(std::span(text))), 16);
}

// What the user's cache has of one source, as NAME-SOURCE-PACKER-STAMP.thimble. Each fit of a
// source counts as another source.
class PackedCopies {
 public:
  PackedCopies(const std::string& name, const std::optional<Fit>& fit) {
    const Path source = fs::exists(name) ? fs::canonical(name) : Path(name);
    const std::string fitted = fit ? join('\0', fit->bytes, ' ', fit->context) : "";
    of_source_ = join(source.filename().string().substr(0, 100), '-',
                      short_hash(source.string() + fitted), '-');
    const std::string packer = join(THIMBLE_VERSION, ' ', core::kModelFile.version, ' ',
                                    core::kArithmeticId, ' ', kPackRevision);
    of_this_version_ = of_source_ + short_hash(packer) + '-';
  }

  [[nodiscard]] Path path_for(const std::string& stamp) const {
    return folder_ / (of_this_version_ + short_hash(stamp) + ".thimble");
  }
  [[nodiscard]] std::vector<Path> all() const { return starting(of_source_); }
  [[nodiscard]] std::vector<Path> of_this_version() const { return starting(of_this_version_); }

 private:
  [[nodiscard]] std::vector<Path> starting(const std::string& start) const {
    std::vector<Path> found;
    std::error_code no_folder;
    for (const Path& path : fs::directory_iterator(folder_, no_folder)) {
      if (path.extension() == ".thimble" && path.filename().string().starts_with(start)) {
        found.push_back(path);
      }
    }
    return found;
  }

  Path folder_ = thimble_cache_folder();
  std::string of_source_;
  std::string of_this_version_;
};

// The packed copy that is up to date, if there is one. It downloads no weights.
std::optional<Path> current_copy(const std::string& name, const PackedCopies& copies) {
  Source source{name};
  if (!fs::exists(name)) {
    const std::optional<Path> snapshot = cached_snapshot(name);
    if (!snapshot) {
      // The download has been removed, to save room.
      const std::vector<Path> packed = copies.of_this_version();
      return packed.empty() ? std::nullopt : std::optional(packed[0]);
    }
    source = {*snapshot, true};
    if (fs::exists(copies.path_for(source.stamp()))) fetch_missed_files(name);
  }
  const Path path = copies.path_for(source.stamp());
  return fs::exists(path) ? std::optional(path) : std::nullopt;
}

void pack_language_model(const std::string& name, const Source& source, const std::string& stamp,
                         const Path& path, uint32_t threads, const std::optional<Fit>& fit) {
  PackOptions options;
  options.threads = threads;
  options.fit = fit;
  const bool keeps_types = !fs::is_directory(source.path);
  if (!fit) options.kv_search = KvSearch::kQuick;
  if (!fit && !keeps_types) options.weights = WeightSetting::parse("quick");
  source.pack_into(path, "auto", options, stamp);
  if (!fit && !keeps_types) {
    note(join("that was the quick way. For a smaller and faster file, run: thimble pack ", name,
              " -o FILE"));
  }
}

Path pack_copy(const std::string& name, const PackedCopies& copies, uint32_t threads,
               const std::optional<Fit>& fit) {
  const Source source = find_source(name);
  const std::string stamp = source.stamp();
  Path path = copies.path_for(stamp);
  note(join("packing ", name, ", once, into ", path.string()));
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  check_errno(error.value(), join("cannot make the cache's folder ", path.parent_path().string(),
                                  ", which THIMBLE_CACHE sets"));
  if (is_encoder_folder(source.path)) {
    source.pack_encoder_into(path, name, encoder_weights(""), stamp);
  } else {
    pack_language_model(name, source, stamp, path, threads, fit);
  }
  for (const Path& copy : copies.all()) {
    if (copy != path) fs::remove(copy);
  }
  return path;
}

// Returns open(the path of the packed file).
template <typename Open>
auto open_packed(const std::string& name, uint32_t threads, const std::optional<Fit>& fit,
                 Open open) {
  if (names_a_file(name) && !is_gguf(name)) {
    refuse_parts(name);
    return open(name);
  }
  check_packable(name);
  const PackedCopies copies(name, fit);
  if (const std::optional<Path> path = current_copy(name, copies)) {
    try {
      return open(*path);
    } catch (const Failure& failure) {
      if (failure.status != THIMBLE_DAMAGED && failure.status != THIMBLE_WRONG_FILE) throw;
      warn(join(failure.what(), "; packing it again"));
      fs::remove(*path);
    }
  }
  try {
    return open(pack_copy(name, copies, threads, fit));
  } catch (const Unreachable& failure) {
    const std::vector<Path> earlier = copies.all();
    if (earlier.empty()) throw;
    warn(join(failure.what(), "; using the copy that was packed earlier"));
    return open(earlier[0]);
  }
}

}  // namespace

void pack_model(const std::string& name, const std::string& chat, const PackOptions& options,
                const Path& output) {
  check_packable(name);
  const Source source = find_source(name);
  source.pack_into(output, chat, options, source.stamp());
}

void pack_encoder_model(const std::string& name, core::WeightType weights, const Path& output) {
  check_packable(name);
  const Source source = find_source(name);
  source.pack_encoder_into(output, name, weights, source.stamp());
}

std::string source_stamp(const std::string& name) {
  try {
    return fs::is_directory(name) || is_gguf(name) ? Source{name}.stamp() : "";
  } catch (const fs::filesystem_error&) {
    return "";
  }
}

bool is_encoder(const std::string& name) {
  if (names_a_file(name)) return is_encoder_file(name);
  check_packable(name);
  if (!fs::exists(name)) {
    const std::vector<Path> packed = PackedCopies(name, std::nullopt).all();
    if (!packed.empty()) return is_encoder_file(packed[0]);
    if (const std::optional<Path> snapshot = cached_snapshot(name)) {
      return is_encoder_folder(*snapshot);
    }
  }
  return is_encoder_folder(find_source(name).path);
}

std::unique_ptr<HostedModel> open_model(const std::string& name, uint32_t threads, Verify verify,
                                        const std::optional<Fit>& fit) {
  return open_packed(name, threads, fit, [&](const Path& path) {
    if (is_encoder_file(path)) {
      fail(name,
           " is an encoder, and not a language model; see `thimble embed` and `thimble index`");
    }
    return std::make_unique<HostedModel>(path, verify);
  });
}

std::unique_ptr<HostedEncoder> open_encoder(const std::string& name) {
  if (!names_a_file(name) && !is_encoder(name)) {
    fail(name, " is not an encoder: its model_type must be bert or xlm-roberta");
  }
  if (is_gguf(name)) fail(name, ": an encoder is read from safetensors, and not from GGUF");
  return open_packed(name, 1, std::nullopt, [](const Path& path) {
    return std::make_unique<HostedEncoder>(map_file(path), path.string());
  });
}

}  // namespace thimble::tools
