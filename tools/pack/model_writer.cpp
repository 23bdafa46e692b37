#include "tools/pack/model_writer.hpp"

#include <set>

#include "codecs/checksum.hpp"
#include "codecs/half.hpp"
#include "runtime/base/container.hpp"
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

core::Matrix layout_of(const schema::MatrixT& stored) {
  return {nullptr, static_cast<core::WeightType>(stored.type), stored.rows, stored.columns};
}

// Strips that already have the type are carried over as they are.
bool write_row(const TensorReader& reader, const core::Matrix& matrix, uint32_t row,
               std::byte* panel) {
  const size_t lane = row % core::kPanelRows;
  if (reader.type != matrix.type || matrix.type == core::WeightType::kF16) {
    std::vector<float> values(matrix.columns);
    reader.read_row(row, values);
    return core::pack_row(matrix.type, values, lane, panel);
  }
  std::vector<core::WeightStrip> strips(matrix.strips());
  reader.read_strips(row, strips);
  for (const core::WeightStrip& strip : strips) {
    if (!core::is_finite(core::from_f16(strip.scale) + core::from_f16(strip.extra))) return false;
    strip.write(matrix.type, lane, panel);
    panel += core::weight_strip_bytes(matrix.type);
  }
  return true;
}

}  // namespace

ModelWriter::ModelWriter(Draft& draft, std::optional<core::WeightType> weights, const Path& path)
    : draft_(draft), file_(path, posix::kModelOutput) {
  place_matrices(weights);
  draft_.model.data_checksums.assign(core::ceil_div<uint64_t>(data_bytes_, core::kChecksumBytes),
                                     0);
  metadata_bytes_ = core::round_up(
      serialise(draft_.model).size() + kMetadataSlack + kSlackPerLayer * draft_.shape.layers,
      core::kFileAlignment);
  write_weights();
}

void ModelWriter::place_matrices(std::optional<core::WeightType> weights) {
  schema::ModelT& model = draft_.model;
  const schema::MatrixT* output = draft_.tied_output ? model.embedding.get() : model.output.get();
  std::set<const schema::MatrixT*> gates;
  for (const auto& layer : model.layers) gates.insert({layer->decay.get(), layer->strength.get()});
  for (const Draft::PendingMatrix& matrix : draft_.matrices) {
    core::WeightType type =
        weights.value_or(draft_.keeps_types ? matrix.reader.type : kDefaultWeights);
    // Errors in the output matrix reach the logits undiluted, and those in a DeltaNet's few gates
    // add up.
    if (weights && (matrix.stored == output || gates.contains(matrix.stored)))
      type = std::max(type, core::WeightType::kQ8);
    matrix.stored->type = static_cast<uint8_t>(type);
    matrix.stored->offset = core::round_up<uint64_t>(data_bytes_, core::kFileAlignment);
    data_bytes_ = matrix.stored->offset + layout_of(*matrix.stored).bytes();
  }
  if (draft_.tied_output) model.output = std::make_unique<schema::MatrixT>(*model.embedding);
}

void ModelWriter::write_weights() {
  const uint64_t start = sizeof(core::FileHeader) + metadata_bytes_;
  Progress progress("packing weights", data_bytes_);
  for (const Draft::PendingMatrix& pending : draft_.matrices) {
    const core::Matrix matrix = layout_of(*pending.stored);
    for (uint32_t index = 0; index < matrix.panels(); ++index) {
      std::vector<std::byte> panel(matrix.panel_bytes());
      const uint32_t first = index * core::kPanelRows;
      for (uint32_t row = first; row < std::min(first + core::kPanelRows, matrix.rows); ++row) {
        if (!write_row(pending.reader, matrix, row, panel.data())) {
          fail(pending.reader.name, " holds a value that is not finite or is beyond 65,504");
        }
      }
      const uint64_t offset = pending.stored->offset + uint64_t{index} * panel.size();
      file_.write_at(start + offset, panel);
      progress.set(offset);
    }
  }
  const posix::Mapping written = file_.map();
  auto rest = written.bytes().subspan(static_cast<size_t>(start));
  for (uint64_t& sum : draft_.model.data_checksums) {
    const auto part = rest.first(std::min(rest.size(), core::kChecksumBytes));
    sum = core::checksum(part);
    rest = rest.subspan(part.size());
  }
}

void ModelWriter::write_metadata() {
  std::vector<std::byte> metadata = serialise(draft_.model);
  if (metadata.size() > metadata_bytes_) fail("the model's metadata outgrew its place in the file");
  metadata.resize(metadata_bytes_);
  const core::FileHeader header = core::make_header(core::kModelFile, metadata, data_bytes_);
  file_.write_at(0, std::as_bytes(std::span(&header, 1)));
  file_.write_at(sizeof header, metadata);
}

std::unique_ptr<HostedModel> ModelWriter::open() {
  write_metadata();
  return std::make_unique<HostedModel>(file_.map(), "the packed model");
}

void ModelWriter::commit() {
  std::ignore = open();
  file_.drop_from_cache();
  file_.commit();
}

}  // namespace thimble::tools
