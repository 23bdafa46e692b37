// thimble._native, which thimble/_native.pyi describes. Arguments are copied while the GIL is held,
// and the work is done without it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "tools/python/native/job.hpp"
#include "tools/python/native/reply.hpp"

namespace thimble::python {
namespace {

namespace nb = nanobind;

// Python ends a daemon thread that asks for the GIL during the interpreter's exit, by unwinding its
// stack. That would abort in a destructor, and release objects without the GIL, so the thread
// sleeps here for good, as it does from Python 3.14 on.
void take_gil(PyThreadState* state) {
  struct Sleeper {
    ~Sleeper() {
      while (is_being_ended) pause();
    }
    volatile bool is_being_ended = true;
  } sleeper;
  PyEval_RestoreThread(state);
  sleeper.is_being_ended = false;
}

template <typename Work>
auto without_gil(Work work) {
  struct Released {
    ~Released() noexcept(false) { take_gil(state); }
    PyThreadState* state = PyEval_SaveThread();
  } const released;
  return work();
}

// Python's objects hold these. A shared_ptr that nanobind made would need the GIL to be let go.
template <typename Object>
struct Handle {
  std::shared_ptr<Object> object;
};

std::string copy_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
nb::bytes as_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

// A message may quote a file's name, or a file, that is not UTF-8.
nb::object as_readable(const std::string& text) {
  PyObject* made = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

// They are never freed.
struct ErrorTypes {
  PyObject* any;
  PyObject* too_long;
  PyObject* damaged;
  PyObject* network;

  [[nodiscard]] PyObject* of(thimble_status status) const {
    if (status == THIMBLE_CONTEXT_FULL || status == THIMBLE_INPUT_TOO_LONG) return too_long;
    if (status == THIMBLE_BAD_SETTING) return PyExc_ValueError;
    if (status == THIMBLE_DAMAGED) return damaged;
    return status == THIMBLE_NETWORK ? network : any;
  }
};

void bind_errors(nb::module_& module) {
  const auto add = [&](const std::string& name, PyObject* base, const char* text) {
    PyObject* type = PyErr_NewExceptionWithDoc(("thimble." + name).c_str(), text, base, nullptr);
    if (type == nullptr) throw nb::python_error();
    module.attr(name.c_str()) = nb::handle(type);
    return type;
  };
  static ErrorTypes types;
  types.any = add("Error", PyExc_Exception, "Thimble could not do what was asked.");
  types.too_long = add("TooLongError", types.any, "A text has more tokens than fit.");
  types.damaged = add("DamagedError", types.any, "A file is cut short, or fails its checksums.");
  types.network = add("NetworkError", types.any, "The hub is busy, or out of reach.");
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      PyErr_SetObject(types.of(error.status), as_readable(error.what()).ptr());
    }
  });
}

void bind_job(nb::module_& module) {
  nb::enum_<Report::Kind>(module, "ReportKind")
      .value("NOTE", Report::Kind::kNote)
      .value("WARNING", Report::Kind::kWarning)
      .value("PROGRESS", Report::Kind::kProgress)
      .value("END_OF_STAGE", Report::Kind::kEndOfStage);
  nb::class_<Report>(module, "Report")
      .def_ro("kind", &Report::kind)
      .def_prop_ro("text", [](const Report& report) { return as_readable(report.text); })
      .def_ro("share", &Report::share)
      .def_ro("seconds_left", &Report::seconds_left);

  const auto to_python = []<typename Result>(Result result) {
    if constexpr (std::is_same_v<Result, std::monostate>) {
      return nb::object(nb::none());
    } else {
      return nb::cast(Handle<typename Result::element_type>{std::move(result)});
    }
  };
  nb::class_<Job>(module, "Job")
      .def("wait",
           [](const Job& job, uint16_t milliseconds) {
             return without_gil([&] { return job.wait(milliseconds); });
           })
      .def("take_reports", &Job::take_reports)
      .def("take_result", [=](const Job& job) { return std::visit(to_python, job.take_result()); })
      .def("cancel", &Job::cancel);
  Py_AtExit(Job::end_all);
}

template <typename Opened>
Job* start_opening(const OpenSettings& settings) {
  return new Job(
      [=](const thimble_observer& observer) { return make_bound<Opened>(settings, observer); });
}

// `strict` is for a tool's parameters, and None for a whole reply.
Job* start_compiling(const std::string& schema, std::optional<bool> strict) {
  return new Job([=](const thimble_observer&) {
    auto grammar = std::make_shared<Grammar>();
    if (strict) {
      call_hosted(thimble_compile_arguments, schema.data(), schema.size(), *strict, grammar.get());
    } else {
      call_hosted(thimble_compile_schema, schema.data(), schema.size(), grammar.get());
    }
    return grammar;
  });
}

Job* start_packing(const nb::bytes& name, const nb::bytes& output, const std::string& weights,
                   uint64_t fit_bytes, uint32_t fit_context, uint32_t vocabulary,
                   const std::string& keep_text, const std::string& calibration_text,
                   const std::string& chat_format, uint32_t threads, const nb::bytes& tokenizer) {
  return new Job([=, source = copy_of(name), path = copy_of(output),
                  tokenizer_path = copy_of(tokenizer)](const auto& observer) {
    const thimble_pack_options options = {
        .struct_size = sizeof options,
        .weights = c_string(weights, "weights"),
        .fit_bytes = fit_bytes,
        .fit_context = fit_context,
        .vocabulary = vocabulary,
        .keep_text = {keep_text.data(), keep_text.size()},
        .calibration_text = {calibration_text.data(), calibration_text.size()},
        .chat_format = c_string(chat_format, "chat_format"),
        .threads = threads,
        .observer = &observer,
        .tokenizer = c_string(tokenizer_path, "tokenizer")};
    call_hosted(thimble_pack, c_string(source, "the name"), c_string(path, "the output"), &options);
    return std::monostate();
  });
}

void bind_hosted_calls(nb::module_& module) {
  const nb::class_<Handle<Grammar>> grammar(module, "Grammar");
  module.def("open_model",
             [](const nb::bytes& name, uint32_t threads, uint32_t context, const std::string& kv) {
               return start_opening<LanguageModel>({copy_of(name), threads, context, kv});
             });
  module.def("open_encoder", [](const nb::bytes& name, uint32_t threads) {
    return start_opening<Encoder>({copy_of(name), threads});
  });
  module.def("compile_schema",
             [](const std::string& schema) { return start_compiling(schema, std::nullopt); });
  module.def("compile_arguments",
             [](const std::string& schema) { return start_compiling(schema, false); });
  module.def("pack", start_packing);
}

void bind_request(nb::module_& module) {
  nb::class_<RequestSpec>(module, "Request")
      .def(nb::init<>())
      .def_rw("messages", &RequestSpec::messages)
      .def_rw("raw", &RequestSpec::raw)
      .def_rw("max_tokens", &RequestSpec::max_tokens)
      .def_rw("temperature", &RequestSpec::temperature)
      .def_rw("top_k", &RequestSpec::top_k)
      .def_rw("top_p", &RequestSpec::top_p)
      .def_rw("min_p", &RequestSpec::min_p)
      .def_rw("repetition_penalty", &RequestSpec::repetition_penalty)
      .def_rw("presence_penalty", &RequestSpec::presence_penalty)
      .def_rw("frequency_penalty", &RequestSpec::frequency_penalty)
      .def_rw("logit_bias", &RequestSpec::logit_bias)
      .def_rw("seed", &RequestSpec::seed)
      .def_rw("stop", &RequestSpec::stop)
      .def_rw("thinking", &RequestSpec::thinking)
      .def_rw("drop_old_turns", &RequestSpec::drop_old_turns)
      .def_rw("allow_loops", &RequestSpec::allow_loops)
      .def_rw("will_resume", &RequestSpec::will_resume)
      .def_rw("logprobs", &RequestSpec::logprobs)
      .def_rw("top_logprobs", &RequestSpec::top_logprobs)
      .def_rw("choices", &RequestSpec::choices)
      .def_rw("may_call", &RequestSpec::may_call)
      .def_rw("must_call", &RequestSpec::must_call)
      .def("resume", [](RequestSpec& spec, const nb::bytes& saved) { spec.saved = copy_of(saved); })
      .def("set_grammar",
           [](RequestSpec& spec, const Handle<Grammar>& grammar) { spec.grammar = grammar.object; })
      .def("add_tool", [](RequestSpec& spec, const std::string& name, const std::string& text,
                          const std::string& parameters, const Handle<Grammar>& grammar) {
        spec.tools.push_back({name, text, parameters, grammar.object});
      });
}

void bind_reply(nb::module_& module) {
  nb::class_<ScoredToken>(module, "ScoredToken")
      .def_ro("token", &ScoredToken::token)
      .def_prop_ro("bytes", [](const ScoredToken& scored) { return as_bytes(scored.bytes); })
      .def_ro("logprob", &ScoredToken::logprob);
  nb::class_<Made>(module, "Step")
      .def_ro("stop", &Made::stop)
      .def_ro("answer", &Made::answer)
      .def_ro("thought", &Made::thought)
      .def_ro("scored", &Made::scored)
      .def_ro("logprob", &Made::logprob)
      .def_ro("prompt_tokens", &Made::prompt_tokens)
      .def_ro("reused_tokens", &Made::reused_tokens)
      .def_ro("generated_tokens", &Made::generated_tokens)
      .def_ro("dropped_messages", &Made::dropped_messages)
      .def_ro("skipped_bytes", &Made::skipped_bytes)
      .def_ro("calls", &Made::calls)
      .def_ro("choice_probabilities", &Made::choice_probabilities)
      .def_ro("choice", &Made::choice);
  nb::class_<Reply>(module, "Reply")
      .def("step", [](Reply& reply) { return without_gil([&] { return reply.step(); }); })
      .def("save", [](Reply& reply) { return as_bytes(without_gil([&] { return reply.save(); })); })
      .def("close", [](Reply& reply) { without_gil([&] { reply.close(); }); });
}

template <typename Opened>
nb::class_<Handle<Opened>> bind_closable(nb::module_& module, const char* name) {
  using Self = const Handle<Opened>&;
  return nb::class_<Handle<Opened>>(module, name)
      .def_prop_ro("path", [](Self self) { return as_bytes(self.object->path()); })
      .def("close", [](Self self) { without_gil([&] { self.object->close(); }); });
}

void bind_model(nb::module_& module) {
  using Self = const Handle<LanguageModel>&;
  bind_closable<LanguageModel>(module, "Model")
      .def_prop_ro("context", [](Self self) { return self.object->context(); })
      .def("tokenize",
           [](Self self, const std::string& text) {
             return without_gil([&] { return self.object->tokenize(text); });
           })
      .def("start", [](Self self, const RequestSpec& shared) {
        // Another thread may change Python's own.
        RequestSpec spec = shared;
        return without_gil([&] { return new Reply(self.object, std::move(spec)); });
      });
}

void bind_encoder(nb::module_& module) {
  using Self = const Handle<Encoder>&;
  using Texts = const std::vector<std::string>&;
  bind_closable<Encoder>(module, "Encoder")
      .def_prop_ro("dimensions", [](Self self) { return self.object->info().dimensions; })
      .def_prop_ro("max_tokens", [](Self self) { return self.object->info().max_tokens; })
      .def("embed",
           [](Self self, Texts texts) {
             return without_gil([&] { return self.object->embed(texts); });
           })
      .def("rerank", [](Self self, const std::string& question, Texts texts) {
        return without_gil([&] { return self.object->rerank(question, texts); });
      });
}

}  // namespace
}  // namespace thimble::python

NB_MODULE(_native, module) {
  using namespace thimble::python;  // NOLINT(google-build-using-namespace)
  // A daemon thread's objects are still alive at the end, through no fault.
  nanobind::set_leak_warnings(false);
  module.attr("version") = thimble_version();
  bind_errors(module);
  bind_job(module);
  bind_hosted_calls(module);
  bind_request(module);
  bind_reply(module);
  bind_model(module);
  bind_encoder(module);
}
