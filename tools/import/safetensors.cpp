#include "tools/import/safetensors.hpp"

#include <algorithm>
#include <set>

#include "codecs/half.hpp"
#include "codecs/numeric.hpp"
#include "tools/util/failure.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {
namespace {

constexpr uint64_t kLargestHeader = uint64_t{64} << 20U;

// 0 for any type that is not read.
size_t element_bytes(std::string_view type) {
  if (type == "F32") return 4;
  return type == "F16" || type == "BF16" ? 2 : 0;
}

Tensor parse_tensor(const JsonView& entry, std::span<const std::byte> data) {
  Tensor tensor{std::string(entry["dtype"].string()), {}, {}};
  auto bytes = static_cast<double>(element_bytes(tensor.type));
  for (const JsonView& size : entry["shape"].items()) {
    tensor.shape.push_back(size.count());
    bytes *= static_cast<double>(tensor.shape.back());
  }
  const auto offsets = entry["data_offsets"].items();
  if (offsets.size() != 2) entry["data_offsets"].refuse("must be two numbers");
  const uint64_t begin = offsets[0].count(uint64_t{1} << 48U);
  const uint64_t end = offsets[1].count(uint64_t{1} << 48U);
  if (end > data.size()) entry.refuse("lies beyond the end of the file, which is cut short");
  if (begin > end ||
      (element_bytes(tensor.type) > 0 && static_cast<double>(end - begin) != bytes)) {
    entry.refuse("has a shape that contradicts its size in bytes");
  }
  tensor.bytes = data.subspan(static_cast<size_t>(begin), static_cast<size_t>(end - begin));
  return tensor;
}

}  // namespace

std::string spell_shape(const std::vector<uint64_t>& shape) {
  std::string text;
  for (const uint64_t size : shape) text += join(text.empty() ? "" : ", ", size);
  return '[' + text + ']';
}

bool same_shape(std::vector<uint64_t> a, std::vector<uint64_t> b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b;
}

void Tensor::read(size_t first, std::span<float> out) const {
  const std::byte* from = bytes.data() + first * element_bytes(type);
  if (type == "F32") {
    std::memcpy(out.data(), from, out.size_bytes());
    return;
  }
  const bool is_bf16 = type == "BF16";
  for (size_t i = 0; i < out.size(); ++i) {
    const auto half = core::load<uint16_t>(from + 2 * i);
    out[i] = is_bf16 ? core::from_bf16(half) : core::from_f16(half);
  }
}

bool Tensor::has_values_of(const Tensor& other) const {
  if (!same_shape(shape, other.shape)) return false;
  if (type == other.type) return std::ranges::equal(bytes, other.bytes);
  const size_t each = element_bytes(type);
  if (each == 0 || element_bytes(other.type) == 0) return false;
  for (size_t i = 0; i < bytes.size() / each; ++i) {
    float ours = 0;
    float theirs = 0;
    read(i, {&ours, 1});
    other.read(i, {&theirs, 1});
    if (ours != theirs) return false;
  }
  return true;
}

void parse_safetensors(std::span<const std::byte> file, const std::string& name,
                       TensorMap& tensors) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  refuse_lfs_pointer(file, name);
  if (file.size() < sizeof(uint64_t)) fail(name, ": the file is cut short");
  const auto header_bytes = core::load<uint64_t>(file.data());
  if (header_bytes > kLargestHeader) fail(name, ": it is not a safetensors file");
  if (header_bytes > file.size() - sizeof(uint64_t)) fail(name, ": the file is cut short");
  const JsonDocument header(text.substr(sizeof(uint64_t), static_cast<size_t>(header_bytes)), name);
  const auto data = file.subspan(sizeof(uint64_t) + static_cast<size_t>(header_bytes));
  for (const auto& [key, entry] : header.root().members()) {
    if (key == "__metadata__") continue;
    if (!tensors.emplace(key, parse_tensor(entry, data)).second) entry.refuse("is in two shards");
  }
}

std::vector<std::string> shard_names(const Path& index) {
  const JsonDocument document = JsonDocument::read(index);
  std::set<std::string> names;
  for (const auto& [tensor, entry] : document["weight_map"].members()) {
    const std::string_view name = entry.string();
    if (!name.ends_with(".safetensors") ||
        name.find_first_of(std::string_view("/\\\0", 3)) != std::string_view::npos) {
      entry.refuse("must name a .safetensors file in the same folder");
    }
    names.emplace(name);
  }
  if (names.empty()) document["weight_map"].refuse("lists no files");
  return {names.begin(), names.end()};
}

Safetensors::Safetensors(const Path& folder) : folder_(folder.string()) {
  std::vector<std::string> names = {kWeightsFile};
  if (!std::filesystem::exists(folder / kWeightsFile)) {
    if (!std::filesystem::exists(folder / kShardIndexFile)) {
      fail(folder_, ": there is no ", kWeightsFile, " or ", kShardIndexFile,
           "; only safetensors weights can be packed");
    }
    names = shard_names(folder / kShardIndexFile);
  }
  for (const std::string& name : names) {
    files_.push_back(map_file(folder / name));
    parse_safetensors(files_.back().bytes(), (folder / name).string(), tensors_);
  }
}

const Tensor* Safetensors::find(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

const Tensor& Safetensors::take(const std::string& name, const std::vector<uint64_t>& shape) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) fail(folder_, ": the weights lack the tensor ", name);
  const Tensor& tensor = found->second;
  if (element_bytes(tensor.type) == 0) {
    fail(folder_, ": ", name, " has the type ", tensor.type,
         "; only F32, F16 and BF16 can be packed");
  }
  if (!same_shape(tensor.shape, shape)) {
    fail(folder_, ": ", name, " has the shape ", spell_shape(tensor.shape),
         ", but config.json implies ", spell_shape(shape));
  }
  taken_.push_back(name);
  return tensor;
}

std::vector<std::string> Safetensors::unused() const {
  const std::set<std::string> taken(taken_.begin(), taken_.end());
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors_) {
    if (!taken.contains(name)) names.push_back(name);
  }
  return names;
}

}  // namespace thimble::tools
