#include "tools/serve/tables.hpp"

#include <ctime>

#include "tools/serve/parameters.hpp"

namespace thimble::tools {
namespace {

// The compiler bounds each schema. No further one is begun once a request has reached either of
// these.
constexpr double kMostCompileSeconds = 4;
constexpr size_t kMostTableBytes = size_t{16} << 20U;

// Processor time, so that what is compiled does not depend on how busy the machine is.
double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

// Only an object has a lenient grammar. Any other value that cannot be enforced keeps its type.
GrammarWords compile_answer(const JsonView& schema, bool is_strict) {
  try {
    return compile_schema(schema);
  } catch (const Failure&) {
    if (is_strict) throw;
  }
  json::value outline = json::object();
  if (schema.get()->is_object()) {
    const JsonView type = schema["type"];
    const std::string_view name = type.is_string() ? type.string() : "";
    if (name == "array" || name == "string" || name == "integer" || name == "number") {
      outline.get_object()["type"] = name;
    } else if (name == "object" || schema["properties"].present()) {
      return compile_arguments(schema, false);
    }
  }
  return compile_schema({&outline, schema.place()});
}

class TableBudget {
 public:
  explicit TableBudget(std::stop_token stop) : stop_(std::move(stop)) {}

  // `compile` takes the schema, and whether it is strict.
  template <typename Compile>
  GrammarWords spend_on(const RequestedSchema& schema, Compile compile) {
    if (stop_.stop_requested()) return {};
    try {
      if (bytes_ >= kMostTableBytes || thread_seconds() - began_ >= kMostCompileSeconds) {
        if (!schema.is_strict) return {};
        fail("the request's strict schemas together take more than ", kMostCompileSeconds,
             " seconds or ", kMostTableBytes >> 20U, " MiB to compile");
      }
      const ParsedJson parsed(schema.text, kMaxJsonDepth);
      GrammarWords table = compile(JsonView(&parsed.root(), schema.place), schema.is_strict);
      bytes_ += table.size() * sizeof(table[0]);
      return table;
    } catch (const Failure& failure) {
      const std::string why = failure.what();
      throw ApiError(400, "invalid_value",
                     why.starts_with(schema.place) ? why : join(schema.place, ": ", why),
                     std::string(parameter_of(schema.place)));
    }
  }

 private:
  std::stop_token stop_;
  double began_ = thread_seconds();
  size_t bytes_ = 0;
};

}  // namespace

Tables compile_tables(const Schemas& schemas, const std::stop_token& stop) {
  TableBudget budget(stop);
  Tables tables;
  if (schemas.answer) tables.answer = budget.spend_on(*schemas.answer, compile_answer);
  tables.arguments.resize(schemas.arguments.size());
  // The strict ones come first, so that the others cannot cost them their turn.
  for (const bool is_strict : {true, false}) {
    for (size_t i = 0; i < schemas.arguments.size(); ++i) {
      if (schemas.arguments[i].is_strict != is_strict) continue;
      tables.arguments[i] = budget.spend_on(schemas.arguments[i], compile_arguments);
    }
  }
  return tables;
}

}  // namespace thimble::tools
