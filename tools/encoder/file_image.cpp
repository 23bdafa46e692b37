#include "tools/encoder/file_image.hpp"

#include "tools/util/failure.hpp"

namespace thimble::tools {

uint64_t FileImage::grow(uint64_t bytes) {
  const auto offset = core::round_up<uint64_t>(data_.size(), core::kFileAlignment);
  data_.resize(offset + bytes);
  return offset;
}

uint64_t FileImage::add_bytes(std::span<const std::byte> bytes) {
  const uint64_t offset = grow(bytes.size());
  std::ranges::copy(bytes, data_.data() + offset);
  return offset;
}

std::unique_ptr<schema::MatrixT> FileImage::add_zeros(const core::Matrix& layout) {
  auto stored = std::make_unique<schema::MatrixT>();
  stored->offset = grow(layout.bytes());
  stored->rows = layout.rows;
  stored->columns = layout.columns;
  stored->type = static_cast<uint8_t>(layout.type);
  return stored;
}

void FileImage::set_row(const schema::MatrixT& matrix, uint32_t row, std::span<const float> values,
                        std::string_view name) {
  const core::Matrix layout = {nullptr, static_cast<core::WeightType>(matrix.type), matrix.rows,
                               matrix.columns};
  std::byte* panel = &data_[matrix.offset + row / core::kPanelRows * layout.panel_bytes()];
  if (!core::pack_row(layout.type, values, row % core::kPanelRows, panel)) {
    fail(name, " has a value that is not finite, or is too large");
  }
}

std::unique_ptr<schema::MatrixT> FileImage::add_matrix(const core::Matrix& layout,
                                                       const RowReader& read,
                                                       std::string_view name) {
  auto stored = add_zeros(layout);
  std::vector<float> values(layout.columns);
  for (uint32_t row = 0; row < layout.rows; ++row) {
    read(row, values);
    set_row(*stored, row, values, name);
  }
  return stored;
}

std::vector<uint64_t> FileImage::checksums() const {
  std::vector<uint64_t> sums(core::ceil_div(data_.size(), core::kChecksumBytes));
  for (size_t part = 0; part < sums.size(); ++part) sums[part] = core::part_checksum(data_, part);
  return sums;
}

posix::Mapping FileImage::assemble(const core::FileKind& kind,
                                   std::span<const std::byte> metadata) const {
  const size_t padded = core::round_up(metadata.size(), core::kFileAlignment);
  posix::Mapping file;
  check(file.map_arena(sizeof(core::FileHeader) + padded + data_.size(), false));
  const std::span<std::byte> after_header = file.bytes().subspan(sizeof(core::FileHeader));
  std::ranges::copy(metadata, after_header.data());
  std::ranges::copy(data_, after_header.data() + padded);
  core::store(file.bytes().data(),
              core::make_header(kind, after_header.first(padded), data_.size()));
  return file;
}

}  // namespace thimble::tools
