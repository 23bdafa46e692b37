#include "tools/pack/model_writer.hpp"

#include "codecs/checksum.hpp"
#include "runtime/base/container.hpp"
#include "tools/draft/per_layer.hpp"
#include "tools/util/parallel.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {
namespace {

// Room for what calibration adds: measurements, and fields that had their default values.
constexpr size_t kMetadataSlack = 4096;
constexpr size_t kSlackPerLayer = 32;

std::vector<std::byte> serialise(const schema::ModelT& model) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(schema::Model::Pack(builder, &model));
  const auto bytes = std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()));
  return {bytes.begin(), bytes.end()};
}

// Whether it uses a field that model.fbs marks as "variant".
bool is_variant(const schema::ModelT& model) {
  for (const auto& layer : model.layers) {
    if (layer->unturned || !layer->value_norm.empty() || layer->stream_scale != 1) return true;
  }
  return model.shared_layers > 0 || model.rope_gain != 1 || model.logit_cap != 0 ||
         (model.tokenizer && model.tokenizer->dummy_space != schema::DummySpace::None);
}

// The header and the metadata, padded to `size`.
std::vector<std::byte> file_start(Draft& draft, uint64_t size, uint64_t data_bytes) {
  uint64_t features = 0;
  for (size_t index = 0; index < draft.matrices.size(); ++index) {
    if (!gains_of(draft, index).empty()) features = core::kRotationFeature;
  }
  if (is_variant(draft.model)) features |= core::kVariantFeature;
  if (draft.table) features |= core::kPerLayerFeature;
  if (draft.model.small_heads || draft.model.window_small_heads)
    features |= core::kSmallHeadsFeature;
  std::vector<std::byte> bytes = serialise(draft.model);
  const size_t room = size - sizeof(core::FileHeader);
  if (bytes.size() > room) fail("the model's metadata outgrew its place in the file");
  bytes.resize(room);
  const core::FileHeader header = core::make_header(core::kModelFile, bytes, data_bytes, features);
  const auto header_bytes = std::as_bytes(std::span(&header, 1));
  bytes.insert(bytes.begin(), header_bytes.begin(), header_bytes.end());
  return bytes;
}

// Puts a matrix after the `data_bytes` so far, and adds its own.
void place(const Draft::PendingMatrix& matrix, core::WeightType type, uint64_t& data_bytes) {
  matrix.stored->type = static_cast<uint8_t>(type);
  matrix.stored->offset = core::round_up<uint64_t>(data_bytes, core::kFileAlignment);
  data_bytes = matrix.stored->offset + matrix.layout(type).bytes();
}

// The bytes that `data_checksums` cover.
uint64_t summed_bytes(const Draft& draft, uint64_t data_bytes) {
  return draft.table ? draft.table->stored->offset : data_bytes;
}

// Places the per-layer embeddings, which keep their types, after the other matrices.
void finish_placing(Draft& draft, uint64_t& data_bytes) {
  for (const Draft::PendingMatrix& matrix : draft.per_layer_matrices) {
    place(matrix, matrix.stored_type(), data_bytes);
  }
  if (draft.table) place(*draft.table, draft.table->stored_type(), data_bytes);
  draft.model.data_checksums.assign(
      core::ceil_div<uint64_t>(summed_bytes(draft, data_bytes), core::kChecksumBytes), 0);
  if (draft.tied_output) {
    draft.model.output = std::make_unique<schema::MatrixT>(*draft.model.embedding);
    draft.model.output_gains = draft.model.embedding_gains;
  }
}

uint64_t gains_bytes(const core::Shape& shape) {
  constexpr uint64_t kAroundEach = 16;  // a vector's length, its offset and its place in a table
  const auto bytes_for = [](uint64_t size) { return size * sizeof(float) + kAroundEach; };
  uint64_t bytes = 2 * bytes_for(shape.hidden_size);
  for (uint32_t index = 0; index < shape.layers; ++index) {
    const core::LayerShape own = shape.layer(index);
    bytes += 2 * bytes_for(shape.hidden_size) + bytes_for(shape.mixed_size(own)) +
             bytes_for(own.ffn_size);
  }
  return bytes;
}

}  // namespace

uint64_t place_plain_matrices(Draft& draft, std::optional<core::WeightType> weights) {
  const auto type_for = [&](const Draft::PendingMatrix& matrix) {
    return weights.value_or(draft.keeps_types ? matrix.reader.type : core::WeightType::kQ8);
  };
  uint64_t data_bytes = 0;
  for (size_t index = 0; index < draft.matrices.size(); ++index) {
    const Draft::PendingMatrix& matrix = draft.matrices[index];
    core::WeightType type = type_for(matrix);
    // Errors in the output matrix reach the logits undiluted.
    if (weights && (index == draft.output_index() || matrix.is_state_gate())) {
      type = std::max(type, core::WeightType::kQ8);
    }
    place(matrix, type, data_bytes);
  }
  for (const Draft::PendingMatrix& matrix : draft.per_layer_matrices) {
    matrix.stored->type = static_cast<uint8_t>(type_for(matrix));
  }
  if (draft.table) {
    draft.table->stored->type =
        static_cast<uint8_t>(draft.table_type.value_or(type_for(*draft.table)));
  }
  finish_placing(draft, data_bytes);
  return data_bytes;
}

uint64_t overhead_bytes(const Draft& draft, bool will_rotate) {
  const uint64_t room = kMetadataSlack + kSlackPerLayer * draft.shape.layers +
                        (will_rotate ? gains_bytes(draft.shape) : 0);
  return sizeof(core::FileHeader) +
         core::round_up<uint64_t>(serialise(draft.model).size() + room, core::kFileAlignment);
}

std::unique_ptr<HostedModel> open_outline(Draft& draft, Verify verify) {
  const uint64_t data_bytes = place_plain_matrices(draft, core::WeightType::kQ8);
  const std::vector<std::byte> zeros(core::kChecksumBytes);
  std::ranges::fill(draft.model.data_checksums, core::checksum(zeros));
  const size_t last_part = (summed_bytes(draft, data_bytes) - 1) % zeros.size() + 1;
  draft.model.data_checksums.back() = core::checksum(std::span(zeros).first(last_part));
  const auto start = file_start(draft, overhead_bytes(draft, false), data_bytes);
  posix::Mapping file;
  check(file.map_arena(start.size() + data_bytes, false));
  std::ranges::copy(start, file.bytes().begin());
  return std::make_unique<HostedModel>(std::move(file), "the model", verify);
}

ModelWriter::ModelWriter(Draft& draft, std::optional<core::WeightType> weights, const Path& path,
                         const core::Tasks& tasks)
    : draft_(draft),
      tasks_(tasks),
      file_(path, posix::kModelOutput),
      data_bytes_(place_plain_matrices(draft, weights)),
      data_offset_(overhead_bytes(draft, false)),
      rotated_data_offset_(overhead_bytes(draft, true)) {
  write_plain_weights();
  write_per_layer_embeddings();
  sum_weights();
}

void ModelWriter::write_plain_weights() {
  Progress progress("packing weights", summed_bytes(draft_, data_bytes_), kPlainWeightsCost);
  for (size_t i = 0; i < draft_.matrices.size(); ++i) {
    write_matrix(rotated(draft_.matrices[i], gains_of(draft_, i)));
    progress.set(draft_.matrices[i].stored->offset);
  }
}

void ModelWriter::write_matrix(const Draft::PendingMatrix& pending) {
  const core::Matrix matrix = pending.layout(pending.stored_type());
  run_in_parallel(tasks_, matrix.panels(), [&](size_t index) {
    std::vector<std::byte> panel(matrix.panel_bytes());
    pending.write_panel(matrix.type, static_cast<uint32_t>(index), panel.data());
    const uint64_t offset = pending.stored->offset + uint64_t{index} * panel.size();
    file_.write_at(data_offset_ + offset, panel);
  });
  draft_.release_source();
}

void ModelWriter::write_per_layer_embeddings() {
  if (!draft_.table) return;
  for (const Draft::PendingMatrix& matrix : draft_.per_layer_matrices) write_matrix(matrix);
  constexpr uint32_t kTokensAtOnce = 4096;  // between which the source's pages are given back
  const core::WeightType type = draft_.table->stored_type();
  const uint64_t start = data_offset_ + draft_.table->stored->offset;
  const uint32_t tokens = draft_.shape.vocabulary;
  Progress progress("packing per-layer embeddings", tokens);
  for (uint32_t first = 0; first < tokens; first += kTokensAtOnce) {
    run_in_parallel(tasks_, std::min(kTokensAtOnce, tokens - first), [&](size_t index) {
      const auto token = static_cast<core::Token>(first + index);
      const std::vector<std::byte> record = load_records(draft_, {&token, 1}, type).bytes;
      draft_.model.per_layer->checksums[token] = core::checksum(record);
      file_.write_at(start + uint64_t{token} * record.size(), record);
    });
    progress.set(first);
    draft_.release_source();
  }
}

void ModelWriter::replace_weights(const MatrixSource& source) {
  file_.clear();
  data_offset_ = rotated_data_offset_;
  data_bytes_ = 0;
  for (size_t index = 0; index < draft_.matrices.size(); ++index) {
    const LoadedMatrix matrix = source(index);
    gains_of(draft_, index).assign(matrix.gains.begin(), matrix.gains.end());
    place(draft_.matrices[index], matrix.layout.type, data_bytes_);
    file_.write_at(data_offset_ + draft_.matrices[index].stored->offset, matrix.bytes);
  }
  finish_placing(draft_, data_bytes_);
  write_per_layer_embeddings();
  sum_weights();
}

void ModelWriter::sum_weights() {
  const posix::Mapping written = file_.map();
  const auto data = written.bytes().subspan(static_cast<size_t>(data_offset_),
                                            static_cast<size_t>(summed_bytes(draft_, data_bytes_)));
  std::vector<uint64_t>& sums = draft_.model.data_checksums;
  for (size_t part = 0; part < sums.size(); ++part) sums[part] = core::part_checksum(data, part);
}

std::unique_ptr<HostedModel> ModelWriter::open(Verify verify) {
  file_.write_at(0, file_start(draft_, data_offset_, data_bytes_));
  return std::make_unique<HostedModel>(file_.map(), "the packed model", verify);
}

void ModelWriter::commit() {
  std::ignore = open();
  file_.drop_from_cache();
  file_.commit();
}

}  // namespace thimble::tools
