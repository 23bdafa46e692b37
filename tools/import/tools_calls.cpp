#include "tools/import/tools_calls.hpp"

#include <algorithm>

#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

using core::ToolText;
using schema::Notation;
using Texts = std::vector<std::string>;

// The words of the probes. The keys are in order, sorted or not, and the values are numbers so that
// no quotes come with them.
constexpr const char* kFirstName = "QzFirst";
constexpr const char* kSecondName = "QzSecond";
constexpr const char* kFirstKey = "QzKeyA";
constexpr const char* kSecondKey = "QzKeyB";
constexpr const char* kFirstValue = "918273";
constexpr const char* kSecondValue = "546372";
constexpr const char* kResult = "QzResult";

// Where a tag that `text` has open at its end began, or else its end.
size_t end_of_whole_tags(std::string_view text) {
  const size_t opening = text.rfind('<');
  const bool is_open =
      opening != std::string_view::npos && text.find('>', opening) == std::string_view::npos;
  return is_open ? opening : text.size();
}

std::string shared_start(std::string_view a, std::string_view b) {
  const std::string_view shared =
      a.substr(0, static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin()));
  return std::string(shared.substr(0, end_of_whole_tags(shared)));
}

class CallFinder {
 public:
  explicit CallFinder(TemplateRunner& runner) : runner_(runner) {}

  std::optional<ToolDraft> find() {
    if (!print({probe_call(kFirstName, "{}")}, {kFirstName})) return std::nullopt;
    find_fixed_texts();
    find_strings();
    draft_[ToolText::True] = printed_value("true");
    draft_[ToolText::False] = printed_value("false");
    draft_[ToolText::Null] = printed_value("null");
    draft_.lists = notation_of(R"(["a", 1])", "['a', 1]");
    draft_.objects = notation_of(R"({"a": "b"})", "{'a': 'b'}");
    return draft_;
  }

 private:
  // What the template prints around these words for a past reply of these calls.
  std::optional<Texts> print(const std::vector<ProbeMessage>& calls, const Texts& words) {
    ProbeChat chat = probe_chat("U");
    chat.messages.insert(chat.messages.end(), calls.begin(), calls.end());
    chat.messages.insert(chat.messages.end(), calls.size(), {THIMBLE_ROLE_TOOL, kResult});
    chat.messages.push_back({THIMBLE_ROLE_ASSISTANT, probe_word(1)});
    chat.messages.push_back({THIMBLE_ROLE_USER, probe_word(2)});
    return cut_at(runner_.run(chat).value_or(""), words);
  }

  Texts print_or_fail(const std::vector<ProbeMessage>& calls, const Texts& words) {
    std::optional<Texts> texts = print(calls, words);
    if (!texts) fail("it does not print a call's name, keys and values, and then its result");
    return *texts;
  }

  // Of the text from a call's last word to its result, the part that the model writes. That ends
  // with the turn, or where a result that stays in the model's turn opens.
  [[nodiscard]] std::string own_end(const std::string& to_result) const {
    size_t end = turn_end_.empty() ? std::string::npos : to_result.find(turn_end_);
    if (end == std::string::npos) end = to_result.rfind('<', to_result.find(kFirstName));
    return to_result.substr(0, end);
  }

  void find_fixed_texts() {
    using enum ToolText;
    const Texts plain = cut_at(runner_.run_or_fail(probe_chat("UAU")),
                               {probe_word(0), probe_word(1), probe_word(2)})
                            .value_or(Texts(4));
    turn_end_ = plain[2].substr(0, plain[2].find('>') + 1);
    const ProbeMessage bare = probe_call(kFirstName, "{}");
    const ProbeMessage full = probe_call(
        kFirstName,
        join("{\"", kFirstKey, "\": ", kFirstValue, ", \"", kSecondKey, "\": ", kSecondValue, '}'));
    const Texts texts = print_or_fail({full}, {probe_word(0), kFirstName, kFirstKey, kFirstValue,
                                               kSecondKey, kSecondValue, kResult});
    if (!texts[1].starts_with(plain[1])) fail("it opens a reply with calls in a way of its own");
    draft_[CallStart] = texts[1].substr(plain[1].size());
    draft_[FirstKey] = texts[2];
    draft_[BeforeValue] = texts[3];
    draft_[NextKey] = texts[4];

    const std::string last = own_end(texts[6]);
    draft_[CloseAfterValue] = last;
    if (const auto two =
            print({full, probe_call(kSecondName, "{}")}, {kSecondValue, kSecondName})) {
      draft_[CloseAfterValue] = shared_start(last, (*two)[1]);
      draft_[NextCall] = (*two)[1].substr(draft_[CloseAfterValue].size());
      draft_[CallsEnd] = last.substr(draft_[CloseAfterValue].size());
    }
    const std::string after_name = own_end(print_or_fail({bare}, {kFirstName, kResult})[1]);
    if (!after_name.ends_with(draft_[CallsEnd]))
      fail("it ends a call with no arguments in another way");
    draft_[CloseAfterName] = after_name.substr(0, after_name.size() - draft_[CallsEnd].size());
  }

  std::string printed_value(std::string_view json) {
    const ProbeMessage call =
        probe_call(kFirstName, join("{\"", kFirstKey, "\": ", json, ", \"", kSecondKey, "\": 1}"));
    return print_or_fail({call}, {kFirstKey + draft_[ToolText::BeforeValue],
                                  draft_[ToolText::NextKey] + kSecondKey})[1];
  }

  void find_strings() {
    const std::string word = probe_word(3);
    const Texts quotes =
        cut_at(printed_value(join('"', word, '"')), {word}).value_or(Texts{"", "?"});
    if (quotes[0] != quotes[1]) fail("it puts two kinds of quote around a string");
    draft_[ToolText::Quote] = quotes[0];
    draft_.raw_strings = printed_value(R"("a\nb")").find('\n') != std::string::npos;
    draft_.has_cdata = printed_value(R"("a<b")").starts_with(core::kCdataStart);
  }

  Notation notation_of(std::string_view json, std::string_view in_python) {
    const std::string printed = printed_value(json);
    if (printed == json) return Notation::Json;
    return printed == in_python ? Notation::Python : Notation::Gemma;
  }

  TemplateRunner& runner_;
  std::string turn_end_;
  ToolDraft draft_;
};

}  // namespace

std::optional<Texts> cut_at(std::string_view text, const Texts& words) {
  Texts texts;
  for (const std::string& word : words) {
    const size_t at = text.find(word);
    if (at == std::string_view::npos) return std::nullopt;
    texts.emplace_back(text.substr(0, at));
    text.remove_prefix(at + word.size());
  }
  texts.emplace_back(text);
  return texts;
}

std::optional<ToolDraft> work_out_calls(TemplateRunner& runner) {
  return CallFinder(runner).find();
}

}  // namespace thimble::tools
