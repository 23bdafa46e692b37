// What `pack` refuses, and that it says why.
#include <doctest/doctest.h>

#include "tests/support/runs.hpp"
#include "tools/import/chat_template.hpp"
#include "tools/import/gguf_model.hpp"
#include "tools/import/hf_model.hpp"
#include "tools/import/tokenizer_builder.hpp"
#include "tools/util/format.hpp"

namespace thimble::testing {
namespace {

// The message, after one text in one file of a fixture is replaced.
std::string refusal(const char* file, const std::string& from, const std::string& to,
                    const char* architecture = "qwen2") {
  const TempFolder folder;
  std::filesystem::copy(fixture_path(architecture), folder / "");
  std::string text = tools::read_bytes(folder / file);
  REQUIRE(text.find(from) != std::string::npos);
  put_file(folder / file, from.empty() ? to : text.replace(text.find(from), from.size(), to));
  try {
    write_model(*tools::import_hf_model(folder / ""));
  } catch (const tools::Failure& failure) {
    return failure.what();
  }
  return "accepted";
}

doctest::String said(const std::string& text) { return text.c_str(); }

}  // namespace

TEST_CASE("an unsupported or self-contradicting config is refused by name") {
  const auto config = [](const std::string& from, const std::string& to) {
    return said(refusal("config.json", from, to));
  };
  CHECK(config(R"("qwen2")", R"("mamba")") ==
        doctest::Contains(R"("mamba", an unsupported architecture)"));
  CHECK(config(R"("silu")", R"("gelu")") == doctest::Contains("hidden_act"));
  CHECK(config(R"("default")", R"("yarn")") == doctest::Contains("yarn"));
  CHECK(config(R"("use_sliding_window": false)", R"("use_sliding_window": true)") ==
        doctest::Contains("use_sliding_window"));
  CHECK(config(R"("head_dim": 64)", R"("head_dim": 81)") == doctest::Contains("head size"));
  CHECK(config(R"("hidden_size": 64)", R"("hidden_size": 128)") ==
        doctest::Contains("but config.json implies"));
  CHECK(config(R"("hidden_size": 64)", R"("hidden_size": "64")") ==
        doctest::Contains("hidden_size must be a number"));
  CHECK(config(R"("num_hidden_layers": 2)", R"("num_hidden_layers": 3)") ==
        doctest::Contains("lack the tensor model.layers.2"));
  CHECK(config(R"("num_hidden_layers": 2)", R"("num_hidden_layers": 1)") ==
        doctest::Contains("gives no use"));
  CHECK(config("{", "{\n\n// a comment") == doctest::Contains("on line 3"));
  CHECK(config("}", "") == doctest::Contains("not valid JSON"));
  CHECK(config("{", "\xEF\xBB\xBF{\r\n") == "accepted");
}

TEST_CASE("experts, Mamba layers and attention in both directions are refused by name") {
  const auto config = [](const char* family, const std::string& from, const std::string& to) {
    return said(refusal("config.json", from, to, family));
  };
  CHECK(config("gemma4", R"("enable_moe_block": false)", R"("enable_moe_block": true)") ==
        doctest::Contains("enable_moe_block asks for a mixture of experts"));
  CHECK(config("granite4", R"("num_local_experts": 0)", R"("num_local_experts": 8)") ==
        doctest::Contains("num_local_experts asks for a mixture of experts"));
  CHECK(config("granite4", R"("attention")", R"("mamba")") == doctest::Contains(R"("mamba")"));
  CHECK(config("gemma4", R"("vision")", R"("all")") == doctest::Contains("use_bidirectional"));
  CHECK(config("gemma4", R"("num_kv_shared_layers": 2)", R"("num_kv_shared_layers": 3)") ==
        doctest::Contains("needs an earlier attention layer"));
}

TEST_CASE("Gemma 4's sizes are read as Google publishes them, and as transformers saves them") {
  const TempFolder folder;
  std::filesystem::copy(fixture_path("gemma4_dense"), folder / "");
  std::string config = tools::read_bytes(folder / "config.json");
  for (const std::string key : {"global_head_dim", "num_global_key_value_heads"}) {
    config.insert(config.find('"' + key) + 1, "not_");
  }
  config.insert(config.find(R"("head_dim")"),
                R"("per_layer_config": {"01": {"head_dim": 128, "num_key_value_heads": 1}},)");
  put_file(folder / "config.json", config);
  CHECK(write_model(*tools::import_hf_model(folder / "")) ==
        write_model(*tools::import_hf_model(fixture_path("gemma4_dense"))));
}

TEST_CASE("Gemma's turn markers are control tokens, however a GGUF file types them") {
  const TempFolder folder;
  std::string bytes = tools::read_bytes(fixture_path("gemma3/model.gguf"));
  const std::string key = "tokenizer.ggml.token_type";
  const size_t types = bytes.find(key) + key.size() + 16;  // two types and a count come first
  const core::Vocabulary& whole = fixture_model("gemma3/model.gguf").inside().vocabulary;
  int changed = 0;
  for (const Token token : whole.control) {
    if (!whole.spelling(token).ends_with("_of_turn>")) continue;
    changed += std::exchange(bytes[types + size_t{4} * token], '\x01') == '\x03' ? 1 : 0;
  }
  REQUIRE(changed == 2);
  put_file(folder / "model.gguf", bytes);
  CHECK(write_model(*tools::import_gguf_model(folder / "model.gguf")) ==
        write_model(*tools::import_gguf_model(fixture_path("gemma3/model.gguf"))));
}

TEST_CASE("an unknown pre-tokenizer or normalizer is refused by name") {
  CHECK(said(refusal("tokenizer.json", R"("Split")", R"("Metaspace")")) ==
        doctest::Contains("pre_tokenizer is not supported: Metaspace"));
  CHECK(said(refusal("tokenizer.json", R"(|\\p{N}|)", R"(|\\p{N}{1,4}|)")) ==
        doctest::Contains("{1,4}"));
  CHECK(said(refusal("tokenizer.json", R"("NFC")", R"("NFKC")")) == doctest::Contains("NFKC"));
  CHECK(said(refusal("tokenizer.json", R"("byte_fallback":false)", R"("byte_fallback":true)")) ==
        doctest::Contains("byte_fallback"));
  CHECK(said(refusal("tokenizer.json", R"("id":2,)", R"("id":500,)")) ==
        doctest::Contains("from 0 to 499"));
}

TEST_CASE("a chat template that renders anything else is refused, with a way forward" *
          doctest::skip(is_quick_run())) {
  const auto edited = [](const std::string& from, const std::string& to) {
    return said(refusal("tokenizer_config.json", from, to));
  };
  CHECK(edited("message.content", "message.content | wordwrap") == doctest::Contains("`wordwrap`"));
  CHECK(edited("message.content", "(loop.index ~ message.content)") ==
        doctest::Contains("--chat-format none"));
  CHECK(edited("message.content", "message.content.replace('&', '&amp;')") ==
        doctest::Contains("&amp;"));
  CHECK(edited("{%- for", "{%- if tools %}{{ tools | tojson }}{%- endif %}{%- for") == "accepted");
  CHECK(edited("{%- for", "{%- macro f() %}{{ f() }}{% endmacro %}{{ f() }}{%- for") ==
        doctest::Contains("too deeply"));
  CHECK(
      edited(
          "{%- for",
          "{%- for a in range(4000) %}{% for b in range(4000) %}{% endfor %}{% endfor %}{%- for") ==
      doctest::Contains("too long"));
  CHECK(edited("{%- for", "{{ " + std::string(5000, '(') + "{%- for") ==
        doctest::Contains("not recognised"));
}

TEST_CASE("no merge makes a control token") {
  using Kind = tools::Piece::Kind;
  const tools::TokenizerSource source{
      {},
      {{"a", Kind::kNormal}, {"aa", Kind::kNormal}, {"aaa", Kind::kControl}},
      {{"a", "a"}, {"aa", "a"}}};
  CHECK(tools::build_tokenizer(source, "test")->merge_results == std::vector<uint32_t>{1});
}

TEST_CASE("turn markers that are typed as normal tokens become control tokens") {
  const auto draft = tools::import_hf_model(fixture_path("qwen2"), "none");
  schema::TokenizerT& tokenizer = *draft->model.tokenizer;
  const Token turn_end = tools::control_token(tokenizer, "<|im_end|>");
  tokenizer.control.clear();
  const tools::ChatTemplate given{tools::read_bytes(fixture_path("templates/chatml.jinja"))};
  const auto chat = tools::import_chat_format(given, tokenizer, "auto");
  CHECK(chat->style == schema::ChatStyle::ChatMl);
  CHECK(chat->turn_end == turn_end);
  CHECK(tokenizer.control.size() == 2);
}

TEST_CASE("a format that is named needs no template, but needs its markers") {
  const auto format = [](const char* family, const char* choice) {
    return std::string(
        open_bytes(write_model(*tools::import_hf_model(fixture_path(family), choice)))
            ->info()
            .chat_format);
  };
  CHECK(format("lfm2", "auto") == "lfm2");
  CHECK(format("lfm2", "lfm2.5") == "lfm2.5");
  CHECK(format("gemma3", "none") == "none");
  CHECK_THROWS_WITH(format("gemma3", "llama3"), doctest::Contains("<|start_header_id|>"));
}

TEST_CASE("a text model inside one for images is found, and the rest is left") {
  const TempFolder folder;
  std::filesystem::copy(fixture_path("qwen3_5"), folder / "");
  put_file(folder / "config.json", R"({"model_type": "qwen3_5", "text_config": )" +
                                       tools::read_bytes(folder / "config.json") + "}");
  const std::string weights = tools::read_bytes(folder / "model.safetensors");
  const auto size =
      static_cast<size_t>(core::load<uint64_t>(std::as_bytes(std::span(weights)).data()));
  std::string header = weights.substr(8, size);
  for (size_t at = 0; (at = header.find("\"model.", at)) != std::string::npos; at += 7) {
    if (header.compare(at + 7, 8, "language") != 0) header.insert(at + 7, "language_model.");
  }
  header.insert(1, R"("model.visual.x": {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]},)");
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  put_file(folder / "model.safetensors",
           std::string(length.begin(), length.end()) + header + weights.substr(8 + size));
  CHECK(write_model(*tools::import_hf_model(folder / "")) ==
        write_model(*tools::import_hf_model(fixture_path("qwen3_5"))));
}

TEST_CASE("a GGUF file that is cut, oversized or self-contradicting is refused with the cause") {
  const std::string whole = tools::read_bytes(fixture_path("llama3/model.gguf"));
  const auto outcome = [](const std::string& bytes) {
    const TempFolder folder;
    put_file(folder / "model.gguf", bytes);
    try {
      write_model(*tools::import_gguf_model(folder / "model.gguf"));
    } catch (const tools::Failure& failure) {
      return said(failure.what());
    }
    return said("accepted");
  };
  // Overwrites what follows `skip` bytes after a text.
  const auto patched = [&](const std::string& after, size_t skip, const std::string& bytes) {
    return outcome(
        std::string(whole).replace(whole.find(after) + after.size() + skip, bytes.size(), bytes));
  };
  CHECK(outcome(whole) == "accepted");
  for (const size_t size : {size_t{0}, size_t{6}, size_t{30}, size_t{4000}, whole.size() - 64}) {
    CHECK(outcome(whole.substr(0, size)) == doctest::Contains("cut short"));
  }
  CHECK(outcome("version https://git-lfs.github.com/spec/v1\n") ==
        doctest::Contains("git lfs pull"));
  CHECK(outcome("<!doctype html>") == doctest::Contains("not a GGUF file"));
  CHECK(patched("GGUF", 0, "\x01") == doctest::Contains("version 1"));
  CHECK(patched("GGUF", 9, "\x7F") == doctest::Contains("tensors, which is too many"));
  CHECK(patched("tokenizer.ggml.tokens", 14, "\x7F") == doctest::Contains("too many"));
  CHECK(patched("general.architecture", 12, "mamba") ==
        doctest::Contains(R"("mamba", an unsupported)"));
  CHECK(patched("tokenizer.ggml.pre", 12, "x") ==
        doctest::Contains(R"("xlama-bpe", a pre-tokenizer)"));
  CHECK(patched("llama.block_count", 4, "\x03") == doctest::Contains("lacks the tensor blk.2"));
  CHECK(patched("llama.block_count", 4, "\x01") == doctest::Contains("give no use"));
  CHECK(patched("llama.embedding_length", 4, "\x20") == doctest::Contains("settings imply"));
  CHECK(patched("blk.0.attn_q.weight", 10, "\x7F") == doctest::Contains("impossible shape"));
  CHECK(patched("blk.0.attn_q.weight", 20, "\x15") == doctest::Contains("has the type IQ3_S"));
  CHECK(patched("blk.0.attn_q.weight", 24, std::string(4, '\0')) == doctest::Contains("overlaps"));
}

TEST_CASE("weights that are cut, are a Git LFS pointer or are not finite are refused") {
  const std::string whole = tools::read_bytes(fixture_path("qwen2") / "model.safetensors");
  const auto weights = [](const std::string& bytes) {
    return said(refusal("model.safetensors", "", bytes));
  };
  for (const size_t size : {size_t{0}, size_t{5}, size_t{100}, whole.size() - 1}) {
    CHECK(weights(whole.substr(0, size)) == doctest::Contains("cut short"));
  }
  CHECK(weights("version https://git-lfs.github.com/spec/v1\n") ==
        doctest::Contains("git lfs pull"));
  CHECK(weights(whole.substr(0, whole.size() - 2) + "\xFF\x7F") == doctest::Contains("not finite"));
  CHECK(said(refusal("model.safetensors", R"("F16")", R"("I16")")) ==
        doctest::Contains("the type I16"));
  CHECK(said(refusal("model.safetensors.index.json", R"("model-0)", R"("../model-0)", "llama")) ==
        doctest::Contains("same folder"));
}

TEST_CASE("sampling defaults are the model's") {
  const TempFolder folder;
  std::filesystem::copy(fixture_path("qwen3"), folder / "");
  put_file(
      folder / "generation_config.json",
      R"({"do_sample": true, "temperature": 0.25, "top_k": 20, "repetition_penalty": 1.5, "eos_token_id": [0, 7]})");
  const auto model = open_bytes(write_model(*tools::import_hf_model(folder / "")));
  Request request;
  check(model->api().defaults(request));
  CHECK(std::array{request.temperature, request.top_p, request.repetition_penalty} ==
        std::array{0.25F, 1.0F, 1.5F});
  CHECK(request.top_k == 20);
  CHECK(std::ranges::equal(model->inside().end_tokens, std::array<Token, 3>{0, 2, 7}));
}

TEST_CASE("sizes are read in the usual spellings") {
  CHECK(tools::parse_byte_size("4097") == 4097);
  CHECK(tools::parse_byte_size("64M") == 64U << 20U);
  CHECK(tools::parse_byte_size("1.5 KiB") == 1536);
  CHECK(tools::parse_byte_size("2gb") == 2000000000);
  for (const char* bad : {"", "M", "-1", "0", "12Q", "1e3", "nan", "1,5M"}) {
    CHECK_THROWS_AS(tools::parse_byte_size(bad), tools::UsageError);
  }
}

}  // namespace thimble::testing
