#include "tools/hub/resolve.hpp"

#include <set>

#include "tools/encoder/bert.hpp"
#include "tools/hub/cached_models.hpp"
#include "tools/hub/download.hpp"
#include "tools/hub/packed_copies.hpp"
#include "tools/hub/sweep.hpp"
#include "tools/import/gguf.hpp"
#include "tools/import/gguf_model.hpp"
#include "tools/import/hf_model.hpp"
#include "tools/import/llama2c_model.hpp"
#include "tools/util/output.hpp"

namespace thimble::tools {
namespace {

namespace fs = std::filesystem;

// A path that exists comes first.
std::optional<HubName> hub_name_of(const std::string& name) {
  std::error_code too_long;
  return fs::exists(name, too_long) ? std::nullopt : parse_hub_name(name);
}

bool names_a_file(const std::string& name) {
  if (hub_name_of(name)) return false;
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

// A llama2.c checkpoint needs a tokenizer, and nothing else takes one.
void check_tokenizer(const std::string& name, const Path& tokenizer) {
  if (tokenizer.empty()) {
    if (is_llama2c_checkpoint(name)) ask_for_llama2c_tokenizer(name);
    return;
  }
  if (is_llama2c_checkpoint(name)) {
    if (fs::is_regular_file(tokenizer)) return;
    fail(tokenizer.string(), fs::exists(tokenizer) ? ": a tokenizer must be a regular file"
                                                   : ": there is no such file");
  }
  if (fs::is_regular_file(name)) refuse_lfs_pointer(map_file(name).bytes(), name);
  fail(name, fs::exists(name) ? " is not a llama2.c checkpoint" : ": there is no such file",
       ", and --tokenizer is only for a llama2.c checkpoint on this machine");
}

void check_packable(const std::string& name) {
  if (const std::optional<HubName> asked = hub_name_of(name)) {
    if (asked->text() == name) refuse_parts(name);
    return;
  }
  if (fs::is_directory(name) || is_gguf(name) || is_llama2c_checkpoint(name)) return;
  refuse_parts(name);
  if (fs::exists(name))
    fail(name,
         ": only a GGUF file, a llama2.c checkpoint, or a Hugging Face folder or repository, can "
         "be packed");
  const bool is_like_ollamas = name.find('/') == std::string::npos && !names_a_file(name);
  fail(name, ": there is no such file or folder, and it is not a repository's name like ",
       "owner/model or owner/model-GGUF:Q4_K_M",
       is_like_ollamas ? ". Models come from Hugging Face, and not from Ollama's library" : "");
}

// A GGUF file, a llama2.c checkpoint or a folder, on this machine.
struct Source {
  Path path;
  std::string model;  // as PackedCopies takes it
  // Then its links name their content, and it stays the same when it is copied to another disk.
  bool is_snapshot = false;
  Path tokenizer;  // only of a checkpoint

  [[nodiscard]] std::string stamp_of(const Path& file) const {
    if (is_snapshot && fs::is_symlink(file)) return join(file.filename(), fs::read_symlink(file));
    const auto stamp = posix::FileStamp::of_path(file.c_str());
    stamp.settle(file.c_str());
    return join(file.filename(), stamp.inode, ' ', stamp.size, ' ', stamp.modified_ns, ' ',
                stamp.changed_ns);
  }

  // Changes when any file that packing reads does.
  [[nodiscard]] std::string stamp() const {
    std::string all = tokenizer.empty() ? "" : stamp_of(fs::weakly_canonical(tokenizer));
    if (!fs::is_directory(path)) {
      for (const Path& part : gguf_parts(path)) {
        all += stamp_of(is_snapshot ? part : fs::weakly_canonical(part));
      }
      return all;
    }
    std::set<std::string> files;
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
      const Path kind = entry.path().extension();
      const bool is_read = kind == ".json" || kind == ".safetensors" || kind == ".jinja";
      if (is_read && entry.is_regular_file()) files.insert(stamp_of(entry.path()));
    }
    if (fs::exists(path / kPoolingFiles[1])) files.insert(stamp_of(path / kPoolingFiles[1]));
    for (const std::string& file : files) all += file;
    return all;
  }

  // `before` is its stamp, here and below.
  void check_unchanged(const std::string& before) const {
    if (stamp() != before) fail(path.string(), " changed while it was being packed; try again");
  }

  void pack_encoder_into(const Path& output, core::WeightType weights,
                         const std::string& before) const {
    const std::string shown = is_snapshot ? model : fs::canonical(path).filename().string();
    const posix::Mapping file = pack_encoder(path, shown, weights);
    check_unchanged(before);
    write_file(output, posix::kEncoderOutput, file.bytes());
  }

  void pack_into(const Path& output, const std::string& chat, PackOptions options,
                 const std::string& before) const {
    options.before_commit = [&] { check_unchanged(before); };
    pack(*read(chat), options, output);
  }

  [[nodiscard]] std::unique_ptr<Draft> read(const std::string& chat) const {
    if (!tokenizer.empty()) return import_llama2c_model(path, tokenizer, chat);
    return fs::is_directory(path) ? import_hf_model(path, chat) : import_gguf_model(path, chat);
  }
};

Source local_source(const std::string& name, const Path& tokenizer = {}) {
  return {name, local_model(name), false, tokenizer};
}
Source source_in(const HubCache& cache) { return {cache.source(), cache.model().text(), true}; }

// Downloads it if need be.
Source find_source(const std::string& name, const Path& tokenizer = {}) {
  const std::optional<HubName> asked = hub_name_of(name);
  if (!asked) return local_source(name, tokenizer);
  const std::optional<HubName> cached = find_cached(*asked);
  const bool has_stand_in = !cached && find_cached(*asked, Match::kNearest);
  return source_in(download_model(cached.value_or(*asked), Wanted::kAny,
                                  has_stand_in ? Patience::kOnce : Patience::kRetry)
                       .cache);
}

// The packed copy that is up to date, if there is one. It downloads no weights.
std::optional<Path> current_copy(const std::string& name, const Path& tokenizer,
                                 const std::optional<Fit>& fit) {
  Source source;
  if (const std::optional<HubName> asked = hub_name_of(name)) {
    const std::optional<HubName> model = find_cached(*asked);
    const HubCache cache(model.value_or(*asked));
    source = source_in(cache);
    const PackedCopies copies(source.model, fit);
    if (!cache.has_weights()) {
      // The download has been removed, to save room.
      const std::vector<Path> packed = copies.of_this_version();
      return packed.empty() ? std::nullopt : std::optional(packed[0]);
    }
    if (fs::exists(copies.path_for(source.stamp()))) fetch_missed_files(cache.model());
  } else {
    source = local_source(name, tokenizer);
  }
  const Path path = PackedCopies(source.model, fit).path_for(source.stamp());
  return fs::exists(path) ? std::optional(path) : std::nullopt;
}

void pack_language_model(const std::string& name, const Source& source, const std::string& stamp,
                         const Path& path, uint32_t threads, const std::optional<Fit>& fit) {
  PackOptions options;
  options.threads = threads;
  options.fit = fit;
  const bool keeps_types = is_gguf(source.path);
  if (!fit) options.kv_search = KvSearch::kQuick;
  if (!fit && !keeps_types) options.weights = WeightSetting::parse("quick");
  source.pack_into(path, "auto", options, stamp);
  if (!fit && !keeps_types) {
    note(join("that was the quick way. For a smaller and faster file, run: thimble pack ", name,
              source.tokenizer.empty() ? "" : " --tokenizer " + source.tokenizer.string(),
              " -o FILE"));
  }
}

// Returns the copy's path. One that is up to date is left as it is.
Path pack_copy(const std::string& name, const Source& source, uint32_t threads,
               const std::optional<Fit>& fit) {
  const PackedCopies copies(source.model, fit);
  const std::string stamp = source.stamp();
  Path path = copies.path_for(stamp);
  if (fs::exists(path)) return path;
  note(join("packing ", source.is_snapshot ? source.model : name, ", once, into ", path.string()));
  copies.prepare();
  try {
    if (is_encoder_folder(source.path)) {
      source.pack_encoder_into(path, encoder_weights(""), stamp);
    } else {
      pack_language_model(name, source, stamp, path, threads, fit);
    }
  } catch (const std::exception&) {
    // There is no copy, but there may be a note of its source.
    if (!fs::exists(path)) remove_packed_copy(path);
    throw;
  }
  return path;
}

// Returns open(path), or else null for a copy that is damaged, which it removes.
template <typename Open>
auto open_if_sound(const Path& copy, Open open) -> decltype(open(copy)) {
  try {
    return open(copy);
  } catch (const Failure& failure) {
    if (failure.status != THIMBLE_DAMAGED && failure.status != THIMBLE_WRONG_FILE) throw;
    warn(join(failure.what(), "; packing it again"));
    fs::remove(copy);
    return nullptr;
  }
}

// Returns open(the path of the packed file).
template <typename Open>
auto open_packed(const std::string& name, const Path& tokenizer, uint32_t threads,
                 const std::optional<Fit>& fit, Open open) -> decltype(open(name)) {
  check_tokenizer(name, tokenizer);
  if (names_a_file(name) && !is_gguf(name) && tokenizer.empty()) {
    refuse_parts(name);
    return open(name);
  }
  check_packable(name);
  if (const std::optional<Path> path = current_copy(name, tokenizer, fit)) {
    if (auto opened = open_if_sound(*path, open)) return opened;
  }
  try {
    const Source source = find_source(name, tokenizer);
    const Path copy = pack_copy(name, source, threads, fit);
    PackedCopies(source.model, fit).remove_outdated(copy);
    return open(copy);
  } catch (const Unreachable& failure) {
    const std::optional<HubName> asked = hub_name_of(name);
    const std::optional<HubName> nearest =
        asked ? find_cached(*asked, Match::kNearest) : std::nullopt;
    if (nearest && !find_cached(*asked)) {
      warn(join(failure.what(), "; using ", shortest_name(*nearest), ", which is cached"));
      return open_packed(nearest->text(), tokenizer, threads, fit, open);
    }
    const std::vector<Path> earlier = PackedCopies(nearest ? nearest->text() : name, fit).all();
    if (earlier.empty()) throw;
    warn(join(failure.what(), "; using the copy that was packed earlier"));
    return open(earlier[0]);
  }
}

// Packs a download, unless a copy of it is there whose checksums are right.
Path sound_copy(const std::string& name, const Source& source, uint32_t threads) {
  const auto verify = [](const Path& path) {
    if (is_encoder_file(path)) {
      const HostedEncoder encoder(map_file(path), path.string());
    } else {
      const HostedModel model(path, Verify::kAll);
    }
    return &path;
  };
  const Path path = pack_copy(name, source, threads, std::nullopt);
  return open_if_sound(path, verify) != nullptr ? path
                                                : pack_copy(name, source, threads, std::nullopt);
}

}  // namespace

PulledModel pull_model(const std::string& name, uint32_t threads) {
  const std::optional<HubName> asked = hub_name_of(name);
  if (!asked) {
    if (!fs::exists(name)) check_packable(name);
    fail(name, " is on this machine, so there is nothing to pull; `thimble run` takes it as it is");
  }
  if (HubSettings().is_offline) fail("`pull` has to ask the hub, but HF_HUB_OFFLINE is set");
  const std::optional<HubName> old = find_cached(*asked);
  const std::optional<Path> old_copy = current_copy(name, {}, std::nullopt);
  try {
    const Download download = download_model(*asked, old ? Wanted::kUpdate : Wanted::kNewest);
    const Source source = source_in(download.cache);
    const Path copy = sound_copy(name, source, threads);
    download.remember();
    PackedCopies(source.model).remove_outdated(copy);
    const HubName& model = download.cache.model();
    const bool was_renamed = old && *old != model && !old->tag.empty() &&
                             !download.listing.empty() &&
                             std::ranges::count(download.listing, old->tag) == 0;
    if (was_renamed) remove_model(find_removable(old->text(), true), false);
    if (old) sweep_downloads(download.cache);
    return {shortest_name(model), download.cache.commit(), copy, copy != old_copy};
  } catch (const Failure& failure) {
    if (!old) throw;
    // A download that was broken off is resumed, but one that cannot be packed is of no use.
    if (dynamic_cast<const NetworkFailure*>(&failure) == nullptr) sweep_downloads(HubCache(*old));
    throw Failure(join(failure.what(), ". The cached ", name, " is as it was"), failure.status);
  }
}

void pack_model(const std::string& name, const Path& tokenizer, const std::string& chat,
                const PackOptions& options, const Path& output) {
  check_tokenizer(name, tokenizer);
  check_packable(name);
  const Source source = find_source(name, tokenizer);
  source.pack_into(output, chat, options, source.stamp());
}

void pack_encoder_model(const std::string& name, core::WeightType weights, const Path& output) {
  check_packable(name);
  const Source source = find_source(name);
  source.pack_encoder_into(output, weights, source.stamp());
}

std::string source_stamp(const std::string& name) {
  try {
    const bool is_source = fs::is_directory(name) || is_gguf(name) || is_llama2c_checkpoint(name);
    return is_source ? local_source(name).stamp() : "";
  } catch (const fs::filesystem_error&) {
    return "";
  }
}

bool is_encoder(const std::string& name) {
  if (names_a_file(name)) return is_encoder_file(name);
  check_packable(name);
  if (const std::optional<HubName> asked = hub_name_of(name)) {
    const HubName model = find_cached(*asked).value_or(*asked);
    if (means_gguf(model, {})) return false;
    const std::vector<Path> packed = PackedCopies(model.text()).all();
    if (!packed.empty()) return is_encoder_file(packed[0]);
    if (const HubCache cache(model); cache.has_weights()) return is_encoder_folder(cache.source());
  }
  return is_encoder_folder(find_source(name).path);
}

std::unique_ptr<HostedModel> open_packed_model(const std::string& name, const Path& tokenizer,
                                               uint32_t threads, Verify verify,
                                               const std::optional<Fit>& fit) {
  return open_packed(name, tokenizer, threads, fit, [&](const Path& path) {
    if (is_encoder_file(path)) {
      fail(name,
           " is an encoder, and not a language model; see `thimble embed` and `thimble index`");
    }
    return std::make_unique<HostedModel>(path, verify);
  });
}

std::unique_ptr<HostedEncoder> open_packed_encoder(const std::string& name) {
  const std::optional<HubName> asked = hub_name_of(name);
  if (is_gguf(name) || (asked && means_gguf(*asked, {}))) {
    fail(name, ": an encoder is read from safetensors, and not from GGUF");
  }
  if (is_llama2c_checkpoint(name) || (!names_a_file(name) && !is_encoder(name))) {
    fail(name, " is not an encoder: its model_type must be bert or xlm-roberta");
  }
  return open_packed(name, {}, 1, std::nullopt, [](const Path& path) {
    return std::make_unique<HostedEncoder>(map_file(path), path.string());
  });
}

}  // namespace thimble::tools
