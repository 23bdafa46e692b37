// The hosted library: packing a model.
#include <map>

#include "runtime/api/encoder_calls.hpp"
#include "tools/encoder/bert.hpp"
#include "tools/hosted/boundary.hpp"
#include "tools/hub/resolve.hpp"
#include "tools/import/chat_template.hpp"
#include "tools/util/output.hpp"
#include "tools/util/spelling.hpp"

namespace thimble::tools {
namespace {

std::string setting_or(const char* setting, const char* usual) {
  return setting != nullptr && *setting != '\0' ? setting : usual;
}

std::string checked_text(thimble_text given, std::string_view what) {
  std::string_view text;
  check(core::read_text(given, text), what);
  if (is_blank(text)) throw UsageError(join(what, " is blank"));
  return std::string(text);
}

Remedies remedies_named(const std::string& name) {
  const std::map<std::string, Remedies> remedies = {{"none", Remedies::kNone},
                                                    {"centre", Remedies::kCentre},
                                                    {"first-token", Remedies::kFirstToken},
                                                    {"all", Remedies::kAll}};
  if (remedies.contains(name)) return remedies.at(name);
  throw UsageError(join("the conditioning is none, centre, first-token or all, and not ", name));
}

std::string chat_format_of(const thimble_pack_options& given) {
  std::string name = setting_or(given.chat_format, "auto");
  const std::vector<std::string> choices = chat_choices();
  if (std::ranges::count(choices, name) > 0) return name;
  throw UsageError(join("the chat format is one of ", with_commas(choices), ", and not ", name));
}

PackOptions pack_options_of(const thimble_pack_options& given) {
  PackOptions options;
  options.backend = setting_or(given.backend, "auto");
  if (std::ranges::count(kDeviceNames, options.backend) > 0) {
    throw UsageError("a model is packed on a CPU backend, and then runs on any backend");
  }
  check_cpu_backend(options.backend);
  options.batch = given.batch;
  options.threads = threads_or_default(given.threads);
  if (const std::string weights = setting_or(given.weights, ""); !weights.empty()) {
    options.weights = WeightSetting::parse(weights);
  }
  if (given.fit_bytes != 0) options.fit = {given.fit_bytes, given.fit_context};
  options.vocabulary = given.vocabulary;
  if (given.keep_text.size != 0) {
    if (given.vocabulary == 0) throw UsageError("a text to keep needs a size of vocabulary");
    options.keep_text = checked_text(given.keep_text, "the text to keep");
  }
  if (given.calibration_text.size != 0) {
    options.calibration_text = checked_text(given.calibration_text, "the text to calibrate on");
  }
  options.remedies = remedies_named(setting_or(given.conditioning, "all"));
  return options;
}

void pack_named(const std::string& name, const Path& output, const thimble_pack_options& given) {
  const PackOptions options = pack_options_of(given);
  const std::string chat_format = chat_format_of(given);
  // An output that neither kind of model could have is refused before any download.
  if (!file_starts_with(output, posix::kEncoderOutput.signature)) {
    check_output(output, posix::kModelOutput);
  }
  const Path tokenizer = setting_or(given.tokenizer, "");
  if (!tokenizer.empty() || !is_encoder(name)) {
    check_output(output, posix::kModelOutput);
    return pack_model(name, tokenizer, chat_format, options, output);
  }
  if (options.vocabulary != 0 || options.calibration_text || chat_format != "auto" ||
      options.remedies != Remedies::kAll || options.fit || given.fit_context != 0) {
    throw UsageError(name + " is an encoder, whose only setting is --weights");
  }
  const core::WeightType weights = encoder_weights(setting_or(given.weights, ""));
  check_output(output, posix::kEncoderOutput);
  pack_encoder_model(name, weights, output);
}

}  // namespace
}  // namespace thimble::tools

using namespace thimble::tools;  // NOLINT(google-build-using-namespace)

thimble_status thimble_pack(const char* name, const char* output,
                            const thimble_pack_options* options, const thimble_failure** failure) {
  return run_call(failure, [&] {
    const auto given = read_or_default(options);
    const Observing observing(read_or_default(given.observer));
    pack_named(required_name(name, "the model's name"), required_name(output, "the output's name"),
               given);
  });
}
