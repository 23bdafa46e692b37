#include "runtime/posix/output_kind.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "runtime/posix/mapping.hpp"

namespace thimble::posix {

core::Status check_replaceable(const std::string& path, const OutputKind& kind) {
  constexpr core::Status kOtherKind = {THIMBLE_WRONG_FILE, "it is a file of another kind"};
  struct stat facts {};
  if (stat(path.c_str(), &facts) != 0) return {};
  if (!S_ISREG(facts.st_mode)) return kOtherKind;
  if (kind.signature.empty() || facts.st_size == 0) return {};
  Mapping file;
  THIMBLE_TRY(file.map_file(path.c_str()));
  const std::string_view text(reinterpret_cast<const char*>(file.bytes().data()),
                              file.bytes().size());
  if (kind.container == nullptr || text.size() < kind.signature.size()) {
    return text.starts_with(kind.signature) ? core::Status{} : kOtherKind;
  }
  core::Container parts;
  const core::Status status = core::open_container(*kind.container, file.bytes(), parts);
  return status.code == THIMBLE_DAMAGED ? core::Status{} : status;
}

bool is_leftover(int descriptor, const OutputKind& kind) {
  std::array<char, sizeof(core::FileHeader)> buffer{};
  const ssize_t size = pread(descriptor, buffer.data(), buffer.size(), 0);
  if (size < 0) return false;
  const std::string_view start(buffer.data(), static_cast<size_t>(size));
  return start.starts_with(kind.signature) || kind.signature.starts_with(start) ||
         start.find_first_not_of('\0') == std::string_view::npos;
}

}  // namespace thimble::posix
