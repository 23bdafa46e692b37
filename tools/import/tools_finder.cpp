#include "tools/import/tools_finder.hpp"

#include <algorithm>

#include "tools/import/chat_custom.hpp"
#include "tools/import/tools_calls.hpp"
#include "tools/jinja/printing.hpp"

namespace thimble::tools {
namespace {

using core::ChatPart;
using core::JointPlace;
using core::ToolText;
using schema::DeclarationStyle;
using PartList = std::vector<ChatPart>;

constexpr const char* kCalledName = "QzCalled";

ProbeTool small_tool(size_t number) {
  return {join("QzTool", number), join("QzAbout", number),
          R"({"type": "object", "properties": {}})"};
}

class ToolFinder {
 public:
  explicit ToolFinder(TemplateRunner& runner) : runner_(runner) {}

  std::optional<ToolDraft> find() {
    ProbeChat question = probe_chat("U");
    question.tools = {small_tool(0), small_tool(1)};
    const std::string declared = runner_.run(question).value_or("");
    if (declared.find(small_tool(0).name) == std::string::npos) return std::nullopt;
    find_calls(declared);
    find_declarations(declared);
    find_results();
    for (const thimble_thinking mode : runner_.modes()) {
      find_head(mode);
      find_turns(mode);
    }
    return draft_;
  }

 private:
  void find_calls(const std::string& declared) {
    std::optional<ToolDraft> calls = work_out_calls(runner_);
    const bool is_calls_text = !calls;
    if (!calls && declared.find(qwen_calls()[ToolText::Trigger]) != std::string::npos)
      calls = qwen_calls();
    if (!calls && declared.find("List of tools: ") != std::string::npos) calls = lfm2_calls();
    if (!calls) fail("it does not show how a tool is called");
    draft_ = *calls;
    draft_.is_calls_text = is_calls_text;
  }

  // As the runtime writes small_tool(number), in the draft's style.
  [[nodiscard]] std::string declaration(size_t number) const {
    const ProbeTool tool = small_tool(number);
    const std::string& quote = draft_[ToolText::Quote];
    switch (draft_.declaration) {
      case DeclarationStyle::Python: return jinja::to_python(tool_value(tool));
      case DeclarationStyle::Xml:
        return join("<function>\n<name>", tool.name, "</name>\n<description>", tool.description,
                    "</description>\n<parameters>\n</parameters>\n</function>");
      case DeclarationStyle::Gemma:
        return join(tool.name, "{description:", quote, tool.description, quote,
                    ",parameters:{type:", quote, "OBJECT", quote, "}}");
      default: break;
    }
    if (draft_.indent == 0) return jinja::to_json(tool_value(tool));
    return jinja::to_json(tool_value(tool), {draft_.indent, ","});
  }

  bool find_declaration_style(const std::string& declared) {
    for (const DeclarationStyle style : schema::EnumValuesDeclarationStyle()) {
      for (const int indent : {0, 2, 4}) {
        draft_.declaration = style;
        draft_.indent = static_cast<uint8_t>(indent);
        const auto texts = cut_at(declared, {declaration(0), declaration(1)});
        if (!texts) continue;
        draft_[ToolText::BetweenTools] = (*texts)[1];
        return true;
      }
    }
    return false;
  }

  void find_declarations(const std::string& declared) {
    if (!find_declaration_style(declared)) fail("it describes tools in a way that is not known");
    draft_.declares_first =
        cut({ChatPart::Declaration, ChatPart::System, ChatPart::User, ChatPart::Reply}).has_value();
    ProbeChat chat = probe_chat("U");
    chat.tools = {
        {"f", "g", R"({"type": "object", "properties": {"QzKey": {"type": "integer"}}})"}};
    draft_.describes_every_property =
        runner_.run(chat).value_or("").find("QzKey:{description:") != std::string::npos;
  }

  // ---- Chats from parts ----

  void add_part(ChatPart part, const std::string& word, ProbeChat& chat) const {
    using enum ChatPart;
    std::vector<ProbeMessage>& messages = chat.messages;
    const bool follows_thought = !messages.empty() &&
                                 messages.back().role == THIMBLE_ROLE_ASSISTANT &&
                                 messages.back().text.empty();
    if (part == Declaration) chat.tools = {small_tool(0)};
    if (part >= System && part <= LaterSystem) messages.push_back({THIMBLE_ROLE_SYSTEM, word});
    if (part == User) messages.push_back({THIMBLE_ROLE_USER, word});
    if (part == Tool) messages.push_back({THIMBLE_ROLE_TOOL, word});
    if (part == Thought) messages.push_back({THIMBLE_ROLE_ASSISTANT, "", word});
    if (part == Calls && !draft_.is_calls_text) {
      messages.push_back(probe_call(kCalledName, "{}"));
    } else if (part == Assistant && follows_thought) {
      messages.back().text = word;
    } else if (part == Assistant || part == BegunAnswer || part == Calls) {
      messages.push_back({THIMBLE_ROLE_ASSISTANT, word});
    }
  }

  [[nodiscard]] std::string word_for(ChatPart part, size_t index) const {
    using enum ChatPart;
    if (part == Declaration) return declaration(0);
    if (part == ResultName) return kCalledName;
    if (part == EmptySystem || part == Reply || part == End) return "";
    if (part != Calls) return probe_word(index);
    return join(draft_[ToolText::CallStart], kCalledName, draft_[ToolText::CloseAfterName],
                draft_[ToolText::CallsEnd]);
  }

  // What the template prints before each of these parts, if it prints them all in order.
  std::optional<std::vector<std::string>> cut(const PartList& parts,
                                              thimble_thinking mode = THIMBLE_THINKING_DEFAULT) {
    ProbeChat chat{.thinking = mode, .gets_reply = parts.back() == ChatPart::Reply};
    std::vector<std::string> words;
    for (const ChatPart part : parts) {
      words.push_back(word_for(part, words.size()));
      add_part(part, words.back(), chat);
    }
    // The last part takes all the rest.
    if (words.back().empty()) words.pop_back();
    const std::optional<std::string> text = runner_.run(chat);
    return text ? cut_at(*text, words) : std::nullopt;
  }

  // With the name before each result, if the format has that.
  [[nodiscard]] PartList with_names(const PartList& parts) const {
    PartList named;
    for (const ChatPart part : parts) {
      if (part == ChatPart::Tool && names_results_) named.push_back(ChatPart::ResultName);
      named.push_back(part);
    }
    return named;
  }

  // The joint between two rows of parts.
  std::optional<std::string> between(const PartList& before, const PartList& after,
                                     thimble_thinking mode) {
    PartList parts = with_names(before);
    const size_t index = parts.size();
    for (const ChatPart part : with_names(after)) parts.push_back(part);
    const auto texts = cut(parts, mode);
    return texts ? std::optional((*texts)[index]) : std::nullopt;
  }

  void store(ChatPart from, ChatPart to, thimble_thinking mode, JointPlace place,
             const std::string& text) {
    const auto [start, end] = runner_.thought_markers();
    const size_t opening = start.empty() ? std::string::npos : text.rfind(start);
    const bool opens_thought = to == ChatPart::Reply && opening != std::string::npos &&
                               text.find(end, opening) == std::string::npos;
    for (schema::ToolJointT& joint : draft_.joints) {
      if (joint.from != from || joint.to != to || joint.place != place || joint.text != text)
        continue;
      joint.modes |= runner_.bits_of(mode);
      return;
    }
    draft_.joints.push_back({{}, from, to, runner_.bits_of(mode), place, opens_thought, text});
  }

  // Stores the joint between two rows of parts, if the template takes them.
  std::optional<std::string> find_joint(const PartList& before, const PartList& after,
                                        thimble_thinking mode,
                                        JointPlace place = JointPlace::Anywhere) {
    const std::optional<std::string> text = between(before, after, mode);
    if (text)
      store(before.empty() ? ChatPart::Start : before.back(), with_names(after)[0], mode, place,
            *text);
    return text;
  }

  // ---- The rules of results, and of text beside calls ----

  // The trim that the template gives the message at `index`.
  schema::Trim trim_in(ProbeChat chat, size_t index) {
    const std::string word = chat.messages[index].text;
    return trim_of(word, [&](const std::string& text) {
      chat.messages[index].text = text;
      return runner_.run(chat);
    });
  }

  void find_results() {
    using enum ChatPart;
    names_results_ = cut({User, Calls, ResultName, Tool, Reply}).has_value();
    if (!between({User, Calls}, {Tool, Reply}, THIMBLE_THINKING_DEFAULT)) {
      fail("it does not print a call's result after the call");
    }
    ProbeChat chat;
    for (const ChatPart part : {User, Assistant, Calls, Tool})
      add_part(part, word_for(part, chat.messages.size()), chat);
    draft_.results = trim_in(chat, 3);
    if (!draft_.is_calls_text) draft_.text_before_calls = trim_in(chat, 1);
    draft_.has_only_calls = runner_.run(chat).value_or("").find(probe_word(1)) == std::string::npos;
    chat.messages[3].text = "Qz\"Vx";
    draft_.escapes_results = runner_.run(chat).value_or("").find("Qz\\\"Vx") != std::string::npos;
  }

  // ---- Joints ----

  // What can follow `before`, which ends with the system prompt or the tools.
  void find_ends_of_head(const PartList& before, thimble_thinking mode) {
    using enum ChatPart;
    const auto find = [&](const PartList& after) {
      return find_joint(before, after, mode, JointPlace::BesideTools);
    };
    const std::optional<std::string> question = find({User, Reply});
    find({LaterSystem, User, Reply});
    find({Assistant, User, Reply});
    find({Reply});
    // A prefix ends with only what a question after it would have too.
    const std::string ending = between(before, {End}, mode).value_or("");
    if (question)
      store(before.back(), End, mode, JointPlace::BesideTools,
            question->starts_with(ending) ? ending : "");
  }

  void find_head(thimble_thinking mode) {
    using enum ChatPart;
    const auto find = [&](const PartList& before, const PartList& after) {
      return find_joint(before, after, mode, JointPlace::BesideTools);
    };
    find({}, {Declaration, User, Reply});
    find_ends_of_head({Declaration}, mode);
    if (draft_.declares_first) {
      find({Declaration}, {System, User, Reply});
      find_ends_of_head({Declaration, System}, mode);
      return;
    }
    find({}, {System, Declaration, User, Reply});
    find({System}, {Declaration, User, Reply});
    if (find({EmptySystem}, {Declaration, User, Reply}))
      store(Start, EmptySystem, mode, JointPlace::BesideTools, "");
  }

  // The joint to a reply with calls, or within one, may differ once another question has come.
  void find_in_both_places(const PartList& before, PartList after, thimble_thinking mode) {
    using enum ChatPart;
    after.push_back(Tool);
    PartList current = after;
    current.push_back(Reply);
    after.insert(after.end(), {Assistant, User, Reply});
    const bool is_plain = before.back() == User && (after[0] == Assistant || after[0] == Thought);
    const std::optional<std::string> past =
        is_plain ? between(before, after, mode) : find_joint(before, after, mode);
    if (between(before, current, mode) != past)
      find_joint(before, current, mode, JointPlace::AfterQuestion);
  }

  void find_calls_joints(thimble_thinking mode) {
    using enum ChatPart;
    for (const PartList& before : {PartList{User}, PartList{User, Calls, Tool}}) {
      find_in_both_places(before, {Calls}, mode);
      find_in_both_places(before, {Assistant, Calls}, mode);
      if (!runner_.thought_markers().end.empty())
        find_in_both_places(before, {Thought, Calls}, mode);
    }
    find_in_both_places({User, Assistant}, {Calls}, mode);
    if (!runner_.thought_markers().end.empty()) {
      find_in_both_places({User, Thought}, {Calls}, mode);
      find_in_both_places({User, Thought}, {Assistant, Calls}, mode);
    }
    find_joint({User, Calls}, {User, Reply}, mode);
    find_joint({User, Calls}, {Assistant, User, Reply}, mode);
  }

  // As ChatPart's of the same names: an answer follows a closed thought if a reply without thinking
  // does, and a thought has its own start.
  void find_begun_replies(const PartList& before, thimble_thinking mode) {
    const auto [start, end] = runner_.thought_markers();
    std::optional<std::string> answer = between(before, {ChatPart::Reply}, runner_.modes().back());
    if (end.empty() || answer.value_or("").find(end) == std::string::npos) {
      answer = between(before, {ChatPart::BegunAnswer}, mode);
    }
    if (!answer) return;
    store(before.back(), ChatPart::BegunAnswer, mode, JointPlace::Anywhere, *answer);
    store(before.back(), ChatPart::BegunThought, mode, JointPlace::Anywhere,
          answer->substr(0, start.empty() ? std::string::npos : answer->rfind(start)));
  }

  void find_turns(thimble_thinking mode) {
    using enum ChatPart;
    const PartList answered = {User, Calls, Tool};
    if (!draft_.is_calls_text) find_calls_joints(mode);
    find_joint({User, Calls}, {Tool, Reply}, mode);
    // A reply may spell its call out.
    find_joint({User, Assistant}, {Tool, Reply}, mode);
    if (const auto texts = cut(with_names({User, Calls, Tool, Reply}), mode);
        texts && names_results_) {
      store(ResultName, Tool, mode, JointPlace::Anywhere, (*texts)[3]);
    }
    find_joint(answered, {Tool, Reply}, mode);
    find_joint(answered, {Assistant, User, Reply}, mode);
    find_joint(answered, {User, Reply}, mode);
    find_joint(answered, {LaterSystem, User, Reply}, mode);
    find_begun_replies(answered, mode);
    const std::string reply = find_joint(answered, {Reply}, mode).value_or("");
    const std::string ending = between(answered, {End}, mode).value_or("");
    store(Tool, End, mode, JointPlace::Anywhere, reply.starts_with(ending) ? ending : "");
  }

  TemplateRunner& runner_;
  ToolDraft draft_;
  bool names_results_ = false;
};

}  // namespace

std::optional<ToolDraft> work_out_tools(TemplateRunner& runner) {
  return ToolFinder(runner).find();
}

}  // namespace thimble::tools
