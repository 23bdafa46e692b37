#include "tools/util/hosted.hpp"

#include <algorithm>

#include "backends/backend.hpp"
#include "runtime/api/handles.hpp"
#include "runtime/api/tokenize.hpp"
#include "tools/util/observer.hpp"

namespace thimble::tools {

HostedModel::HostedModel(posix::Mapping file, std::string_view name, Verify verify)
    : file_(std::move(file)), name_(name) {
  check(model_.open(file_.bytes()), name);
  for (bool done = verify == Verify::kMetadata; !done;) {
    check_not_cancelled();
    check(model_.verify_step(done), name);
  }
  check(model_.describe(info_));
}

HostedModel::HostedModel(const Path& path, Verify verify, posix::FileStamp before_mapping)
    : HostedModel(map_file(path), path.string(), verify) {
  stamp_ = before_mapping;
}

const core::Model& HostedModel::inside() const { return *core::unwrap(model_.get()); }

Plan HostedModel::plan(const Options& options) const {
  Plan plan;
  check(model_.plan(options, plan));
  return plan;
}

std::vector<Token> HostedModel::tokenize(std::string_view text, bool control_tokens) const {
  uint64_t scratch_bytes = 0;
  check(core::plan_tokenizing(inside().vocabulary, text.size(), scratch_bytes));
  posix::Mapping scratch;
  check(scratch.map_arena(scratch_bytes, false));

  std::vector<Token> tokens;
  core::TokenSink sink;
  sink.count = text.size() / 2;
  do {
    tokens.resize(sink.count);
    sink = {tokens};
    check(core::tokenize_in(scratch.bytes(), inside().vocabulary, text, control_tokens, sink));
  } while (sink.count > tokens.size());
  tokens.resize(sink.count);
  warn_of_skipped(sink.skipped_bytes);
  return tokens;
}

void warn_of_skipped(uint32_t bytes) {
  if (bytes > 0)
    warn(join("the vocabulary has no token for ", bytes, " bytes, which were left out"));
}

Threads::Threads(uint32_t count) : threads_(nullptr, thimble_threads_destroy) {
  thimble_threads* made = nullptr;
  check(Status::of(thimble_threads_create, count, &made));
  threads_.reset(made);
}

Options Threads::options() const {
  Options options;
  thimble_threads_use(threads_.get(), &options);
  return options;
}

void check_cpu_backend(const std::string& name) {
  if (core::find_backend(name) != nullptr) return;
  fail("the ", name,
       " backend is not in this build, or this machine cannot run it; `thimble doctor` lists those "
       "that it can");
}

Status open_device(const std::string& name, const std::string& image_folder,
                   std::unique_ptr<posix::Device>& device) {
  thimble_device* made = nullptr;
  const Status status = Status::of(thimble_device_open, name.c_str(),
                                   image_folder.empty() ? nullptr : image_folder.c_str(), &made);
  device.reset(static_cast<posix::Device*>(made));
  return status;
}

HostedSession::HostedSession(const HostedModel& model, const Options& options, uint64_t arena_bytes,
                             bool lock)
    : plan(model.plan(options)) {
  const uint64_t size =
      arena_bytes == 0 ? plan.arena_bytes : std::min(arena_bytes, plan.arena_bytes);
  if (options.device == nullptr) {
    check(arena.map_arena(size, lock), join("an arena of ", size, " bytes"));
    check(pool.create(model.api(), options, arena.bytes()));
  } else {
    if (size < plan.arena_bytes) {
      check(core::Status{THIMBLE_BUFFER_TOO_SMALL, "the arena has too few bytes", plan.arena_bytes,
                         size});
    }
    check(posix::Device::open_like(*options.device, device));
    Options own = options;
    own.device = device.get();
    Memory memory;
    check(Status::of(thimble_device_reserve, model.api().get(), &own, &memory),
          device->accelerator->name());
    check(pool.create(model.api(), own, memory));
  }
  check(session.open(pool));
}

Step HostedSession::prefill(std::span<const Token> tokens, const Request& request) const {
  Step last;
  check(session.start(tokens, request));
  check(session.run(last));
  return last;
}

PoolStats HostedSession::stats() const {
  PoolStats stats;
  check(pool.describe(stats));
  return stats;
}

FileStorage::FileStorage(const Path& path) {
  check(Status::of(thimble_file_storage_open, path.c_str(), &storage_), path.string());
}

std::span<const std::byte> FileStorage::bytes() const {
  const void* data = nullptr;
  size_t size = 0;
  storage_.view(storage_.user, &data, &size);
  return {static_cast<const std::byte*>(data), size};
}

}  // namespace thimble::tools
