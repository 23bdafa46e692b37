// Puts an encoder file or an index together in memory.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "codecs/weights.hpp"
#include "encoder_generated.h"
#include "runtime/base/container.hpp"
#include "runtime/posix/mapping.hpp"

namespace thimble::tools {

class FileImage {
 public:
  using RowReader = std::function<void(uint32_t row, std::span<float> values)>;

  // Returns the offset of the copy in the data.
  uint64_t add_bytes(std::span<const std::byte> bytes);
  // Rounds a matrix to the type of `layout`. `name` is for an error.
  std::unique_ptr<schema::MatrixT> add_matrix(const core::Matrix& layout, const RowReader& read,
                                              std::string_view name);
  // The same in two steps, for rows that are computed a few at a time.
  std::unique_ptr<schema::MatrixT> add_zeros(const core::Matrix& layout);
  void set_row(const schema::MatrixT& matrix, uint32_t row, std::span<const float> values,
               std::string_view name);

  // What a matrix takes of the data, with its padding.
  static uint64_t room_for(const core::Matrix& layout) {
    return core::round_up<uint64_t>(layout.bytes(), core::kFileAlignment);
  }

  // `root` is the object form of a root table, whose data_checksums this fills in.
  template <typename Root>
  [[nodiscard]] posix::Mapping finish(const core::FileKind& kind, Root& root) const {
    root.data_checksums = checksums();
    flatbuffers::FlatBufferBuilder builder;
    builder.Finish(Root::TableType::Pack(builder, &root));
    return assemble(kind, std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize())));
  }

 private:
  uint64_t grow(uint64_t bytes);
  [[nodiscard]] std::vector<uint64_t> checksums() const;
  [[nodiscard]] posix::Mapping assemble(const core::FileKind& kind,
                                        std::span<const std::byte> metadata) const;

  std::vector<std::byte> data_;
};

}  // namespace thimble::tools
