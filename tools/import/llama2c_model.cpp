// All is little-endian. The seven sizes are int32s, in the order of `Sizes`.
//
//   legacy      | sizes | tensors |        a negative vocabulary means a classifier of its own
//   version 1   | "24ka" | 1 | sizes | is shared: 1 byte |              zeros to 256 | tensors |
//   version 2   | "24ka" | 2 | sizes | is shared: 1 byte | group size | zeros to 256 | tensors |
//
// A tensor is float32s. In version 2 a matrix is int8s, and then a float32 scale for each group.
#include "tools/import/llama2c_model.hpp"

#include <fstream>
#include <map>

#include "tools/draft/padding.hpp"
#include "tools/import/chat_template.hpp"
#include "tools/import/families.hpp"
#include "tools/import/llama2c_tokenizer.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

constexpr std::string_view kVersionedSignature = "24ka";
constexpr size_t kVersionedHeaderBytes = 256;

struct Sizes {
  int32_t hidden, ffn, layers, heads, kv_heads, vocabulary, context;

  // The limit is far above any model's. It tells these from other bytes, and no product overflows.
  [[nodiscard]] bool are_plausible() const {
    constexpr int32_t kMost = 1 << 22;
    for (const int32_t size : {hidden, ffn, layers, heads, kv_heads, context}) {
      if (size <= 0 || size > kMost) return false;
    }
    return vocabulary != 0 && vocabulary >= -kMost && vocabulary <= kMost && hidden % heads == 0 &&
           heads % kv_heads == 0;
  }
};

struct CheckpointHeader {
  int32_t version = 0;  // 0 is the legacy format
  Sizes sizes{};
  bool is_tied = false;
  int32_t group = 0;  // of int8s that share a scale; 0 if the matrices are floats

  [[nodiscard]] uint32_t vocabulary() const {
    return static_cast<uint32_t>(std::abs(sizes.vocabulary));
  }
};

CheckpointHeader read_checkpoint_header(const Path& path, std::span<const std::byte> file) {
  const bool is_versioned = file_starts_with(path, kVersionedSignature);
  if (file.size() < (is_versioned ? kVersionedHeaderBytes : sizeof(Sizes)))
    fail(path.string(), ": the file is cut short, within a llama2.c checkpoint's header");
  CheckpointHeader header;
  if (is_versioned) {
    header.version = core::load<int32_t>(&file[4]);
    if (header.version != 1 && header.version != 2) {
      fail(path.string(), ": this is version ", header.version,
           " of llama2.c's format, but only the legacy one and versions 1 and 2 are supported");
    }
    header.sizes = core::load<Sizes>(&file[8]);
    header.is_tied = file[8 + sizeof(Sizes)] != std::byte{0};
    if (header.version == 2) header.group = core::load<int32_t>(&file[9 + sizeof(Sizes)]);
  } else {
    header.sizes = core::load<Sizes>(file.data());
    header.is_tied = header.sizes.vocabulary > 0;
  }
  const bool groups_fit =
      header.version != 2 || (header.group > 0 && header.sizes.hidden % header.group == 0);
  if (!header.sizes.are_plausible() || !groups_fit)
    fail(path.string(), ": the sizes in its header are not those of a llama2.c checkpoint");
  return header;
}

// What the file does not say is fixed in llama2.c.
Blueprint llama2c_blueprint(const CheckpointHeader& header, const Path& path) {
  const auto count = [](int32_t size) { return static_cast<uint32_t>(size); };
  const Sizes& sizes = header.sizes;
  const uint32_t head_size = count(sizes.hidden / sizes.heads);
  const core::Shape shape{
      .layers = count(sizes.layers),
      .hidden_size = count(sizes.hidden),
      .heads = count(sizes.heads),
      .vocabulary = header.vocabulary(),
      .trained_context = std::min(count(sizes.context), core::kMaxContext),
      .sizes = core::in_every_layer({count(sizes.kv_heads), head_size, count(sizes.ffn)})};
  check(check_trained_shape(shape), path.string());
  return {.family = "llama",
          .shape = shape,
          .features = {.tied_output = header.is_tied, .adjacent_rotation = true},
          .rope = rope_frequencies(1e4, head_size),
          .norm_epsilon = 1e-5F};
}

// Where each tensor lies. Those of one role follow each other, layer by layer.
class CheckpointLayout {
 public:
  struct Place {
    const char* name;  // llama2.c's
    uint64_t offset;   // of the first layer's
    uint64_t values;   // in one layer
    uint32_t group;    // as in CheckpointHeader

    [[nodiscard]] uint64_t bytes() const {
      return group == 0 ? values * sizeof(float) : values + values / group * sizeof(float);
    }
  };

  CheckpointLayout(const CheckpointHeader& header, const core::Shape& shape)
      : shape_(shape), group_(static_cast<uint32_t>(header.group)) {
    using enum Role;
    if (header.version == 0) {
      end_ = sizeof(Sizes);
      add({kEmbedding, kMixerNorm, kQuery, kKey, kValue, kAttentionOutput, kFfnNorm, kGate, kDown,
           kUp, kOutputNorm});
      // Tables of RoPE's cosines and sines, which llama2.c no longer reads either.
      end_ +=
          static_cast<uint64_t>(header.sizes.context) * shape.layer(0).head_size * sizeof(float);
    } else {
      end_ = kVersionedHeaderBytes;
      add({kMixerNorm, kFfnNorm, kOutputNorm, kEmbedding, kQuery, kKey, kValue, kAttentionOutput,
           kGate, kDown, kUp});
    }
    if (!header.is_tied) add({kOutput});
  }

  [[nodiscard]] uint64_t file_bytes() const { return end_; }
  [[nodiscard]] const Place& place(Role role) const { return places_.at(role); }
  static bool is_in_each_layer(Role role) {
    return role != Role::kEmbedding && role != Role::kOutput && role != Role::kOutputNorm;
  }

 private:
  void add(std::initializer_list<Role> roles) {
    for (const Role role : roles) {
      const auto [name, rows] = name_and_rows(role);
      const bool is_norm =
          role == Role::kMixerNorm || role == Role::kFfnNorm || role == Role::kOutputNorm;
      const Place place{name, end_, uint64_t{rows} * shape_.hidden_size, is_norm ? 0 : group_};
      places_.emplace(role, place);
      end_ += place.bytes() * (is_in_each_layer(role) ? shape_.layers : 1);
    }
  }

  // Every tensor has a multiple of the hidden size.
  [[nodiscard]] std::pair<const char*, uint32_t> name_and_rows(Role role) const {
    const core::LayerShape layer = shape_.layer(0);
    switch (role) {
      case Role::kEmbedding: return {"tok_embeddings", shape_.vocabulary};
      case Role::kOutput: return {"output", shape_.vocabulary};
      case Role::kQuery: return {"wq", layer.query_size()};
      case Role::kKey: return {"wk", layer.kv_size()};
      case Role::kValue: return {"wv", layer.kv_size()};
      case Role::kAttentionOutput: return {"wo", layer.query_size()};
      case Role::kGate: return {"w1", layer.ffn_size};
      case Role::kDown: return {"w2", layer.ffn_size};
      case Role::kUp: return {"w3", layer.ffn_size};
      case Role::kMixerNorm: return {"attention_norm", 1};
      case Role::kFfnNorm: return {"ffn_norm", 1};
      default: return {"norm", 1};
    }
  }

  core::Shape shape_;
  uint32_t group_;
  uint64_t end_ = 0;
  std::map<Role, Place> places_;
};

TensorReader checkpoint_reader(const std::shared_ptr<const posix::Mapping>& file,
                               const CheckpointLayout& layout, Role role, uint32_t layer) {
  const CheckpointLayout::Place place = layout.place(role);
  const bool has_layer = CheckpointLayout::is_in_each_layer(role);
  const uint64_t offset = place.offset + (has_layer ? layer * place.bytes() : 0);
  const auto read_row = [file, place, offset](uint32_t row, std::span<float> values) {
    const std::byte* tensor = &file->bytes()[static_cast<size_t>(offset)];
    size_t index = row * values.size();
    for (float& value : values) {
      if (place.group == 0) {
        value = core::load<float>(tensor + index * sizeof(float));
      } else {
        const std::byte* scale = tensor + place.values + index / place.group * sizeof(float);
        value = static_cast<float>(core::load<int8_t>(tensor + index)) * core::load<float>(scale);
      }
      ++index;
    }
  };
  return {has_layer ? join(place.name, " of layer ", layer) : place.name, read_row};
}

}  // namespace

bool is_llama2c_checkpoint(const Path& file) {
  std::error_code too_long;
  if (!std::filesystem::is_regular_file(file, too_long)) return false;
  if (file_starts_with(file, kVersionedSignature)) return true;
  Sizes sizes{};
  std::ifstream(file, std::ios::binary).read(reinterpret_cast<char*>(&sizes), sizeof sizes);
  return sizes.are_plausible();
}

void ask_for_llama2c_tokenizer(const Path& checkpoint) {
  const uint32_t vocabulary =
      read_checkpoint_header(checkpoint, map_file(checkpoint).bytes()).vocabulary();
  // llama2.c's names for Llama 2's tokenizer, and for one that was trained with the model.
  const std::string name = vocabulary == 32000 ? "tokenizer.bin" : join("tok", vocabulary, ".bin");
  const Path beside = checkpoint.parent_path() / name;
  fail(checkpoint.string(),
       " is a llama2.c checkpoint, whose tokenizer is a file of its own. Add --tokenizer ",
       std::filesystem::exists(beside) ? beside.string()
                                       : join("FILE, which is usually called ", name));
}

std::unique_ptr<Draft> import_llama2c_model(const Path& checkpoint, const Path& tokenizer,
                                            const std::string& chat) {
  const auto file = std::make_shared<const posix::Mapping>(map_file(checkpoint));
  const CheckpointHeader header = read_checkpoint_header(checkpoint, file->bytes());
  const Blueprint blueprint = llama2c_blueprint(header, checkpoint);
  const CheckpointLayout layout(header, blueprint.shape);
  if (const size_t size = file->bytes().size(); size != layout.file_bytes()) {
    fail(checkpoint.string(),
         size < layout.file_bytes() ? ": the file is cut short" : ": the file is too long",
         ": it has ", size, " bytes, and a llama2.c checkpoint of its sizes has ",
         layout.file_bytes());
  }
  auto draft =
      std::make_unique<Draft>(blueprint, [&](Role role, uint32_t layer, uint32_t, uint32_t) {
        return checkpoint_reader(file, layout, role, layer);
      });
  draft->release_source = [file] { release_pages(*file); };

  schema::ModelT& model = draft->model;
  set_sampling(kMildSampling, checkpoint.string(), model);
  model.tokenizer = import_llama2c_tokenizer(tokenizer, model.vocabulary);
  if (chat != "auto") model.chat = import_chat_format({}, *model.tokenizer, chat);
  // llama2.c trains on texts end to end, so the next one's BOS is what ends a story.
  model.end_tokens = {kLlama2cBos, kLlama2cEos};
  draft->finish_end_tokens();
  return draft;
}

}  // namespace thimble::tools
