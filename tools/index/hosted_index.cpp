#include "tools/index/hosted_index.hpp"

#include "runtime/api/encoder_calls.hpp"

namespace thimble::tools {

HostedIndex::HostedIndex(posix::Mapping file, std::string name)
    : file_(std::move(file)), name_(std::move(name)) {
  check(Status::of(thimble_index_open, &handle_, bytes().data(), bytes().size()), name_);
  for (bool done = false; !done;) check(Status::of(thimble_index_verify, &handle_, &done), name_);
}

const core::Index& HostedIndex::inside() const { return *core::IndexHandle::unwrap(&handle_); }

std::string_view HostedIndex::language() const {
  return core::view_text(inside().stored->language());
}

Found HostedIndex::search(const CallArena& arena, std::string_view question,
                          std::string_view earlier, double strictness) const {
  const thimble_question asked = {.struct_size = sizeof asked,
                                  .text = as_text(question),
                                  .earlier = as_text(earlier),
                                  .strictness = strictness};
  Found found;
  const Status status =
      Status::of(thimble_search, &handle_, &arena.options, &arena.memory, &asked, &found);
  check(status, status.status == THIMBLE_DAMAGED ? name_ : "");
  return found;
}

}  // namespace thimble::tools
