// Streams float32 rows into a NumPy .npy file, whose header is written when their number is known.
#pragma once

#include <span>
#include <string>

#include "tools/util/failure.hpp"
#include "tools/util/output.hpp"

namespace thimble::tools {

inline constexpr OutputKind kLogitsOutput = {"NumPy file", "\x93NUMPY"};

class NpyWriter {
 public:
  NpyWriter(const Path& path, size_t columns) : file_(path, kLogitsOutput), columns_(columns) {}

  void add(std::span<const float> rows) {
    file_.write_at(kHeaderBytes + values_ * sizeof(float), std::as_bytes(rows));
    values_ += rows.size();
  }

  void commit() {
    // The magic, version 1.0, the length of the rest of the header, and a Python literal.
    std::string header =
        join(kLogitsOutput.signature, '\1', '\0', static_cast<char>(kHeaderBytes - 10), '\0',
             "{'descr': '<f4', 'fortran_order': False, 'shape': (", values_ / columns_, ", ",
             columns_, "), }");
    header.resize(kHeaderBytes - 1, ' ');
    header += '\n';
    file_.write_at(0, std::as_bytes(std::span(header)));
    file_.commit();
  }

 private:
  static constexpr size_t kHeaderBytes = 128;

  OutputFile file_;
  size_t columns_;
  uint64_t values_ = 0;
};

}  // namespace thimble::tools
