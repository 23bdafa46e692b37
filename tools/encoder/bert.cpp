#include "tools/encoder/bert.hpp"

#include "runtime/encoder/encoder.hpp"
#include "tools/encoder/file_image.hpp"
#include "tools/encoder/piece_tables.hpp"
#include "tools/import/safetensors.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

// Without the files of sentence-transformers it is the mean, as there.
schema::Pooling read_pooling(const Path& folder) {
  if (!std::filesystem::exists(folder / kPoolingFiles[0])) return schema::Pooling::Mean;
  const Path list = folder / kPoolingFiles[0];
  const ParsedJson modules(read_text(list, LineEnds::kKeep));
  if (!modules.root().is_array()) fail(list.string(), ": it is not a JSON list");
  for (const JsonView& module : JsonView(&modules.root(), list.string() + ':').items()) {
    const std::string_view type = module["type"].string();
    if (!type.ends_with(".Transformer") && !type.ends_with(".Pooling") &&
        !type.ends_with(".Normalize")) {
      module["type"].refuse(join("is ", type, ", which is not supported"));
    }
  }
  const JsonDocument config = JsonDocument::read(folder / kPoolingFiles[1]);
  std::vector<std::string_view> modes;
  for (const auto& [key, value] : config.root().members()) {
    constexpr std::string_view kLead = "pooling_mode_";
    if (key == "pooling_mode") modes.push_back(value.string());
    if (key.starts_with(kLead) && value.flag(false)) modes.push_back(key.substr(kLead.size()));
  }
  const std::string_view mode = modes.size() == 1 ? modes[0] : "";
  if (mode == "mean" || mode == "mean_tokens") return schema::Pooling::Mean;
  if (mode == "cls" || mode == "cls_token") return schema::Pooling::First;
  fail(config.name(), ": only pooling by the mean or by the first token is supported");
}

class BertImporter {
 public:
  BertImporter(const Path& folder, core::WeightType type)
      : folder_(folder),
        config_(JsonDocument::read(folder / "config.json")),
        weights_(folder),
        type_(type),
        is_xlm_(config_["model_type"].string() == "xlm-roberta") {
    const char* own = is_xlm_ ? "roberta." : "bert.";
    if (weights_.has(join(own, "embeddings.word_embeddings.weight"))) prefix_ = own;
    read_shape();
  }

  posix::Mapping pack(const std::string& name) {
    schema::EncoderFileT root;
    root.encoder = std::make_unique<schema::EncoderT>();
    schema::EncoderT& encoder = *root.encoder;
    encoder.name = name;
    encoder.hidden_size = shape_.hidden_size;
    encoder.ffn_size = shape_.ffn_size;
    encoder.heads = shape_.heads;
    // BERT's own 1e-12 is about the smallest magnitude that the arithmetic keeps.
    const double epsilon = config_["layer_norm_eps"].number_or(1e-12);
    encoder.norm_epsilon = std::max(static_cast<float>(std::clamp(epsilon, 0.0, 1.0)), core::kTiny);
    add_head(encoder);
    add_embeddings(encoder);
    for (uint32_t index = 0; index < shape_.layers; ++index) encoder.layers.push_back(layer(index));
    return image_.finish(core::kEncoderFile, root);
  }

 private:
  void read_shape() {
    const auto require = [&](const char* key, std::string_view value) {
      if (config_[key].string_or(value) != value) config_[key].refuse(join("must be ", value));
    };
    require("hidden_act", "gelu");
    require("position_embedding_type", "absolute");
    if (config_["is_decoder"].flag(false)) config_["is_decoder"].refuse("must be false");
    const auto size = [&](const char* key) { return static_cast<uint32_t>(config_[key].count()); };
    // XLM-R counts its positions from just after its padding token.
    first_position_ = is_xlm_ ? config_["pad_token_id"].count_or(1) + 1 : 0;
    const uint32_t all_positions = size("max_position_embeddings");
    shape_ = {.layers = size("num_hidden_layers"),
              .hidden_size = size("hidden_size"),
              .ffn_size = size("intermediate_size"),
              .heads = size("num_attention_heads"),
              .vocabulary = size("vocab_size"),
              .positions = all_positions - std::min(all_positions, first_position_)};
    check(shape_.check(), config_.name());
  }

  std::vector<float> floats(const std::string& name, uint32_t rows, uint32_t columns) {
    const Tensor& tensor = weights_.take(name, {rows, columns});
    std::vector<float> values(size_t{rows} * columns);
    tensor.read(0, values);
    if (!core::is_finite(core::max_abs(values))) fail(name, " has a value that is not finite");
    for (float& value : values) value = core::flush_tiny(value);
    return values;
  }

  std::unique_ptr<schema::MatrixT> matrix(const std::string& name, const core::Matrix& layout,
                                          std::span<const float> gains = {},
                                          uint32_t first_row = 0) {
    const Tensor& tensor = weights_.take(name, {first_row + layout.rows, layout.columns});
    const auto read = [&](uint32_t row, std::span<float> values) {
      tensor.read((first_row + row) * values.size(), values);
      for (size_t i = 0; i < gains.size(); ++i) values[i] /= gains[i] * core::kRotatedChannels;
      core::hadamard_groups(values.first(gains.size()), core::kRotatedChannels);
    };
    return image_.add_matrix(layout, read, name);
  }

  // BERT's activations have a few huge channels, which would leave the others in their strips few
  // of the 8 bits. So the input is rotated.
  std::unique_ptr<schema::DenseT> dense(const std::string& name, uint32_t rows, uint32_t columns) {
    auto made = std::make_unique<schema::DenseT>();
    if (type_ != core::WeightType::kF16 && columns % core::kRotatedChannels == 0) {
      made->gains.resize(columns);
      for (float& gain : made->gains) gain = signs_.next() % 2 == 0 ? 0.125F : -0.125F;
    }
    made->matrix = matrix(name + ".weight", {nullptr, type_, rows, columns}, made->gains);
    made->bias = floats(name + ".bias", 1, rows);
    return made;
  }

  // The first BERT models call a norm's two vectors gamma and beta.
  std::unique_ptr<schema::LayerNormT> norm(const std::string& owner) {
    const std::string name = owner + ".LayerNorm.";
    const bool is_greek = weights_.has(name + "gamma");
    auto made = std::make_unique<schema::LayerNormT>();
    made->scale = floats(name + (is_greek ? "gamma" : "weight"), 1, shape_.hidden_size);
    made->bias = floats(name + (is_greek ? "beta" : "bias"), 1, shape_.hidden_size);
    return made;
  }

  void add_embeddings(schema::EncoderT& encoder) {
    const std::string name = prefix_ + "embeddings";
    const uint32_t hidden = shape_.hidden_size;
    encoder.embedding =
        matrix(name + ".word_embeddings.weight", {nullptr, type_, shape_.vocabulary, hidden});
    encoder.positions =
        matrix(name + ".position_embeddings.weight",
               {nullptr, core::WeightType::kF16, shape_.positions, hidden}, {}, first_position_);
    encoder.embedding_norm = norm(name);

    ImportedPieces pieces =
        import_pieces(JsonDocument::read(folder_ / "tokenizer.json"), shape_.vocabulary);
    encoder.pieces = std::move(pieces.tables);
    const uint32_t types = config_["type_vocab_size"].count_or(2);
    if (pieces.second_segment >= types) config_["type_vocab_size"].refuse("is too small");
    const std::vector<float> all = floats(name + ".token_type_embeddings.weight", types, hidden);
    for (const size_t type : {0U, pieces.second_segment}) {
      const auto row = std::span(all).subspan(type * hidden, hidden);
      encoder.segments.insert(encoder.segments.end(), row.begin(), row.end());
    }
  }

  std::unique_ptr<schema::EncoderLayerT> layer(uint32_t index) {
    const std::string name = join(prefix_, "encoder.layer.", index, '.');
    const uint32_t hidden = shape_.hidden_size;
    auto made = std::make_unique<schema::EncoderLayerT>();
    made->key = dense(name + "attention.self.key", hidden, hidden);
    made->value = dense(name + "attention.self.value", hidden, hidden);
    made->query = dense(name + "attention.self.query", hidden, hidden);
    made->output = dense(name + "attention.output.dense", hidden, hidden);
    made->attention_norm = norm(name + "attention.output");
    made->up = dense(name + "intermediate.dense", shape_.ffn_size, hidden);
    made->down = dense(name + "output.dense", hidden, shape_.ffn_size);
    made->ffn_norm = norm(name + "output");
    return made;
  }

  void add_head(schema::EncoderT& encoder) {
    const std::string last = is_xlm_ ? "classifier.out_proj" : "classifier";
    const Tensor* classifier = weights_.find(last + ".weight");
    if (classifier == nullptr && !weights_.has("classifier.weight")) {
      encoder.pooling = read_pooling(folder_);
      return;
    }
    const uint32_t hidden = shape_.hidden_size;
    if (classifier == nullptr || !same_shape(classifier->shape, {1, hidden})) {
      fail(folder_.string(), ": it is a classifier of several labels, and not a reranker");
    }
    encoder.pooling = schema::Pooling::Score;
    encoder.pooler = dense(is_xlm_ ? "classifier.dense" : prefix_ + "pooler.dense", hidden, hidden);
    encoder.score_weights = floats(last + ".weight", 1, hidden);
    encoder.score_bias = floats(last + ".bias", 1, 1)[0];
  }

  Path folder_;
  JsonDocument config_;
  Safetensors weights_;
  core::WeightType type_;
  bool is_xlm_;
  std::string prefix_;
  core::EncoderShape shape_;
  uint32_t first_position_ = 0;
  core::Random signs_;
  FileImage image_;
};

}  // namespace

bool is_encoder_folder(const Path& folder) {
  const JsonDocument config = JsonDocument::read_if_present(folder / "config.json");
  const std::string_view type = config["model_type"].string_or("");
  return type == "bert" || type == "xlm-roberta";
}

core::WeightType encoder_weights(std::string_view text) {
  if (text.empty() || text == "q8" || text == "quick") return core::WeightType::kQ8;
  if (text == "q4") return core::WeightType::kQ4;
  if (text == "q5") return core::WeightType::kQ5;
  if (text == "q6") return core::WeightType::kQ6;
  if (text == "f16") return core::WeightType::kF16;
  throw UsageError(join("an encoder's --weights are q4, q5, q6, q8 or f16, and not \"", text, '"'));
}

posix::Mapping pack_encoder(const Path& folder, const std::string& name, core::WeightType weights) {
  posix::Mapping file = BertImporter(folder, weights).pack(name);
  check(core::EncoderFile().open(file.bytes()), folder.string());
  return file;
}

}  // namespace thimble::tools
