#include "runtime/chat/declarations.hpp"

#include <algorithm>
#include <array>

#include "runtime/base/utf8.hpp"
#include "runtime/chat/value_writer.hpp"
#include "runtime/model/schema.hpp"

namespace thimble::core {
namespace {

using schema::DeclarationStyle;
using schema::Notation;

constexpr const char* kNoParameters = R"({"type": "object", "properties": {}})";

// Absent if they are not JSON.
Json parameters_of(const thimble_tool& tool) {
  Json parameters;
  const char* text = tool.parameters == nullptr ? kNoParameters : tool.parameters;
  return Json::parse(text, parameters) ? parameters : Json();
}

bool is_among(Json key, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return key.is(name); });
}

// As OpenAI's API has a tool.
void declare_as_object(const thimble_tool& tool, PromptWriter& prompt) {
  const schema::ToolRules& rules = prompt.tools().rules();
  const bool is_python = rules.declaration() == DeclarationStyle::Python;
  ValueWriter writer(prompt, {is_python ? Notation::Python : Notation::Json, rules.indent(),
                              rules.declares_in_ascii()});
  writer.open('{');
  writer.write_key("type");
  writer.write_string("function");
  writer.write_key("function");
  writer.open('{');
  writer.write_key("name");
  writer.write_string(tool.name);
  if (tool.description != nullptr) {
    writer.write_key("description");
    writer.write_string(tool.description);
  }
  writer.write_key("parameters");
  writer.write(parameters_of(tool));
  writer.close('}');
  writer.close('}');
}

// An element for each parameter, and within it one for each keyword of its schema.
class XmlDeclaration {
 public:
  explicit XmlDeclaration(PromptWriter& prompt) : prompt_(prompt), values_(prompt, {}) {}

  void write(const thimble_tool& tool) {
    for (const char* text : {"<function>\n<name>", tool.name, "</name>"}) prompt_.add(text);
    if (tool.description != nullptr) {
      prompt_.add("\n<description>");
      prompt_.add(trimmed(tool.description));
      prompt_.add("</description>");
    }
    prompt_.add("\n<parameters>");
    const Json parameters = parameters_of(tool);
    JsonMembers properties(parameters["properties"]);
    for (JsonMember each; properties.is_object() && properties.next(each);) write_parameter(each);
    write_keywords(parameters, {"type", "properties"});
    prompt_.add("\n</parameters>\n</function>");
  }

 private:
  void write_parameter(const JsonMember& property) {
    prompt_.add("\n<parameter>\n<name>");
    values_.print(property.key);
    prompt_.add("</name>");
    if (const Json type = property.value["type"]; type.present()) {
      prompt_.add("\n<type>");
      values_.print(type);
      prompt_.add("</type>");
    }
    if (const Json description = property.value["description"]; description.present()) {
      prompt_.add("\n<description>");
      description.is_string() ? values_.write_trimmed(description) : values_.print(description);
      prompt_.add("</description>");
    }
    write_keywords(property.value, {"name", "type", "description"});
    prompt_.add("\n</parameter>");
  }

  void write_keywords(Json schema, std::initializer_list<std::string_view> left_out) {
    JsonMembers keywords(schema);
    for (JsonMember each; keywords.is_object() && keywords.next(each);) {
      if (is_among(each.key, left_out)) continue;
      prompt_.add("\n<");
      values_.print(each.key);
      prompt_.add(">");
      const bool is_container = each.value.is_list() || each.value.is_object();
      is_container ? values_.write(each.value) : values_.print(each.value);
      prompt_.add("</");
      values_.print(each.key);
      prompt_.add(">");
    }
  }

  PromptWriter& prompt_;
  ValueWriter values_;
};

// Gemma is shown a few keywords of each schema, with the types in capitals:
//
//   name{description:"…",parameters:{properties:{a:{description:"…",enum:[…],type:"STRING"}},
//        required:["a"],type:"OBJECT"}}
class GemmaDeclaration {
 public:
  explicit GemmaDeclaration(PromptWriter& prompt)
      : prompt_(prompt), values_(prompt, {.notation = Notation::Gemma, .quotes_keys = true}) {}

  void write(const thimble_tool& tool) {
    prompt_.add(tool.name);
    values_.open('{');
    values_.write_key("description");
    values_.write_string(tool.description == nullptr ? "" : tool.description);
    values_.write_key("parameters");
    values_.open('{');
    const Json parameters = parameters_of(tool);
    if (const Json properties = parameters["properties"]; properties.is_true()) {
      push("properties", properties, Kind::kProperties, {});
      while (open_count_ > 0 && prompt_.ok()) write_next();
    }
    write_required(parameters);
    values_.write_key("type");
    values_.write_string("OBJECT");
    values_.close('}');
    values_.close('}');
  }

 private:
  // What an object's members are taken for. An object's schema with no `properties` has its other
  // keywords listed in their place.
  enum class Kind : uint8_t { kProperties, kKeywordsAsProperties, kKeywordsOfItems };

  struct Open {
    JsonMembers members;
    Json owner;  // the schema of the property that ends when these do
    Kind kind;
  };

  void push(std::string_view key, Json object, Kind kind, Json owner) {
    // Only an object's schema with no `properties` opens two of these for one level of JSON.
    if (open_count_ == open_.size())
      return prompt_.fail(invalid("a tool's schema nests too deeply"));
    values_.write_key(key);
    values_.open('{');
    open_[open_count_++] = {JsonMembers(object.is_object() ? object : Json(), true), owner, kind};
  }

  void write_next() {
    Open& open = open_[open_count_ - 1];
    JsonMember member;
    if (!open.members.next(member)) {
      --open_count_;
      values_.close('}');
      if (open.owner.present()) end_property(open.owner);
    } else if (open.kind == Kind::kKeywordsOfItems) {
      write_keyword_of_items(member);
    } else if (open.kind == Kind::kProperties ||
               !is_among(member.key,
                         {"description", "type", "properties", "required", "nullable"})) {
      begin_property(member);
    }
  }

  void write_own_key(Json key) {
    values_.start_member();
    values_.write_plain(key);
    prompt_.add(":");
  }

  void write_printed(Json value, bool is_upper_case) {
    prompt_.add(ToolText::Quote);
    ValueWriter(prompt_, {.is_upper_case = is_upper_case}).print(value);
    prompt_.add(ToolText::Quote);
  }

  void write_required(Json schema) {
    if (!schema["required"].is_true()) return;
    values_.write_key("required");
    values_.write(schema["required"]);
  }

  void write_nullable(Json schema) {
    if (!schema["nullable"].is_true()) return;
    values_.write_key("nullable");
    prompt_.add("true");
  }

  void begin_property(const JsonMember& property) {
    const Json schema = property.value;
    const Json type = schema["type"];
    write_own_key(property.key);
    values_.open('{');
    if (schema["description"].is_true() || prompt_.tools().rules().describes_every_property()) {
      values_.write_key("description");
      write_printed(schema["description"], false);
    }
    if (type.is("string") && schema["enum"].is_true()) {
      values_.write_key("enum");
      values_.write(schema["enum"]);
    }
    if (const Json items = schema["items"];
        type.is("array") && items.is_object() && items.is_true()) {
      return push("items", items, Kind::kKeywordsOfItems, schema);
    }
    if (!type.is("object")) return end_property(schema);
    write_nullable(schema);
    const bool has_properties = schema["properties"].is_object();
    push("properties", has_properties ? schema["properties"] : schema,
         has_properties ? Kind::kProperties : Kind::kKeywordsAsProperties, schema);
  }

  void end_property(Json schema) {
    const Json type = schema["type"];
    type.is("object") ? write_required(schema) : write_nullable(schema);
    values_.write_key("type");
    write_printed(type, true);
    values_.close('}');
  }

  void write_keyword_of_items(const JsonMember& keyword) {
    if (keyword.value.text() == "null") return;
    if (keyword.key.is("properties"))
      return push("properties", keyword.value, Kind::kProperties, {});
    write_own_key(keyword.key);
    const ValueStyle style{
        .notation = Notation::Gemma, .quotes_keys = true, .is_upper_case = keyword.key.is("type")};
    ValueWriter(prompt_, style).write(keyword.value);
  }

  PromptWriter& prompt_;
  ValueWriter values_;
  std::array<Open, kMaxJsonDepth> open_;
  size_t open_count_ = 0;
};

}  // namespace

// A name is written with no escapes, and ends where a call's syntax goes on.
bool is_tool_name(std::string_view name) {
  const auto is_part = [](char letter) {
    const int lower = letter | 0x20;
    return (lower >= 'a' && lower <= 'z') || (letter >= '0' && letter <= '9') || letter == '_' ||
           letter == '-' || letter == '.';
  };
  return !name.empty() && name.size() <= kMaxToolNameBytes && std::ranges::all_of(name, is_part);
}

Status check_tools(Tools tools) {
  if (tools.size() > THIMBLE_MAX_TOOLS) {
    return {THIMBLE_INVALID_ARGUMENT, "there are too many tools", tools.size(), THIMBLE_MAX_TOOLS};
  }
  for (const thimble_tool& tool : tools) {
    if (tool.name == nullptr || !is_tool_name(tool.name)) {
      return invalid("a tool's name is not 1 to 64 letters, digits, underscores, dashes or dots");
    }
    for (const thimble_tool* earlier = tools.data(); earlier < &tool; ++earlier) {
      if (std::string_view(earlier->name) == tool.name) return invalid("two tools have one name");
    }
    if (tool.description != nullptr) THIMBLE_TRY(check_utf8(tool.description));
    if (!parameters_of(tool).is_object()) {
      return invalid("a tool's parameters are not a JSON object, nested at most 64 deep");
    }
  }
  return {};
}

void write_declarations(Tools tools, PromptWriter& prompt) {
  if (!prompt.ok()) return;
  prompt.begin(ChatPart::Declaration);
  for (const thimble_tool& tool : tools) {
    if (&tool != tools.data()) prompt.add(ToolText::BetweenTools);
    switch (prompt.tools().rules().declaration()) {
      case DeclarationStyle::Xml: XmlDeclaration(prompt).write(tool); break;
      case DeclarationStyle::Gemma: GemmaDeclaration(prompt).write(tool); break;
      default: declare_as_object(tool, prompt);
    }
  }
  prompt.explain_length("the tools and the text around them have more bytes than the plan allows");
}

}  // namespace thimble::core
