#include "tests/calls/tool_models.hpp"

#include <map>
#include <set>

#include "runtime/base/utf8.hpp"
#include "tools/import/chat_template.hpp"
#include "tools/import/tokenizer_builder.hpp"

namespace thimble::testing {
namespace {

using tools::Piece;

constexpr std::array kMarkers = {"<s>",
                                 "<|im_start|>",
                                 "<|im_end|>",
                                 "<|start_header_id|>",
                                 "<|end_header_id|>",
                                 "<|eot_id|>",
                                 "<|tool_call_start|>",
                                 "<|tool_call_end|>",
                                 "<|tool_list_start|>",
                                 "<|tool_list_end|>",
                                 "<|tool_response_start|>",
                                 "<|tool_response_end|>",
                                 "<start_of_turn>",
                                 "<end_of_turn>"};
// A tokenizer may have these as plain tokens, and `pack` then makes Gemma's into markers.
constexpr std::array kPieces = {"<escape>",
                                "<start_function_call>",
                                "<end_function_call>",
                                "<start_function_response>",
                                "<end_function_response>",
                                "<start_function_declaration>",
                                "<end_function_declaration>",
                                "</think>",
                                "\"}",
                                "\", \"",
                                "\": ",
                                "}}\n",
                                "')",
                                "', ",
                                "]]",
                                ">\"",
                                ">\n",
                                "\n</",
                                "\n\n",
                                "=\"",
                                "parameter",
                                "room",
                                "set",
                                "_call>",
                                "on",
                                "ue",
                                "one",
                                "é",
                                "[{",
                                "9,",
                                "\\n",
                                " t",
                                "{\"name"};

// How a byte-level tokenizer's file spells a byte.
std::string spelt_byte(uint32_t byte) {
  const auto prints = [](uint32_t code) {
    return (code > 32 && code < 127) || (code > 160 && code != 173);
  };
  uint32_t code = prints(byte) ? byte : 256;
  for (uint32_t lower = 0; lower < byte && code > 255; ++lower) code += prints(lower) ? 0U : 1U;
  std::string text(core::utf8_size(code), '\0');
  core::write_utf8(code, text.data());
  return text;
}

std::string template_of(const std::string& format) {
  if (format != "smollm2")
    return tools::read_bytes(fixture_path("tool_templates/" + format + ".jinja"));
  std::string source = tools::read_bytes(fixture_path("templates/chatml.jinja"));
  const std::string_view own = "Be brief.";
  return source.replace(source.find(own), own.size(),
                        "You are a helpful AI assistant named SmolLM");
}

std::unique_ptr<HostedModel> make_tool_model(const std::string& format) {
  std::vector<std::string> bytes(256);
  for (uint32_t byte = 0; byte < bytes.size(); ++byte) bytes[byte] = spelt_byte(byte);
  tools::TokenizerSource source;
  for (const std::string& byte : bytes) source.pieces.push_back({byte, Piece::Kind::kNormal});
  for (const char* marker : kMarkers) source.pieces.push_back({marker, Piece::Kind::kControl});
  for (const char* piece : kPieces) source.pieces.push_back({piece, Piece::Kind::kAdded});
  source.pieces.resize(320);

  ModelSpec spec;
  spec.shape.vocabulary = static_cast<uint32_t>(source.pieces.size());
  spec.shape.trained_context = 4096;
  spec.shape.layers = 1;
  const auto draft = seeded_draft(spec);
  draft->model.tokenizer = tools::build_tokenizer(source, format);
  draft->model.chat =
      tools::import_chat_format({template_of(format), "<s>"}, *draft->model.tokenizer, "auto");
  draft->model.end_tokens.clear();
  draft->finish_end_tokens();
  return open_bytes(write_model(*draft));
}

}  // namespace

const HostedModel& tool_model(const std::string& format) {
  static std::map<std::string, std::unique_ptr<HostedModel>> models;
  std::unique_ptr<HostedModel>& model = models[format];
  if (!model) model = make_tool_model(format);
  return *model;
}

void Said::add(const Step& step, const Request& request) {
  text += text_of(step);
  thought += thought_of(step);
  answer += answer_of(step);
  if (step.call_count > calls.size()) calls.push_back({request.tools[step.tool].name});
  if (step.arguments_size > 0) calls.back().arguments += arguments_of(step);
  if (step.has_token) tokens.push_back(step.token);
  stop = step.stop;
}

Request with_tools(const std::vector<thimble_tool>& tools) {
  Request request;
  request.max_tokens = 1000;
  request.allow_loops = true;
  request.tools = tools.data();
  request.tool_count = tools.size();
  return request;
}

// A request's bias is read in place, so it can be moved from one token of the script to the next.
Said say(const HostedModel& model, const Session& session, std::span<const Message> chat,
         Request request, std::string_view script) {
  std::vector<Token> tokens = model.tokenize(script, true);
  tokens.push_back(model.info().end_tokens[0]);
  thimble_bias bias{tokens[0], 100};
  request.logit_bias = &bias;
  request.logit_bias_count = 1;
  check(session.start(chat, request));
  Said said;
  for (Step step; said.stop == THIMBLE_STOP_NONE && !said.was_refused;) {
    bias.token = tokens[said.tokens.size()];
    check(session.step(step));
    said.was_refused = step.has_token && step.token != bias.token;
    if (!said.was_refused) said.add(step, request);
  }
  return said;
}

std::vector<MadeCall> whole_calls(const Session& session) {
  std::vector<MadeCall> calls;
  std::string buffer(8192, '\0');
  for (Call call; session.call(static_cast<uint32_t>(calls.size()), buffer, call).ok();) {
    calls.push_back({call.name, {call.arguments, call.arguments_size}});
  }
  return calls;
}

}  // namespace thimble::testing
