#include "tools/cli/library.hpp"

#include "tools/hosted/opened.hpp"
#include "tools/util/console.hpp"

namespace thimble::tools {
namespace {

// Calls a function of the hosted library, and adds its last argument.
template <typename Function, typename... Arguments>
void call_library(Function function, Arguments... arguments) {
  const thimble_failure* failure = nullptr;
  if (function(arguments..., &failure) == THIMBLE_OK) return;
  const std::unique_ptr<const thimble_failure, decltype(&thimble_failure_free)> owned(
      failure, thimble_failure_free);
  if (failure->status == THIMBLE_BAD_SETTING) throw UsageError(failure->message);
  throw Failure(failure->message, failure->status);
}

// The command looks inside models, so it takes them out of their handle.
thimble_hosted open_by_name(const std::string& name, thimble_open_options options) {
  options.struct_size = sizeof options;
  options.observer = &kConsole;
  thimble_hosted* hosted = nullptr;
  call_library(thimble_hosted_open, name.c_str(), &options, &hosted);
  thimble_hosted opened = std::move(*hosted);
  thimble_hosted_close(hosted);
  return opened;
}

}  // namespace

std::unique_ptr<HostedModel> open_model(const std::string& name, const std::string& tokenizer,
                                        uint32_t threads, Verify verify,
                                        const std::optional<Fit>& fit) {
  return open_by_name(name, {.kind = THIMBLE_KIND_LANGUAGE,
                             .threads = threads,
                             .fit_bytes = fit ? fit->bytes : 0,
                             .fit_context = fit ? fit->context : 0,
                             .skip_weights = verify == Verify::kMetadata,
                             .tokenizer = tokenizer.c_str()})
      .model;
}

std::unique_ptr<HostedEncoder> open_encoder(const std::string& name) {
  return open_by_name(name, {.kind = THIMBLE_KIND_ENCODER}).encoder;
}

void pack_to_file(const std::string& name, const std::string& output,
                  thimble_pack_options options) {
  options.struct_size = sizeof options;
  options.observer = &kConsole;
  call_library(thimble_pack, name.c_str(), output.c_str(), &options);
}

}  // namespace thimble::tools
