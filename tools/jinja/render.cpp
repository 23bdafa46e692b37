#include "tools/jinja/render.hpp"

#include <charconv>
#include <utility>

#include "tools/util/failure.hpp"

namespace thimble::tools::jinja {
namespace {

using Kind = Node::Kind;

constexpr size_t kMostWork = size_t{1} << 22U;  // in bytes of the values that expressions give
constexpr uint32_t kDeepestCall = 256;

Value read_number(const std::string& digits) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || *end != '\0') fail("it has the number ", digits.substr(0, 40));
  return Value::of_number(number);
}

Value range_of(std::span<const Value> bounds) {
  if (bounds.empty()) fail("it calls `range` with nothing");
  const int64_t stop = bounds[bounds.size() > 1 ? 1 : 0].number();
  const int64_t step = bounds.size() > 2 ? bounds[2].number() : 1;
  std::vector<Value> numbers;
  for (int64_t i = bounds.size() > 1 ? bounds[0].number() : 0; step > 0 ? i < stop : i > stop;
       i += step) {
    if (numbers.size() == 4096) fail("it makes too long a range");
    numbers.push_back(Value::of_number(i));
  }
  return Value::of_list(std::move(numbers));
}

Value loop_state(std::span<const Value> items, size_t index) {
  const auto number = [](size_t n) { return Value::of_number(static_cast<int64_t>(n)); };
  const bool is_last = index + 1 == items.size();
  std::vector<Value> pairs;
  for (const auto& [key, value] : std::initializer_list<std::pair<const char*, Value>>{
           {"index0", number(index)},
           {"index", number(index + 1)},
           {"length", number(items.size())},
           {"first", Value::of_bool(index == 0)},
           {"last", Value::of_bool(is_last)},
           {"previtem", index == 0 ? Value() : items[index - 1]},
           {"nextitem", is_last ? Value() : items[index + 1]}}) {
    pairs.insert(pairs.end(), {Value::of_text(key), value});
  }
  return Value::of_dict(std::move(pairs));
}

// NOLINTBEGIN(misc-no-recursion): over the tree, and kDeepestCall bounds it.
class Renderer {
 public:
  explicit Renderer(Variables globals) {
    for (const char* name : {"true", "True"}) globals[name] = Value::of_bool(true);
    for (const char* name : {"false", "False"}) globals[name] = Value::of_bool(false);
    for (const char* name : {"none", "None"}) globals[name] = Value::none();
    scopes_.push_back(std::move(globals));
  }

  // A statement gives the text that it prints.
  Value run(const Node& node) {
    if (++depth_ > kDeepestCall) fail("it nests too deeply");
    Value value = evaluate(node);
    --depth_;
    work_ += value.weight();
    if (work_ > kMostWork) fail("it takes too long");
    return value;
  }

 private:
  Value evaluate(const Node& node) {
    const auto part = [&](size_t i) { return run(node.parts[i]); };
    switch (node.kind) {
      case Kind::kString: return Value::of_text(node.text);
      case Kind::kNumber: return read_number(node.text);
      case Kind::kName: return scope_of(node.text)[node.text];
      case Kind::kList: return Value::of_list(values_of(node.parts));
      case Kind::kDict: return Value::of_dict(values_of(node.parts));
      case Kind::kIndex: return part(0).at(part(1));
      case Kind::kSlice: return part(0).slice(part(1), part(2), part(3));
      case Kind::kCall: return call(node);
      case Kind::kMethod:
        return part(0).call(node.text, values_of(std::span(node.parts).subspan(1)));
      case Kind::kTest: return Value::of_bool(part(0).passes(node.text));
      case Kind::kKeyword:
      case Kind::kPrint: return part(0);
      case Kind::kOperator: return operate(node);
      case Kind::kCondition: return part(part(0).is_true() ? 1 : 2);
      case Kind::kBlock: return print_all(node);
      case Kind::kFor: return loop(node);
      case Kind::kSet: assign(node.parts[0], part(1)); break;
      case Kind::kMacro: macros_[node.text] = &node; break;
      case Kind::kAbsent: break;
    }
    return {};
  }

  // The innermost that has the name, or else the outermost.
  Variables& scope_of(const std::string& name) {
    size_t index = scopes_.size() - 1;
    while (index > 0 && !scopes_[index].contains(name)) --index;
    return scopes_[index];
  }

  std::vector<Value> values_of(std::span<const Node> nodes) {
    std::vector<Value> values;
    values.reserve(nodes.size());
    for (const Node& node : nodes) values.push_back(run(node));
    return values;
  }

  Value print_all(const Node& block) {
    std::string text;
    for (const Node& statement : block.parts) text += run(statement).printed();
    return Value::of_text(std::move(text));
  }

  Value operate(const Node& node) {
    Value left = run(node.parts[0]);
    if (node.text == "not") return Value::of_bool(!left.is_true());
    if (node.text != "and" && node.text != "or")
      return left.combined(node.text, run(node.parts[1]));
    return left.is_true() == (node.text == "or") ? std::move(left) : run(node.parts[1]);
  }

  void assign(const Node& target, const Value& value) {
    if (target.kind == Kind::kName) {
      scopes_.back()[target.text] = value;
      return;
    }
    if (target.kind != Kind::kIndex || target.parts[0].kind != Kind::kName)
      fail("it sets something that is not a name");
    const Value changed = run(target.parts[0]).with(run(target.parts[1]), value);
    scope_of(target.parts[0].text)[target.parts[0].text] = changed;
  }

  Value run_in(Variables scope, const Node& node) {
    scopes_.push_back(std::move(scope));
    Value value = run(node);
    scopes_.pop_back();
    return value;
  }

  Value loop(const Node& node) {
    if (node.text.find(',') != std::string::npos) fail("it loops over pairs");
    const Value list = run(node.parts[0]);
    std::vector<Value> items;
    for (const Value& item : list.items()) {
      if (node.parts[1].kind == Kind::kAbsent ||
          run_in({{node.text, item}}, node.parts[1]).is_true())
        items.push_back(item);
    }
    std::string text;
    for (size_t i = 0; i < items.size(); ++i) {
      text +=
          run_in({{node.text, items[i]}, {"loop", loop_state(items, i)}}, node.parts[2]).printed();
    }
    return Value::of_text(std::move(text));
  }

  Value call(const Node& node) {
    const std::vector<Value> given = values_of(node.parts);
    if (node.text == "range") return range_of(given);
    if (node.text == "raise_exception" && !given.empty())
      fail("it raises \"", given[0].printed().substr(0, 200), '"');
    if (node.text == "namespace") {
      Value made = Value::of_dict({});
      for (size_t i = 0; i < given.size(); ++i)
        made = made.with(Value::of_text(node.parts[i].text), given[i]);
      return made;
    }
    const auto found = macros_.find(node.text);
    if (found == macros_.end()) fail("it uses `", node.text, '`');
    const Node& macro = *found->second;
    const auto parameters = std::span(macro.parts).subspan(1);
    if (given.size() > parameters.size()) fail("it gives `", node.text, "` too many arguments");
    Variables scope;
    for (const Node& parameter : parameters)
      scope[parameter.text] = parameter.kind == Kind::kKeyword ? run(parameter) : Value();
    for (size_t i = 0; i < given.size(); ++i)
      scope[(node.parts[i].kind == Kind::kKeyword ? node.parts[i] : parameters[i]).text] = given[i];
    return run_in(std::move(scope), macro.parts[0]);
  }

  std::vector<Variables> scopes_;
  std::map<std::string, const Node*> macros_;
  uint32_t depth_ = 0;
  size_t work_ = 0;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

std::string render(const Node& block, Variables variables) {
  return Renderer(std::move(variables)).run(block).text();
}

}  // namespace thimble::tools::jinja
