#include "tools/cli/documents.hpp"

#include "codecs/checksum.hpp"
#include "runtime/search/index.hpp"
#include "tools/cli/library.hpp"
#include "tools/hub/resolve.hpp"
#include "tools/index/builder.hpp"
#include "tools/index/encoder_choice.hpp"
#include "tools/util/format.hpp"
#include "tools/util/output.hpp"

namespace thimble::tools {
namespace {

// Raise it when the same passages should be indexed again, as after a change in their quotes.
constexpr int kIndexRevision = 1;

uint64_t hash_text(std::string_view text, uint64_t seed = 0) {
  return core::checksum(std::as_bytes(std::span(text)), seed);
}

// Empty if there is none.
std::string_view reranker_name_of(const core::Index& index) {
  return index.has_reranker() ? index.reranker.name() : "";
}

// The passages, and the encoders that they are to be indexed with.
class IndexRecipe {
 public:
  explicit IndexRecipe(const DocumentFlags& flags)
      : most_bytes_(flags.fit.empty() ? 0 : parse_byte_size(flags.fit)),
        passages_(read_passages(std::vector<Path>(flags.paths.begin(), flags.paths.end()))),
        languages_(languages_of(passages_)) {
    const EncoderPair& usual =
        flags.multilingual ? multilingual_encoders() : encoders_for(languages_);
    usual_threshold_ = flags.no_rerank ? usual.lone_threshold : usual.threshold;
    embedder_ = flags.embedder.empty() ? usual.embedder : flags.embedder;
    if (!flags.no_rerank) reranker_ = flags.reranker.empty() ? usual.reranker : flags.reranker;
  }

  // It opens neither encoder, so an index that is up to date needs nothing else.
  [[nodiscard]] uint64_t hash() const {
    uint64_t hash = hash_text(join(THIMBLE_VERSION, ' ', kIndexRevision, ' ', usual_threshold_));
    for (const std::string& name : {embedder_, reranker_}) {
      const auto file = posix::FileStamp::of_path(name.c_str());
      hash = hash_text(join(name, ' ', file.size, ' ', file.changed_ns, source_stamp(name)), hash);
    }
    for (const Passage& passage : passages_) {
      for (const std::string* text : {&passage.file, &passage.heading, &passage.text}) {
        hash = hash_text(*text, hash);
      }
    }
    return hash;
  }

  [[nodiscard]] std::unique_ptr<HostedIndex> build(const Options& options,
                                                   const std::stop_token& stop) const {
    const auto embedder = open_encoder(embedder_);
    const auto reranker = reranker_.empty() ? nullptr : open_encoder(reranker_);
    const std::string_view embedder_name = embedder->inside().encoder.name();
    const std::string_view reranker_name = reranker ? reranker->inside().encoder.name() : "";
    warn_of_unknown_languages(embedder_name, reranker_name, languages_);
    const IndexSettings settings{.threshold = threshold_for(embedder_name, reranker_name),
                                 .language = languages_.empty() ? "" : languages_[0].code,
                                 .recipe = hash(),
                                 .most_bytes = most_bytes_,
                                 .options = options,
                                 .stop = stop};
    return std::make_unique<HostedIndex>(
        build_index(passages_, *embedder, reranker.get(), settings), "the index");
  }

  [[nodiscard]] std::span<const LanguageShare> languages() const { return languages_; }

 private:
  uint64_t most_bytes_;
  std::vector<Passage> passages_;
  std::vector<LanguageShare> languages_;
  std::string embedder_, reranker_;  // the second is empty if there is none
  float usual_threshold_;
};

Path cached_index_path(const DocumentFlags& flags) {
  uint64_t hash = hash_text(join(flags.embedder, '\0', flags.reranker, '\0', flags.multilingual,
                                 flags.no_rerank ? " alone" : ""));
  for (const std::string& path : flags.paths) {
    hash = hash_text((absolute(Path(path)) / "").lexically_normal().string(), hash);
  }
  return thimble_cache_folder() / join("documents-", hex(hash, 16), ".index");
}

// Null unless it is there, whole and up to date.
std::unique_ptr<HostedIndex> open_cached_index(const Path& path, const IndexRecipe& recipe) {
  if (std::error_code unreadable; !exists(path, unreadable)) return nullptr;
  try {
    auto index = std::make_unique<HostedIndex>(map_file(path), path.string());
    const core::Index& inside = index->inside();
    if (inside.stored->recipe() != recipe.hash()) return nullptr;
    warn_of_unknown_languages(inside.embedder.name(), reranker_name_of(inside), recipe.languages());
    return index;
  } catch (const Failure& failure) {
    warn(join(failure.what(), "; indexing again"));
    return nullptr;
  }
}

// It holds the documents' text, which other users may have no right to read.
void write_cached_index(const Path& path, const HostedIndex& index) {
  create_directories(path.parent_path());
  OutputFile file(path, posix::kCacheOutput);
  file.write_at(0, index.bytes());
  file.commit(posix::Readers::kOwner);
}

}  // namespace

bool names_an_index(const DocumentFlags& flags) {
  const auto is_index = [](const Path& path) {
    if (!is_regular_file(path)) return false;
    const Path extension = path.extension();
    if (extension == ".index" || extension == ".idx" || extension == ".thimble") return true;
    core::Container parts;
    const posix::Mapping file = map_file(path);
    return file.bytes().size() >= core::kIndexFile.magic.size() &&
           core::open_container(core::kIndexFile, file.bytes(), parts).code != THIMBLE_WRONG_FILE;
  };
  const auto index = std::ranges::find_if(flags.paths, is_index);
  if (index == flags.paths.end()) return false;
  if (flags.paths.size() > 1) {
    throw UsageError(*index +
                     " is taken for an index, which cannot be joined with other documents");
  }
  return true;
}

std::unique_ptr<HostedIndex> make_index(const DocumentFlags& flags, const Options& options) {
  if (names_an_index(flags))
    fail(flags.paths[0], ": it is not a document; give the documents themselves");
  return IndexRecipe(flags).build(options, {});
}

std::unique_ptr<HostedIndex> open_documents(const DocumentFlags& flags, const Options& options,
                                            const std::stop_token& stop) {
  if (names_an_index(flags)) {
    if (!flags.embedder.empty() || !flags.reranker.empty() || flags.multilingual) {
      throw UsageError(flags.paths[0] + " has its own encoders; choose them in `thimble index`");
    }
    auto index = std::make_unique<HostedIndex>(map_file(flags.paths[0]), flags.paths[0]);
    if (flags.no_rerank && index->inside().has_reranker()) {
      throw UsageError(flags.paths[0] + " has a reranker; give --no-rerank to `thimble index`");
    }
    return index;
  }
  const IndexRecipe recipe(flags);
  const Path path = cached_index_path(flags);
  if (auto cached = open_cached_index(path, recipe)) return cached;
  std::unique_ptr<HostedIndex> index = recipe.build(options, stop);
  try {
    write_cached_index(path, *index);
  } catch (const std::runtime_error& failure) {
    warn(join(failure.what(), "; the index is kept only in memory"));
    return index;
  }
  // Read in place, it takes only the pages that a search touches.
  auto mapped = std::make_unique<HostedIndex>(map_file(path), path.string());
  return mapped->inside().file.identity() == index->inside().file.identity() ? std::move(mapped)
                                                                             : std::move(index);
}

}  // namespace thimble::tools
