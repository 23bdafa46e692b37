// Reads tensors in place from one safetensors file or from its shards.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "tools/util/files.hpp"

namespace thimble::tools {

struct Tensor {
  std::string type;
  std::vector<uint64_t> shape;
  std::span<const std::byte> bytes;

  // Elements from `first` on, as floats. The type is F32, F16 or BF16.
  void read(size_t first, std::span<float> out) const;
  // Whatever their types.
  [[nodiscard]] bool has_values_of(const Tensor& other) const;
};

std::string spell_shape(const std::vector<uint64_t>& shape);
// Dimensions of 1 do not count.
bool same_shape(std::vector<uint64_t> a, std::vector<uint64_t> b);

using TensorMap = std::map<std::string, Tensor, std::less<>>;

void parse_safetensors(std::span<const std::byte> file, const std::string& name,
                       TensorMap& tensors);

inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kShardIndexFile = "model.safetensors.index.json";

// The plain file names that an index lists.
std::vector<std::string> shard_names(const Path& index);

class Safetensors {
 public:
  explicit Safetensors(const Path& folder);

  [[nodiscard]] bool has(std::string_view name) const { return tensors_.contains(name); }
  // Null if it is not there.
  [[nodiscard]] const Tensor* find(std::string_view name) const;
  // Throws unless it is there, of a float type and of this shape.
  const Tensor& take(const std::string& name, const std::vector<uint64_t>& shape);
  // The tensors that `take` was never asked for.
  [[nodiscard]] std::vector<std::string> unused() const;
  void release_pages() const {
    for (const posix::Mapping& file : files_) tools::release_pages(file);
  }

 private:
  std::string folder_;
  std::vector<posix::Mapping> files_;
  TensorMap tensors_;
  std::vector<std::string> taken_;
};

}  // namespace thimble::tools
