#include "tools/cli/prefix_cache.hpp"

#include "runtime/base/utf8.hpp"
#include "runtime/posix/output_kind.hpp"
#include "runtime/prefix/pinned_text.hpp"
#include "tools/cli/pinning.hpp"
#include "tools/cli/setup.hpp"

namespace thimble::tools {

bool attach_prefix_file(const std::string& path, bool read_only, const FileStorage& file,
                        const Pool& pool) {
  if (read_only && !std::filesystem::exists(path)) warn(path + " does not exist");
  const Status status = pool.attach(file.get());
  const bool is_input_too = !read_only && is_input(path);
  if (is_input_too) warn(path + " is an input of this command; it is left as it is");
  if (status.ok() || is_input_too) return !read_only && !is_input_too;
  // Only a cache that is outdated or damaged is written again. Anything else may be worth keeping.
  const bool may_save = !read_only && status.status != THIMBLE_BUFFER_TOO_SMALL &&
                        posix::check_replaceable(path, posix::kPrefixOutput).ok();
  warn(join(path, ": ", explain(status),
            may_save ? "; its blocks will be replaced" : "; it is left as it is"));
  return may_save;
}

PrefixCache::PrefixCache(std::string path, bool read_only, const HostedModel& model,
                         const HostedSession& hosted)
    : path_(std::move(path)), read_only_(read_only), model_(model), hosted_(hosted) {
  open();
}

void PrefixCache::open() {
  stamp_ = posix::FileStamp::of_path(path_.c_str());
  auto opened = std::make_unique<FileStorage>(path_);
  damaged_before_ = damaged_blocks();
  may_save_ = attach_prefix_file(path_, read_only_, *opened, hosted_.pool);
  file_ = std::move(opened);
}

uint64_t PrefixCache::damaged_blocks() const {
  return hosted_.stats().refused_blocks[THIMBLE_REFUSAL_CHECKSUM];
}

bool PrefixCache::write(bool with_conversation) const {
  const Pool& pool = hosted_.pool;
  const uint64_t damaged = damaged_blocks();
  check(pool.start_save(file_->get(), with_conversation ? hosted_.session.get() : nullptr), path_);
  for (thimble_save_state state = THIMBLE_SAVE_RUNNING; state == THIMBLE_SAVE_RUNNING;) {
    if (damaged_blocks() != damaged) return false;
    check(pool.save_step(state), path_ + " is not saved");
  }
  return true;
}

std::vector<PrefixCache::Tokens> PrefixCache::pinned_texts() const {
  std::span<const core::StoredRecord> stored;
  if (!core::PrefixFile::read_blocks(file_->bytes(), stored).ok()) return {};
  std::vector blocks(stored.begin(), stored.end());
  std::ranges::transform(blocks, blocks.begin(), core::RecordRepair());
  std::vector<Tokens> texts;
  for (uint32_t number = 0;; ++number) {
    const size_t size = core::read_pinned_text(blocks, number, {});
    if (size == 0) return texts;
    core::read_pinned_text(blocks, number, texts.emplace_back(size));
  }
}

// Another model's tokens may stand for other words here. They are then all but sure not to be the
// tokens that this model would cut those words into.
void PrefixCache::check_meaning(const Tokens& text) const {
  const core::Model& model = model_.inside();
  core::PrefixFile file;
  if (file.open(file_->bytes()).ok() && file.model == model.identity) return;
  if (std::ranges::max(text) < model.shape.vocabulary) {
    std::string words;
    for (const Token token : text) words += model.vocabulary.spelling(token);
    if (core::valid_utf8_size(words) == words.size() && model_.tokenize(words, true) == text)
      return;
  }
  fail("this model has another vocabulary");
}

void PrefixCache::pin_again() const {
  const std::vector<Tokens> texts = pinned_texts();
  hosted_.pool.unpin();
  for (const Tokens& text : texts) {
    check_meaning(text);
    check_request(hosted_.session.start(text, Request()));
    const Step last = Pinning(hosted_.session, "reading the pinned text").finish();
    note(join(path_, ": kept ", last.prompt_tokens, " pinned tokens"));
  }
}

void PrefixCache::rebuild(const Tokens& conversation) {
  try {
    pin_again();
  } catch (const Failure& failure) {
    if (failure.status == THIMBLE_DAMAGED) fail(path_, " is not saved: ", failure.what());
    warn(join(path_, " is left as it is, since its pinned text cannot be evaluated again: ",
              failure.what()));
    may_save_ = false;
    return;
  }
  // The arena may have no room for the conversation beside the pinned text.
  Step last;
  const bool has_conversation = !conversation.empty() &&
                                hosted_.session.start(conversation, Request()).ok() &&
                                hosted_.session.run(last).ok();
  if (!write(has_conversation)) fail(path_, " is not saved: it changed while it was being read");
}

void PrefixCache::save(size_t conversation_tokens) {
  if (read_only_) return;
  const auto all = hosted_.session.tokens();
  const auto kept = all.first(std::min(conversation_tokens, all.size()));
  // Whatever has taken the file's place may have pins of its own.
  const bool is_replaced = posix::FileStamp::of_path(path_.c_str()) != stamp_;
  if (is_replaced) open();
  if (!may_save_) return;

  const bool is_refused = !file_->bytes().empty() && hosted_.stats().file_blocks == 0;
  const bool is_damaged = is_refused || damaged_blocks() != damaged_before_;
  const bool may_lose_pins = is_replaced || (is_damaged && !pinned_texts().empty());
  if (may_lose_pins || !write(conversation_tokens > 0)) {
    rebuild({kept.begin(), kept.end()});
    std::ignore = leave_pins_to_file(hosted_.pool, *file_);
  }
  stamp_ = posix::FileStamp::of_path(path_.c_str());
  damaged_before_ = damaged_blocks();
}

}  // namespace thimble::tools
