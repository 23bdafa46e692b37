#include "tools/documents/passages.hpp"

#include "tools/documents/characters.hpp"
#include "tools/documents/cutting.hpp"
#include "tools/documents/sections.hpp"
#include "tools/documents/sources.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {

std::vector<Passage> read_passages(std::span<const Path> paths, size_t passage_bytes) {
  using reading::Section;
  if (passage_bytes < kSmallestPassageBytes) {
    fail("a passage must have room for at least ", kSmallestPassageBytes, " bytes");
  }
  std::vector<Passage> passages;
  for (const reading::SourceFile& source : reading::find_sources(paths)) {
    const std::string name = reading::clean_line(source.path.string());
    const std::string text =
        reading::without_terminal_codes(read_text(source.path, LineEnds::kUnix));
    const std::vector<Section> sections = reading::sections_of(source.reader(text, name));
    if (sections.empty()) warn(join(name, ": the file has no text, and is passed over"));
    for (const Section& section : sections) {
      for (Passage& passage : reading::cut_into_passages(section.blocks, passage_bytes)) {
        passage.file = source.name;
        passage.heading = section.heading;
        passages.push_back(std::move(passage));
      }
    }
  }
  if (passages.empty()) {
    const std::string subject = paths.size() == 1 ? paths[0].string() + ": " : "";
    fail(subject, "there is no text to read; documents are text, Markdown, HTML or CSV files");
  }
  return passages;
}

}  // namespace thimble::tools
