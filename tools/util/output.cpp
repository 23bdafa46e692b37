#include "tools/util/output.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "tools/util/failure.hpp"
#include "tools/util/observer.hpp"

namespace thimble::tools {

void check_output(const Path& path, const OutputKind& kind) {
  constexpr const char* kAdvice = "; remove it or choose another name";
  if (!kind.signature.empty() && is_input(path)) {
    fail(path.string(), " is an input of this command; choose another name for the ", kind.name);
  }
  const core::Status status = posix::check_replaceable(path.string(), kind);
  if (status.code == THIMBLE_WRONG_FILE) {
    const char* article =
        std::string_view("aeiou").find(kind.name[0]) == std::string_view::npos ? "a " : "an ";
    fail(path.string(), " exists and is not ", article, kind.name, kAdvice);
  }
  if (status.code == THIMBLE_UNSUPPORTED) fail(path.string(), ": ", status.detail, kAdvice);
  check(status, path.string());
}

OutputFile::OutputFile(const Path& path, const OutputKind& kind, bool resume)
    : subject_("cannot write " + path.string()), file_(is_cancelled) {
  check_output(path, kind);
  const int failure = file_.begin(path.string(), kind, resume);
  if (failure == ECANCELED) throw Cancelled();
  check_errno(failure, subject_);
}

void OutputFile::write_at(uint64_t offset, std::span<const std::byte> bytes) const {
  check_errno(file_.write_at(offset, bytes), subject_);
}

uint64_t OutputFile::size() const {
  const off_t end = lseek(file_.descriptor(), 0, SEEK_END);
  check_errno(end < 0 ? errno : 0, subject_);
  return static_cast<uint64_t>(end);
}

void OutputFile::clear() const {
  check_errno(ftruncate(file_.descriptor(), 0) == 0 ? 0 : errno, subject_);
}

posix::Mapping OutputFile::map() const {
  posix::Mapping mapping;
  check(mapping.map_descriptor(file_.descriptor()), subject_);
  return mapping;
}

void OutputFile::drop_from_cache() const {
#if defined(POSIX_FADV_DONTNEED)
  check_errno(fsync(file_.descriptor()) == 0 ? 0 : errno, subject_);
  posix_fadvise(file_.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
#endif
}

void OutputFile::commit(posix::Readers readers) { check_errno(file_.commit(readers), subject_); }

void write_file(const Path& path, const OutputKind& kind, std::span<const std::byte> content) {
  OutputFile file(path, kind);
  file.write_at(0, content);
  file.commit();
}

void write_file(const Path& path, const OutputKind& kind, std::string_view content) {
  write_file(path, kind, std::as_bytes(std::span(content)));
}

}  // namespace thimble::tools
