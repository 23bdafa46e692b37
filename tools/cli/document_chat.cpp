#include "tools/cli/document_chat.hpp"

#include <iostream>

#include "tools/cli/documents.hpp"
#include "tools/cli/encoder_commands.hpp"

namespace thimble::tools {

bool has_documents(const Flags& flags) {
  if (flags.documents.paths.empty() && flags.runtime.model.empty()) {
    throw UsageError("MODEL is required, unless there are --documents to answer from");
  }
  return !flags.documents.paths.empty();
}

Flags for_documents(Flags flags) {
  const bool has_model = !flags.runtime.model.empty();
  if (flags.documents.writes()) {
    if (!has_model) throw UsageError("--reply write needs a MODEL to write with");
    GenerateFlags& f = flags.generate;
    f.temperature = f.temperature.value_or(kWritingTemperature);
    if (f.max_tokens < 0) f.max_tokens = kWritingTokens;
  } else if (has_model || flags.generate.temperature || flags.prompt.system ||
             flags.prompt.system_file) {
    note(
        "replies are quoted from the documents; a model and its settings are used for them only "
        "with --reply write");
  }
  return flags;
}

void print_sources(std::span<const Source> sources) {
  size_t number = 0;
  for (const Source& source : sources) {
    std::string text = source.text;
    const size_t start = source.quote_offset;
    text.insert(start + source.quote.size(), "«").insert(start, "»");
    std::cout << "\n[" << ++number << "] " << source.file << (source.heading.empty() ? "" : ": ")
              << source.heading << "\n    ";
    for (const char byte : text) std::cout << byte << (byte == '\n' ? "    " : "");
    std::cout << '\n';
  }
  std::cout << std::flush;
}

DocumentChat::DocumentChat(const Flags& flags)
    : flags_(for_documents(flags)), threads_(thread_count(flags.runtime)) {
  if (flags_.documents.writes()) {
    model_.emplace(flags_);
  } else if (!flags_.generate.prefix_cache.empty() || !flags_.generate.logits_file.empty()) {
    throw UsageError("with --documents, --prefix-cache and --logits need --reply write");
  }
  Options options = encoder_options(flags_.runtime, threads_);
  std::unique_ptr<HostedIndex> index = open_documents(flags_.documents, options);
  options.context = flags_.documents.context;
  options.batch = flags_.documents.batch;
  answerer_ = std::make_unique<Answerer>(std::move(index), options, flags_.documents.answers);
}

Conversation* DocumentChat::writer_of(const Answer& answer) {
  return model_ && answer.is_answered ? &*model_ : nullptr;
}

std::string DocumentChat::reply_to(const Answer& answer) {
  Conversation* writer = writer_of(answer);
  return writer != nullptr ? writer->write_unseen(answer.prompt()) : answer.text;
}

bool DocumentChat::say(const std::string& question) {
  std::vector<std::string> asked = questions_;
  asked.push_back(question);
  const Answer answer = answerer().answer(asked);
  questions_ = std::move(asked);
  bool is_whole = true;
  if (Conversation* writer = writer_of(answer)) {
    is_whole = writer->say_alone(answer.prompt(), answer.fields(true));
  } else if (flags_.json) {
    json::object result = {{"text", answer.text}, {"tokens", json::array()}, {"passes", 0}};
    for (const auto& field : answer.fields(false)) result.insert(field);
    print_json(result);
  } else {
    std::cout << answer.text << '\n' << std::flush;
  }
  if (!flags_.json && answer.is_answered) print_sources(answer.nearest);
  return is_whole;
}

void DocumentChat::reset() {
  questions_.clear();
  if (model_) model_->reset();
}

void DocumentChat::save() {
  if (model_) model_->save();
}

}  // namespace thimble::tools
