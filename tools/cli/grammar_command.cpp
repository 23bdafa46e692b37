// grammar, and the flags that it shares with run and chat.
#include <algorithm>
#include <iostream>

#include "tools/cli/grammar_command.hpp"
#include "tools/schema/schema.hpp"
#include "tools/util/failure.hpp"
#include "tools/util/format.hpp"
#include "tools/util/output.hpp"

namespace thimble::tools {
namespace {

constexpr OutputKind kGrammarOutput = {
    "header written by `thimble grammar`",
    "/* A grammar for thimble_request, written by `thimble grammar`."};

bool is_identifier(std::string_view name) {
  const auto is_part = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  };
  return !name.empty() && (name[0] < '0' || name[0] > '9') && std::ranges::all_of(name, is_part);
}

std::string header_of(const GrammarWords& words, const std::string& name) {
  constexpr size_t kWordsInLine = 8;
  std::string text =
      join(kGrammarOutput.signature, " */\n#pragma once\n\n",
           "#include <stdint.h>\n\nstatic const uint32_t ", name, '[', words.size(), "] = {");
  for (size_t i = 0; i < words.size(); ++i) {
    text += (i % kWordsInLine == 0 ? "\n    0x" : " 0x") + hex(words[i], 8) + ',';
  }
  return text + "\n};\n";
}

}  // namespace

GrammarWords read_grammar(const GrammarFlags& flags) {
  if (!flags.choices.empty()) return compile_choices(flags.choices);
  if (!flags.json_schema) return {};
  const std::string& given = *flags.json_schema;
  const size_t first = given.find_first_not_of(" \t\r\n");
  const bool is_inline = first == std::string::npos || given[first] == '{';
  const JsonDocument schema =
      is_inline ? JsonDocument(given, "--json-schema") : JsonDocument::read(given);
  return flags.is_for_arguments ? compile_arguments(schema.root(), !flags.is_lenient)
                                : compile_schema(schema.root());
}

void grammar_command(const Flags& flags) {
  if (!is_identifier(flags.grammar.name)) throw UsageError("--name must be a C identifier");
  const GrammarWords words = read_grammar(flags.grammar);
  if (words.empty()) throw UsageError("give the grammar with --json-schema or --choice");
  write_file(flags.output, kGrammarOutput, header_of(words, flags.grammar.name));
  const size_t bytes = words.size() * sizeof(uint32_t);
  if (flags.json) {
    print_json({{"file", flags.output}, {"words", words.size()}, {"bytes", bytes}});
  } else {
    std::cout << flags.output << ": " << flags.grammar.name << " takes " << byte_size(bytes)
              << '\n';
  }
}

}  // namespace thimble::tools
