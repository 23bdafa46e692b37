#include "runtime/text/reply_stream.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/base/utf8.hpp"

namespace thimble::core {
namespace {

ReplyStream::Piece stopped(ReplyStream::Piece piece) {
  piece.stopped = true;
  return piece;
}

}  // namespace

Status ReplyStream::check(std::span<const char* const> stops) {
  if (stops.size() > kMaxStops) {
    return {THIMBLE_INVALID_ARGUMENT, "there are too many stop strings", stops.size(), kMaxStops};
  }
  size_t bytes = 0;
  for (const char* stop : stops) {
    const size_t size = size_if_text(stop);
    if (size == 0) return invalid("a stop string is empty or is not valid UTF-8");
    bytes += size;
  }
  if (bytes > kMaxStopBytes) {
    return {THIMBLE_INVALID_ARGUMENT, "the stop strings have too many bytes", bytes, kMaxStopBytes};
  }
  return {};
}

void ReplyStream::start(std::span<const char* const> stops, Thought thought,
                        ThoughtMarkers markers) {
  markers_ = markers;
  thought_ = thought;
  may_open_ = thought != Thought::kNone;
  has_thought_ = false;
  stop_count_ = raw_size_ = text_size_ = given_ = 0;
  for (const std::string_view text : stops) {
    const size_t at = stop_starts_[stop_count_];
    std::copy(text.begin(), text.end(), stop_bytes_.data() + at);
    stop_starts_[++stop_count_] = static_cast<uint16_t>(at + text.size());
  }
}

std::string_view ReplyStream::stop(size_t index) const {
  return slice({stop_bytes_.data(), stop_bytes_.size()}, stop_starts_[index],
               stop_starts_[index + 1]);
}

void ReplyStream::append_whole(std::string_view bytes, bool last) {
  std::copy(bytes.begin(), bytes.end(), raw_.data() + raw_size_);
  const std::string_view raw(raw_.data(), raw_size_ + bytes.size());
  size_t at = 0;
  while (at < raw.size()) {
    const Utf8Char next = read_utf8(raw, at);
    if (next.kind == Utf8Char::Kind::kUnfinished && !last) break;
    const std::string_view whole = next.kind == Utf8Char::Kind::kWhole
                                       ? slice(raw, at, at + next.size)
                                       : kReplacementCharacter;
    std::copy(whole.begin(), whole.end(), text_.data() + text_size_);
    text_size_ = static_cast<uint16_t>(text_size_ + whole.size());
    at += next.size;
  }
  raw_size_ = static_cast<uint16_t>(raw.size() - at);
  std::memmove(raw_.data(), raw_.data() + at, raw_size_);
}

void ReplyStream::drop_given() {
  text_size_ = static_cast<uint16_t>(text_size_ - given_);
  std::memmove(text_.data(), text_.data() + given_, text_size_);
  given_ = 0;
}

ReplyStream::Piece ReplyStream::give(Piece before_answer, size_t end) {
  given_ = static_cast<uint16_t>(end);
  const std::string_view text(text_.data(), end);
  return {text, before_answer.thought, slice(text, before_answer.text.size())};
}

// A model may write the marker even if the prompt has opened the thought.
size_t ReplyStream::pass_thought_start(std::string_view text) {
  size_t at = 0;
  if (std::exchange(may_open_, false) && has_prefix(text, markers_.start)) {
    thought_ = Thought::kOpen;
    at = markers_.start.size();
  }
  if (thought_ == Thought::kPossible) thought_ = Thought::kNone;
  while (thought_ == Thought::kOpen && !has_thought_ && at < text.size() && text[at] == '\n') ++at;
  return at;
}

ReplyStream::Piece ReplyStream::pass_thought(std::string_view text, bool last) {
  constexpr size_t kMostLineBreaks = 8;  // that are held back, as the thought may end after them
  const bool is_unclear = text.size() < markers_.start.size() && has_prefix(markers_.start, text);
  if (may_open_ && is_unclear && !last) return {slice(text, 0, 0)};
  size_t at = pass_thought_start(text);
  std::string_view thought;
  if (thought_ == Thought::kOpen) {
    const size_t start = at;
    while (at < text.size() && !has_prefix(slice(text, at), markers_.end) &&
           (last || !has_prefix(markers_.end, slice(text, at)))) {
      ++at;
    }
    size_t end = at;
    while (end > start && at - end < kMostLineBreaks && text[end - 1] == '\n') --end;
    thought = slice(text, start, end);
    has_thought_ |= !thought.empty();
    if (!has_prefix(slice(text, at), markers_.end))
      return {slice(text, 0, last ? at : end), thought};
    thought_ = Thought::kClosed;
    at += markers_.end.size();
  }
  if (thought_ == Thought::kClosed) {
    while (at < text.size() && text[at] == '\n') ++at;
    if (at < text.size()) thought_ = Thought::kNone;
  }
  return {slice(text, 0, at), thought};
}

ReplyStream::Piece ReplyStream::push(std::string_view bytes, bool last) {
  drop_given();
  append_whole(bytes, last);

  const std::string_view text(text_.data(), text_size_);
  const Piece before = pass_thought(text, last);
  if (thought_ != Thought::kNone) return give(before, before.text.size());
  size_t safe = text.size();
  for (size_t at = before.text.size(); at < text.size(); ++at) {
    for (size_t i = 0; i < stop_count_; ++i) {
      if (has_prefix(slice(text, at), stop(i))) return stopped(give(before, at));
      if (!last && has_prefix(stop(i), slice(text, at))) safe = std::min(safe, at);
    }
  }
  return give(before, safe);
}

ReplyStream::Piece ReplyStream::push_control(std::string_view spelling, bool last) {
  drop_given();
  const std::string_view held(text_.data(), text_size_);
  for (size_t i = 0; i < stop_count_ && !spelling.empty(); ++i) {
    const size_t before = stop(i).find(spelling);
    if (before > held.size()) continue;
    const size_t at = held.size() - before;
    if (has_prefix(stop(i), slice(held, at))) {
      return stopped(give(pass_thought(slice(held, 0, at), true), at));
    }
  }
  return push({}, last);
}

}  // namespace thimble::core
