#include "tools/import/chat_custom.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "runtime/base/utf8.hpp"
#include "runtime/chat/chat.hpp"
#include "tools/import/chat_markers.hpp"

namespace thimble::tools {
namespace {

using core::ChatPart;
using schema::PastThoughts;
using schema::Space;
using schema::SparedThoughts;
using schema::TrimmedText;
using Parts = std::vector<ChatPart>;

constexpr size_t kAbsent = std::string::npos;

// The shortest usual chat that ends with this part.
Parts parts_up_to(ChatPart last) {
  using enum ChatPart;
  switch (last) {
    case Start: return {};
    case LaterSystem: return {User, Assistant, LaterSystem};
    case Thought:
    case Assistant: return {User, last};
    default: return {last};
  }
}

// The shortest usual end of a chat that starts with this part.
Parts parts_from(ChatPart first) {
  using enum ChatPart;
  switch (first) {
    case Reply:
    case End:
    case BegunAnswer: return {first};
    case User: return {User, Reply};
    case Thought: return {Thought, Assistant, User, Reply};
    default: return {first, User, Reply};
  }
}

// Whether a template's joint between these two can be seen.
bool can_follow(ChatPart from, ChatPart to) {
  if (from == ChatPart::Thought) return to == ChatPart::Assistant;
  if (from == ChatPart::Start) return to != ChatPart::LaterSystem && to < ChatPart::Reply;
  return to != ChatPart::System;
}

// Of whole markers and characters.
std::string common_start(std::string_view a, std::string_view b) {
  auto size = static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  const auto is_inside = [&](size_t at) {
    return a[at - 1] == core::kMarkerEscape || (at < a.size() && !core::starts_character(a[at]));
  };
  while (size > 0 && is_inside(size)) --size;
  return std::string(a.substr(0, size));
}

class FormatFinder {
 public:
  FormatFinder(TemplateRunner& runner, const schema::TokenizerT& tokenizer)
      : runner_(runner), markers_(tokenizer), thought_(runner.thought_markers()) {
    format_->trims.resize(core::kTrimmedTexts);
  }

  std::unique_ptr<schema::ChatT> find() {
    find_trim(TrimmedText::System, "SU", 0);
    find_trim(TrimmedText::LaterSystem, "UASU", 2);
    find_trim(TrimmedText::User, "UAU", 2);
    find_trim(TrimmedText::Reply, "UAU", 1);
    find_empty_replies();
    if (!thought_.end.empty()) find_past_thoughts();
    for (const thimble_thinking mode : runner_.modes()) find_joints(mode);
    for (const thimble_thinking mode : runner_.modes()) add_begun_replies(mode);
    if (!thought_.end.empty()) find_thinking();
    return finish();
  }

 private:
  using JointKey = std::tuple<ChatPart, ChatPart, thimble_thinking>;

  // `text` in place of the message at `index`.
  std::optional<std::string> run_with(std::string_view roles, size_t index, std::string text) {
    ProbeChat chat = probe_chat(roles);
    chat.messages[index].text = std::move(text);
    return runner_.run(chat);
  }

  // `message` makes a message of a word.
  template <typename MakeMessage>
  void find_trim(TrimmedText kind, std::string_view roles, size_t index, MakeMessage message) {
    format_->trims[static_cast<size_t>(kind)] =
        trim_of(probe_word(roles.size()),
                [&](const std::string& word) { return run_with(roles, index, message(word)); });
  }

  void find_trim(TrimmedText kind, std::string_view roles, size_t index) {
    find_trim(kind, roles, index, [](const std::string& word) { return word; });
  }

  void find_empty_replies() {
    std::string expected = runner_.run(probe_chat("UAU")).value_or("");
    if (const size_t at = expected.find(probe_word(1)); at != kAbsent)
      expected.erase(at, probe_word(1).size());
    format_->refuses_empty_replies = run_with("UAU", 1, "") != expected;
  }

  [[nodiscard]] std::string with_thought(std::string_view thought, std::string_view answer) const {
    return join(thought_.start, thought_gap_, thought, thought_gap_, thought_.end, answer);
  }

  void find_past_thoughts() {
    const std::string thought = probe_word(8);
    std::string reply;
    std::string early;
    for (const char* gap : {"", "\n"}) {
      thought_gap_ = gap;
      reply = with_thought(thought, probe_word(9));
      early = run_with("UAUAU", 1, reply).value_or("");
      if (early.find(reply) == kAbsent) break;
    }
    if (early.find(reply) != kAbsent) return;
    const bool is_dropped = early.find(thought) == kAbsent;
    format_->past_thoughts = is_dropped ? PastThoughts::Dropped : PastThoughts::Rewritten;
    find_trim(TrimmedText::Answer, "UAUAU", 1,
              [&](const std::string& word) { return with_thought(thought, word); });
    find_trim(TrimmedText::Thought, "UAUAU", 1,
              [&](const std::string& word) { return with_thought(word, probe_word(9)); });
    if (!is_dropped) return;
    const auto keeps = [&](std::string_view roles, const std::string& text) {
      return run_with(roles, 1, text).value_or("").find(thought) != kAbsent;
    };
    format_->drops_unfinished_thoughts = !keeps("UAUAU", join(thought_.start, thought));
    if (keeps("UAU", reply)) {
      format_->spared_thoughts = SparedThoughts::LastReply;
    } else if (keeps("UA", reply)) {
      format_->spared_thoughts = SparedThoughts::AfterLastQuestion;
    }
  }

  // What the template prints before each of these parts. Nothing if it refuses them, or does not
  // print each message once and in order. An empty system message has no word to be found by, so
  // all that comes before the next part is counted to that part.
  std::optional<std::vector<std::string>> cut(const Parts& parts, thimble_thinking mode) {
    ProbeChat chat{.thinking = mode, .gets_reply = parts.back() == ChatPart::Reply};
    std::vector<std::string> words;
    for (size_t i = 0; i < parts.size(); ++i) {
      const ChatPart part = parts[i];
      const bool has_word =
          part != ChatPart::EmptySystem && part != ChatPart::Reply && part != ChatPart::End;
      words.push_back(has_word ? probe_word(i) : "");
      if (part <= ChatPart::LaterSystem) chat.messages.push_back({THIMBLE_ROLE_SYSTEM, words[i]});
      if (part == ChatPart::User) chat.messages.push_back({THIMBLE_ROLE_USER, words[i]});
      if (part != ChatPart::Assistant && part != ChatPart::BegunAnswer) continue;
      const bool has_thought = i > 0 && parts[i - 1] == ChatPart::Thought;
      chat.messages.push_back(
          {THIMBLE_ROLE_ASSISTANT, has_thought ? with_thought(words[i - 1], words[i]) : words[i]});
    }
    const std::optional<std::string> text = runner_.run(chat);
    if (!text) return std::nullopt;
    std::vector<std::string> joints;
    size_t done = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      size_t at = parts[i] == ChatPart::EmptySystem ? done : text->size();
      if (!words[i].empty()) {
        at = text->find(words[i]);
        if (at == kAbsent || at < done || at != text->rfind(words[i])) return std::nullopt;
      }
      joints.push_back(text->substr(done, at - done));
      done = at + words[i].size();
    }
    return joints;
  }

  void find_joints(thimble_thinking mode) {
    using enum ChatPart;
    const bool has_thoughts = format_->past_thoughts == PastThoughts::Rewritten;
    for (const ChatPart from :
         {Start, System, EmptySystem, LaterSystem, User, Thought, Assistant}) {
      for (const ChatPart to :
           {System, LaterSystem, User, Thought, Assistant, Reply, BegunAnswer, End}) {
        if (!can_follow(from, to) || (!has_thoughts && (from == Thought || to == Thought)))
          continue;
        Parts parts = parts_up_to(from);
        const size_t index = parts.size();
        for (const ChatPart part : parts_from(to)) parts.push_back(part);
        if (const auto joints = cut(parts, mode))
          joints_[{from, to, mode}] = markers_.escaped((*joints)[index]);
      }
    }
    if (!joints_.contains({Start, User, mode}) || !joints_.contains({User, Reply, mode}))
      fail("it does not print a user's message as it is given");
    if (joints_.contains({EmptySystem, User, mode})) joints_[{Start, EmptySystem, mode}] = "";
    for (const ChatPart from : {Start, System, EmptySystem, LaterSystem, User, Assistant})
      trim_ending(from, mode);
  }

  [[nodiscard]] const std::string* joint(ChatPart from, ChatPart to, thimble_thinking mode) const {
    const auto found = joints_.find({from, to, mode});
    return found == joints_.end() ? nullptr : &found->second;
  }

  // A prefix is there to be gone on from, so it ends with only what the next turn would have too.
  // Where the template takes no chat that ends so, that is all but the opening of a user's turn.
  void trim_ending(ChatPart from, thimble_thinking mode) {
    const std::string* next =
        joint(from, from == ChatPart::User ? ChatPart::Reply : ChatPart::User, mode);
    if (next == nullptr) return;
    std::string ending = *next;
    const std::string* question = joint(ChatPart::Assistant, ChatPart::User, mode);
    const std::string* closing = joint(ChatPart::Assistant, ChatPart::End, mode);
    if (const std::string* stated = joint(from, ChatPart::End, mode)) {
      ending = common_start(*stated, *next);
    } else if (question != nullptr && closing != nullptr) {
      const std::string opening = question->substr(common_start(*question, *closing).size());
      if (ending.ends_with(opening))
        ending = common_start(ending, ending.substr(0, ending.size() - opening.size()));
    }
    // A template may open a reply though it is not asked to, and a past reply may open otherwise.
    const std::string* past = joint(ChatPart::User, ChatPart::Assistant, mode);
    if (from == ChatPart::User && past != nullptr) ending = common_start(ending, *past);
    joints_[{from, ChatPart::End, mode}] = ending;
  }

  // An answer that the caller has begun follows a closed thought, if a reply without thinking does.
  // A thought that the caller has begun has its own start.
  void add_begun_replies(thimble_thinking mode) {
    const thimble_thinking off = runner_.modes().back();
    const std::string start = markers_.escaped(thought_.start);
    const std::string end = markers_.escaped(thought_.end);
    for (const ChatPart from : schema::EnumValuesChatPart()) {
      const std::string* reply = joint(from, ChatPart::Reply, off);
      if (reply != nullptr && !end.empty() && reply->find(end) != kAbsent)
        joints_[{from, ChatPart::BegunAnswer, mode}] = *reply;
      if (const std::string* answer = joint(from, ChatPart::BegunAnswer, mode)) {
        const size_t size = start.empty() ? kAbsent : answer->rfind(start);
        joints_[{from, ChatPart::BegunThought, mode}] = answer->substr(0, size);
      }
    }
  }

  // SmolLM3's words, which its system prompt takes in place of a setting.
  void find_switch_words() {
    constexpr std::string_view kThink = "/think";
    constexpr std::string_view kNoThink = "/no_think";
    const auto switches = [&](std::string_view word, thimble_thinking mode,
                              thimble_thinking other) {
      ProbeChat chat = probe_chat("SU", other);
      chat.messages[0].text += word;
      const std::optional<std::string> text = runner_.run(chat);
      return text && text == runner_.run(probe_chat("SU", mode));
    };
    if (switches(kThink, THIMBLE_THINKING_ON, THIMBLE_THINKING_OFF) &&
        switches(kNoThink, THIMBLE_THINKING_OFF, THIMBLE_THINKING_ON)) {
      format_->think_word = kThink;
      format_->no_think_word = kNoThink;
    }
  }

  void find_thinking() {
    format_->thought_start = thought_.start;
    format_->thought_end = thought_.end;
    format_->shown_tokens = markers_.tokens_in(join(thought_.start, thought_.end));
    find_switch_words();
    for (const thimble_thinking mode : runner_.modes()) {
      const std::string& reply = *joint(ChatPart::User, ChatPart::Reply, mode);
      const bool is_closed = reply.find(markers_.escaped(thought_.end)) != kAbsent;
      const bool is_open = !is_closed && reply.find(markers_.escaped(thought_.start)) != kAbsent;
      if (is_open) format_->open_thought_modes |= runner_.bits_of(mode);
      if (!is_closed || !format_->think_word.empty())
        format_->may_think_modes |= runner_.bits_of(mode);
    }
    format_->thinks =
        format_->open_thought_modes != 0 || runner_.run(probe_chat("U", THIMBLE_THINKING_ON)) !=
                                                runner_.run(probe_chat("U", THIMBLE_THINKING_OFF));
  }

  // A message between two markers has the end of one joint before it and the start of another after
  // it. A format with few markers also has whole joints there: those of a first turn and a reply.
  [[nodiscard]] uint32_t own_bytes() const {
    std::array<size_t, 2> longest_ends{};
    size_t longest_inside = 0;
    size_t longest_unmarked = 0;
    for (const auto& [key, text] : joints_) {
      const std::vector<std::string_view> stretches = stretches_of(text);
      if (stretches.size() == 1) {
        longest_unmarked = std::max(longest_unmarked, text.size());
        continue;
      }
      longest_ends[0] = std::max(longest_ends[0], stretches.front().size());
      longest_ends[1] = std::max(longest_ends[1], stretches.back().size());
      for (const std::string_view stretch : stretches)
        longest_inside = std::max(longest_inside, stretch.size());
    }
    const size_t bytes =
        std::max(longest_inside, longest_ends[0] + longest_ends[1] + 3 * longest_unmarked);
    if (bytes > core::kMostOwnBytes) fail("it puts too much text of its own between two markers");
    return static_cast<uint32_t>(bytes);
  }

  // Modes that have the same text share a joint.
  schema::JointT& store(ChatPart from, ChatPart to, const std::string& text) {
    for (const auto& stored : format_->joints) {
      if (stored->from == from && stored->to == to && stored->text == text) return *stored;
    }
    schema::JointT& added = *format_->joints.emplace_back(std::make_unique<schema::JointT>());
    added.from = from;
    added.to = to;
    added.text = text;
    return added;
  }

  std::unique_ptr<schema::ChatT> finish() {
    for (const auto& [key, text] : joints_)
      store(std::get<0>(key), std::get<1>(key), text).modes |= runner_.bits_of(std::get<2>(key));
    format_->own_bytes = own_bytes();
    format_->markers = markers_.tokens();

    auto chat = std::make_unique<schema::ChatT>();
    const auto first_marker = [&](ChatPart from, ChatPart to) {
      const std::string* text = joint(from, to, THIMBLE_THINKING_DEFAULT);
      return text == nullptr ? core::kNoToken : markers_.first_in(*text);
    };
    chat->style = core::ChatStyle::Custom;
    chat->turn_start = first_marker(ChatPart::Start, ChatPart::User);
    chat->turn_end = first_marker(ChatPart::Assistant, ChatPart::User);
    chat->custom = std::move(format_);
    return chat;
  }

  TemplateRunner& runner_;
  MarkerList markers_;
  core::ThoughtMarkers thought_;
  std::string_view thought_gap_;  // inside the markers, if the template sees no thought without it
  std::map<JointKey, std::string> joints_;
  std::unique_ptr<schema::CustomChatT> format_ = std::make_unique<schema::CustomChatT>();
};

}  // namespace

schema::Trim trim_of(const std::string& word, const PrintWith& print) {
  const std::string padded = join("\n \n", word, "\n \n");
  const std::string plain = print(word).value_or("");
  const std::optional<std::string> printed = print(padded);
  const size_t at = plain.find(word);
  schema::Trim found;
  if (at == kAbsent) return found;
  for (const Space start : schema::EnumValuesSpace()) {
    for (const Space end : schema::EnumValuesSpace()) {
      const std::string_view kept = core::trimmed(padded, {start, end});
      if (printed == std::string(plain).replace(at, word.size(), kept)) found = {start, end};
    }
  }
  return found;
}

std::unique_ptr<schema::ChatT> work_out_format(TemplateRunner& runner,
                                               const schema::TokenizerT& tokenizer) {
  return FormatFinder(runner, tokenizer).find();
}

}  // namespace thimble::tools
