// An embedding or reranking model.
#pragma once

#include <vector>

#include "tools/python/native/support.hpp"

namespace thimble::python {

class Encoder : public Closable {
 public:
  Encoder(const OpenSettings& settings, const thimble_observer& observer);

  [[nodiscard]] const thimble_encoder_info& info() const { return info_; }
  // The rows, one after another.
  std::vector<float> embed(const std::vector<std::string>& texts);
  std::vector<float> rerank(const std::string& question, const std::vector<std::string>& texts);
  void close();

 private:
  [[nodiscard]] const thimble_encoder* get() const;

  Sized<thimble_encoder_info> info_;
  Arena arena_;
  Memory memory_;
};

}  // namespace thimble::python
