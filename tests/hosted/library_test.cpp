// The C API of thimble_hosted.h. The command's tests go through it too, and cover the hub.
#include <doctest/doctest.h>

#include <cstdlib>
#include <iostream>
#include <regex>
#include <thread>

#include "runtime/thimble_hosted.h"
#include "tests/support/runs.hpp"
#include "tools/schema/schema.hpp"

namespace thimble::testing {
namespace {

namespace fs = std::filesystem;
using OpenOptions = Sized<thimble_open_options>;
using Opened = std::unique_ptr<thimble_hosted, decltype(&thimble_hosted_close)>;

struct Answer {
  thimble_status status;
  std::string message;
};

template <typename Function, typename... Arguments>
Answer call(Function function, Arguments... arguments) {
  const thimble_failure* failure = nullptr;
  Answer answer = {function(arguments..., &failure), ""};
  CHECK((failure == nullptr ? THIMBLE_OK : failure->status) == answer.status);
  if (failure != nullptr) answer.message = failure->message;
  thimble_failure_free(failure);
  return answer;
}

Opened open_named(const Path& name, const thimble_open_options* options = nullptr) {
  thimble_hosted* hosted = nullptr;
  CHECK(call(thimble_hosted_open, name.c_str(), options, &hosted).message == "");
  return {hosted, thimble_hosted_close};
}

// A model's folder that is quick to pack, and a cache of its own. Nothing may be printed meanwhile.
struct Workplace {
  Workplace() : earlier(std::cerr.rdbuf(printed.rdbuf())) {
    fs::copy(fixture_path("llama"), source);
    put_file(source / "config.json",
             std::regex_replace(tools::read_bytes(source / "config.json"),
                                std::regex(R"(("max_position_embeddings": )\d+)"), "$01 64"));
    setenv("THIMBLE_CACHE", cache.c_str(), 1);
  }
  Workplace(const Workplace&) = delete;
  Workplace& operator=(const Workplace&) = delete;
  ~Workplace() {
    std::cerr.rdbuf(earlier);
    CHECK(printed.str() == "");
  }

  TempFolder folder;
  Path source = folder / "source";
  Path cache = folder / "cache";
  std::ostringstream printed;
  std::streambuf* earlier;
};

// Notes what it is told, and cancels once it has been asked often enough.
struct Recorder : Sized<thimble_observer> {
  explicit Recorder(size_t patient_for = SIZE_MAX) : patience(patient_for) {
    user = this;
    note = [](void* self, const char* text) { of(self).notes += text; };
    progress = [](void* self, const thimble_progress* made) {
      if (made->has_ended) of(self).stages.insert(made->stage);
      CHECK((made->share >= 0 && made->share <= 1));
    };
    is_cancelled = [](void* self) { return of(self).questions++ >= of(self).patience; };
  }

  static Recorder& of(void* self) {
    CHECK(static_cast<Recorder*>(self)->thread == std::this_thread::get_id());
    return *static_cast<Recorder*>(self);
  }

  size_t patience;
  size_t questions = 0;
  std::string notes;
  std::set<std::string> stages;
  std::thread::id thread = std::this_thread::get_id();
};

}  // namespace

TEST_CASE_FIXTURE(Workplace, "a folder is packed on first use, and only the observer hears of it") {
  Recorder first;
  OpenOptions options;
  options.observer = &first;
  options.threads = 2;
  const Opened opened = open_named(source, &options);
  CHECK(first.notes.starts_with("packing " + source.string()));
  CHECK(first.stages.contains("calibrating"));
  CHECK(Path(thimble_hosted_path(opened.get())).parent_path() == cache);
  CHECK(thimble_hosted_model(opened.get()) != nullptr);
  CHECK(thimble_hosted_encoder(opened.get()) == nullptr);

  Recorder second;
  options.observer = &second;
  open_named(source, &options);
  CHECK(second.notes == "");

  const Opened encoder = open_named(fixture_path("bert_embedder"));
  CHECK(thimble_hosted_encoder(encoder.get()) != nullptr);
  CHECK(thimble_hosted_model(encoder.get()) == nullptr);
}

TEST_CASE_FIXTURE(Workplace, "a pack that is cancelled at any point leaves no file" *
                                 doctest::skip(is_quick_run())) {
  OpenOptions options;
  Recorder whole;
  options.observer = &whole;
  open_named(source, &options);
  fs::remove_all(cache);
  core::Random random(1);
  for (int round = 0; round < 4 * test_scale(); ++round) {
    // The last question comes after the pack, as its file is verified.
    Recorder impatient(below(whole.questions - 1, random));
    options.observer = &impatient;
    thimble_hosted* hosted = nullptr;
    CHECK(call(thimble_hosted_open, source.c_str(), &options, &hosted).status == THIMBLE_CANCELLED);
    CHECK(hosted == nullptr);
    CHECK(impatient.questions == impatient.patience + 1);
    CHECK(fs::is_empty(cache));
  }
}

TEST_CASE_FIXTURE(Workplace, "the wait for another writer can be cancelled") {
  const Path output = folder / "model.thimble";
  const tools::OutputFile other(output, posix::kModelOutput);
  Recorder impatient(3);
  Sized<thimble_pack_options> options;
  options.observer = &impatient;
  CHECK(call(thimble_pack, source.c_str(), output.c_str(), &options).status == THIMBLE_CANCELLED);
}

TEST_CASE_FIXTURE(Workplace, "threads that open one new model at once all get it" *
                                 doctest::skip(is_quick_run())) {
  std::array<std::string, 3> paths;
  {
    std::vector<std::jthread> threads;
    threads.reserve(paths.size());
    for (std::string& path : paths) {
      threads.emplace_back([&] {
        if (const Opened opened = open_named(source)) path = thimble_hosted_path(opened.get());
      });
    }
  }
  CHECK(fs::exists(paths[0]));
  CHECK(std::ranges::count(paths, paths[0]) == 3);
}

TEST_CASE_FIXTURE(Workplace, "a model that is open may be packed again, but its source stays" *
                                 doctest::skip(is_quick_run())) {
  const Path output = folder / "model.thimble";
  Sized<thimble_pack_options> options;
  options.weights = "quick";
  CHECK(call(thimble_pack, source.c_str(), output.c_str(), &options).message == "");
  const Opened opened = open_named(output);
  CHECK(call(thimble_pack, source.c_str(), output.c_str(), &options).message == "");
  const Path config = source / "config.json";
  CHECK(call(thimble_pack, source.c_str(), config.c_str(), &options).message ==
        config.string() + " exists and is not a model file; remove it or choose another name");
}

TEST_CASE_FIXTURE(Workplace, "a program's locale changes neither a copy's name nor its bytes" *
                                 doctest::skip(is_quick_run())) {
  struct German : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const auto packed = [&] {
    fs::remove_all(cache);
    const Path path = thimble_hosted_path(open_named(source).get());
    return std::pair(path, tools::read_bytes(path));
  };
  const auto usual = packed();
  std::locale::global(std::locale(std::locale::classic(), new German));
  const bool is_same = packed() == usual;
  std::locale::global(std::locale::classic());
  CHECK(is_same);
}

TEST_CASE_FIXTURE(Workplace, "a failure has its status and its whole message") {
  thimble_hosted* hosted = nullptr;
  const std::string missing = folder / std::string(200, 'a') / (std::string(200, 'b') + ".thimble");
  const Answer answer = call(thimble_hosted_open, missing.c_str(), nullptr, &hosted);
  CHECK(answer.status == THIMBLE_SYSTEM);
  CHECK(answer.message == missing + ": the file cannot be opened: No such file or directory");
  CHECK(thimble_hosted_open(missing.c_str(), nullptr, &hosted, nullptr) == THIMBLE_SYSTEM);
  CHECK(call(thimble_hosted_open, nullptr, nullptr, &hosted).status == THIMBLE_INVALID_ARGUMENT);
  CHECK(call(thimble_hosted_open, "a", nullptr, nullptr).status == THIMBLE_INVALID_ARGUMENT);

  OpenOptions options;
  options.kind = THIMBLE_KIND_ENCODER;
  CHECK(call(thimble_hosted_open, source.c_str(), &options, &hosted)
            .message.starts_with(source.string() + " is not an encoder"));
  options.kind = 7;
  CHECK(call(thimble_hosted_open, "a", &options, &hosted).status == THIMBLE_BAD_SETTING);
  options.struct_size = 0;
  CHECK(call(thimble_hosted_open, "a", &options, &hosted).status == THIMBLE_INVALID_ARGUMENT);

  const Path output = folder / "out.thimble";
  for (const auto setting : {&thimble_pack_options::weights, &thimble_pack_options::chat_format,
                             &thimble_pack_options::conditioning}) {
    Sized<thimble_pack_options> wrong;
    wrong.*setting = "other";
    CHECK(call(thimble_pack, source.c_str(), output.c_str(), &wrong).status == THIMBLE_BAD_SETTING);
  }
  CHECK(!fs::exists(output));
}

TEST_CASE("a schema's text compiles to the command's table, or is refused") {
  const std::string schema = R"({"type": "object", "properties": {"on": {"type": "boolean"}}})";
  thimble_grammar grammar{};
  CHECK(call(thimble_compile_schema, schema.data(), schema.size(), &grammar).message == "");
  CHECK(std::ranges::equal(std::span(grammar.words, grammar.count),
                           tools::compile_schema(tools::JsonDocument(schema, "schema").root())));
  thimble_grammar_free(&grammar);

  const std::string remote = R"({"type": "object", "properties": {"a": {"$ref": "other.json"}}})";
  const Answer strict =
      call(thimble_compile_arguments, remote.data(), remote.size(), true, &grammar);
  CHECK(strict.message.find("$ref") != std::string::npos);
  CHECK(grammar.words == nullptr);
  CHECK(call(thimble_compile_arguments, remote.data(), remote.size(), false, &grammar).message ==
        "");
  CHECK(grammar.count > 0);
  thimble_grammar_free(&grammar);

  for (size_t size = 0; size < schema.size(); ++size) {
    CHECK(call(thimble_compile_schema, schema.data(), size, &grammar).status != THIMBLE_OK);
  }
}

}  // namespace thimble::testing
