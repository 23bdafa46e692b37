// The runtime as the tools use it: handles that own their memory and threads, and that throw.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/posix/device.hpp"
#include "runtime/posix/file_stamp.hpp"
#include "runtime/posix/mapping.hpp"
#include "tools/util/failure.hpp"
#include "tools/util/files.hpp"

namespace thimble::core {
class Model;
}

namespace thimble::tools {

enum class Verify : uint8_t { kMetadata, kAll };

class HostedModel {
 public:
  HostedModel(posix::Mapping file, std::string_view name, Verify verify = Verify::kAll);
  explicit HostedModel(const Path& path, Verify verify = Verify::kAll)
      : HostedModel(path, verify, posix::FileStamp::of_path(path.c_str())) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  // The file's stamp when it was opened by its name.
  [[nodiscard]] const posix::FileStamp& stamp() const { return stamp_; }
  [[nodiscard]] const Model& api() const { return model_; }
  [[nodiscard]] const core::Model& inside() const;
  [[nodiscard]] const ModelInfo& info() const { return info_; }
  [[nodiscard]] Plan plan(const Options& options) const;

  // Plain text of any length. It needs no pool, and no verified weights.
  [[nodiscard]] std::vector<Token> tokenize(std::string_view text,
                                            bool control_tokens = false) const;

 private:
  HostedModel(const Path& path, Verify verify, posix::FileStamp before_mapping);

  posix::FileStamp stamp_;
  posix::Mapping file_;
  std::string name_;
  Model model_;
  ModelInfo info_;
};

// Warns of bytes that the vocabulary has no token for, if there are any.
void warn_of_skipped(uint32_t bytes);

class Threads {
 public:
  explicit Threads(uint32_t count);

  // Default options, but for the threads.
  [[nodiscard]] Options options() const;

 private:
  std::unique_ptr<thimble_threads, void (*)(thimble_threads*)> threads_;
};

// Throws unless that backend is in this build and runs here.
void check_cpu_backend(const std::string& name);

inline constexpr std::array<std::string_view, 2> kDeviceNames = {"metal", "xdna"};

// One of those. An empty `image_folder` is the installed one.
Status open_device(const std::string& name, const std::string& image_folder,
                   std::unique_ptr<posix::Device>& device);

// A pool, its arena and one open session. Given a device, it opens its own of the same kind.
struct HostedSession {
  // An `arena_bytes` of 0 stands for the planned size.
  HostedSession(const HostedModel& model, const Options& options, uint64_t arena_bytes = 0,
                bool lock = false);

  // Evaluates the tokens and generates nothing.
  Step prefill(std::span<const Token> tokens, const Request& request = {}) const;
  [[nodiscard]] PoolStats stats() const;

  Plan plan;
  posix::Mapping arena;  // empty with a device
  std::unique_ptr<posix::Device> device;
  Pool pool;
  Session session;
};

class FileStorage {
 public:
  explicit FileStorage(const Path& path);
  FileStorage(const FileStorage&) = delete;
  FileStorage& operator=(const FileStorage&) = delete;
  ~FileStorage() { thimble_file_storage_close(&storage_); }

  [[nodiscard]] const thimble_storage& get() const { return storage_; }
  // Valid until the next save.
  [[nodiscard]] std::span<const std::byte> bytes() const;

 private:
  Sized<thimble_storage> storage_;
};

}  // namespace thimble::tools
