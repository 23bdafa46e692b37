// /v1/embeddings.
#pragma once

#include "runtime/encoder/encoder.hpp"
#include "tools/encoder/hosted_encoder.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

struct ServedEncoder {
  // Throws unless it is an embedding model. `options` name threads that outlive it.
  ServedEncoder(std::unique_ptr<HostedEncoder> opened, const Options& options);

  [[nodiscard]] const core::CheckedFile& file() const { return encoder->inside().file; }

  std::unique_ptr<HostedEncoder> encoder;
  CallArena arena;
};

class EmbeddingRequest {
 public:
  // Throws an ApiError that names the parameter.
  explicit EmbeddingRequest(std::string_view body);

  // Embeds a few more of its texts. True when all are done.
  bool step(const ServedEncoder& served);
  [[nodiscard]] json::object response(std::string_view model_name) const;

 private:
  std::vector<std::string> texts_;
  bool wants_base64_ = false;
  uint32_t dimensions_ = 0;  // if it names them
  uint64_t model_identity_ = 0;
  json::array entries_;
  size_t tokens_ = 0;
};

}  // namespace thimble::tools
