// pack, plan and doctor.
#include <iostream>

#include "backends/backend.hpp"
#include "tools/cli/encoder_commands.hpp"
#include "tools/cli/plan_report.hpp"
#include "tools/selftest/self_test.hpp"
#include "tools/util/format.hpp"
#include "tools/util/json.hpp"
#include "tools/util/output.hpp"
#include "tools/util/processors.hpp"

namespace thimble::tools {
namespace {

Plan checked_plan(const Setup& setup) {
  const Plan plan = setup.model().plan(setup.options());
  warn_of_harm(plan);
  if (setup.arena_bytes() != 0 && plan.arena_bytes > setup.arena_bytes()) {
    fail("the arena has too few bytes (needs ", plan.arena_bytes, ", has ", setup.arena_bytes(),
         ")");
  }
  return plan;
}

}  // namespace

void pack_command(const Flags& flags) {
  const PackFlags& pack = flags.pack;
  std::string keep_text;
  for (const std::string& file : pack.keep_texts) keep_text += read_document(file) + '\n';
  const std::string calibration_text = pack.calibrate.empty() ? "" : read_document(pack.calibrate);
  pack_to_file(flags.runtime.model, flags.output,
               {.weights = pack.weights.c_str(),
                .fit_bytes = fit_of(flags.runtime).value_or(Fit{}).bytes,
                .fit_context = flags.runtime.context,
                .vocabulary = pack.vocabulary,
                .keep_text = as_text(keep_text),
                .calibration_text = as_text(calibration_text),
                .chat_format = pack.chat_format.c_str(),
                .conditioning = pack.conditioning.c_str(),
                .backend = flags.runtime.backend.c_str(),
                .threads = flags.runtime.threads,
                .batch = flags.runtime.batch,
                .tokenizer = flags.runtime.tokenizer.c_str()});
  if (file_starts_with(flags.output, posix::kEncoderOutput.signature)) {
    return print_packed_encoder(flags);
  }

  const HostedModel model(flags.output, Verify::kMetadata);
  Options shown;
  shown.context = flags.runtime.context;
  warn_of_harm(model.plan(shown));
  print_packed(model, shown, flags.json);
}

void plan_command(const Flags& flags) {
  const Setup setup(flags.runtime, Verify::kMetadata);
  const Plan plan = checked_plan(setup);
  if (!flags.header_file.empty()) write_header(flags.header_file, setup, plan);
  if (flags.json) {
    print_json(plan_json(setup, plan));
  } else {
    print_plan(setup, plan);
  }
}

void doctor_command(const Flags& flags) {
  json::object backends;
  std::string text = join("thimble " THIMBLE_VERSION ", arithmetic ", core::kArithmeticId, ", ",
                          default_thread_count(), " threads by default\n", describe_system(), '\n');
  for (const core::BackendEntry& entry : core::built_backends()) {
    backends[entry.variant] = entry.runs_here();
    text += join("backend ", entry.variant,
                 entry.runs_here() ? ": runs here" : ": not on this processor",
                 entry.backend == core::find_backend("auto") ? " (the default)\n" : "\n");
  }
  json::object devices;
  std::vector<FoundDevice> found;
  for (const std::string_view name : kDeviceNames) {
    const FoundDevice& device = found.emplace_back(std::string(name), flags.runtime.array_images);
    devices[name] = {{"runs_here", device.handle != nullptr}, {"detail", device.detail}};
    text += join(
        "backend ", name,
        device.handle ? ": runs here, if asked for: " : ": cannot be used: ", device.detail, '\n');
  }
  json::object report = {
      {"version", THIMBLE_VERSION}, {"system", describe_system()},
      {"devices", devices},         {"arithmetic", core::kArithmeticId},
      {"backends", backends},       {"backend", core::find_backend("auto")->name}};
  if (!flags.json) std::cout << text << std::flush;
  if (!flags.runtime.model.empty()) {
    const Setup setup(flags.runtime);
    const Plan plan = checked_plan(setup);
    report["model"] = plan_json(setup, plan);
    if (!flags.json) {
      std::cout << "\nthe model's checksums are right\n";
      print_plan(setup, plan);
    }
  }
  if (flags.self_test) {
    SelfTest test;
    test.add_backends(flags.runtime.backend, found);
    test.finish(flags.json ? std::optional(report) : std::nullopt, std::cout);
  } else if (flags.json) {
    print_json(report);
  }
}

}  // namespace thimble::tools
