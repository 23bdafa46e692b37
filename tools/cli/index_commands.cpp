// index and search.
#include <iostream>
#include <set>

#include "runtime/search/index.hpp"
#include "tools/cli/document_chat.hpp"
#include "tools/cli/documents.hpp"
#include "tools/cli/encoder_commands.hpp"
#include "tools/util/format.hpp"
#include "tools/util/output.hpp"

namespace thimble::tools {

void index_command(const Flags& flags) {
  const Threads threads(thread_count(flags.runtime));
  const Options options = encoder_options(flags.runtime, threads);
  check_output(flags.output, posix::kIndexOutput);
  const std::unique_ptr<HostedIndex> index = make_index(flags.documents, options);
  write_file(flags.output, posix::kIndexOutput, index->bytes());

  const core::Index& inside = index->inside();
  std::set<std::string_view> files;
  for (const schema::Passage& passage : inside.passages)
    files.insert(inside.text_of(passage.file()));
  const uint64_t arena_bytes = index->arena(options).memory.arena_bytes;
  if (flags.json) {
    print_json({{"files", files.size()},
                {"passages", inside.passages.size()},
                {"language", index->language()},
                {"embedder", inside.embedder.name()},
                {"reranker", inside.has_reranker() ? json::value(inside.reranker.name()) : nullptr},
                {"file_bytes", index->bytes().size()},
                {"arena_bytes", arena_bytes}});
    return;
  }
  const std::string encoders = inside.has_reranker() ? join("the encoders ", inside.embedder.name(),
                                                            " and ", inside.reranker.name())
                                                     : join("the encoder ", inside.embedder.name());
  std::cout << flags.output << ": " << inside.passages.size() << " passages from " << files.size()
            << (files.size() == 1 ? " file" : " files") << ", in "
            << byte_size(index->bytes().size()) << " with " << encoders << ". A search needs "
            << byte_size(arena_bytes) << " of arena.\n";
}

void search_command(const Flags& flags) {
  const std::vector<std::string> questions = {require_prompt(flags.prompt, LineEnds::kUnix)};
  const DocumentChat chat(flags);
  const Answer answer = chat.answerer().answer(questions);
  if (flags.json) {
    json::object result = answer.fields(false);
    result["text"] = answer.text;
    result["score"] = answer.score;
    result["arena_bytes"] = chat.answerer().arena_bytes();
    print_json(result);
    return;
  }
  std::cout << answer.text << '\n';
  if (answer.is_answered) print_sources(answer.nearest);
}

}  // namespace thimble::tools
