#include <sys/stat.h>

#include "tests/documents/reading.hpp"

namespace thimble::testing {
namespace {

Strings files_read(const std::vector<tools::Path>& paths) {
  Strings files;
  for (const Passage& passage : tools::read_passages(paths)) files.push_back(passage.file);
  return files;
}

TEST_CASE("a folder is read in order, with one note for what is not a document") {
  const tools::TempFolder folder;
  for (const char* name : {"b.MD", "a/z.txt", "README", ".git/a.txt", "~$a.docx", "b.MD~", "c.png",
                           "c.css", "c.index"}) {
    write_document(folder / name, "Text.");
  }
  write_document(folder / "run", "#!/bin/sh\n");
  REQUIRE(mkfifo((folder / "pipe.txt").c_str(), 0600) == 0);
  std::filesystem::create_directory_symlink(folder / "", folder / "a/loop");
  std::filesystem::create_symlink(folder / "b.MD", folder / "same.md");
  const CaughtNotes notes;
  CHECK(files_read({folder / "", folder / "README"}) == Strings{"README", "a/z.txt", "b.MD"});
  CHECK(notes.text() ==
        "thimble: passed over 5 files that are not text, Markdown, HTML or CSV: c.css, c.index, "
        "c.png and 2 more\n");
}

TEST_CASE("a file's name is distinct, printable and never a whole path") {
  const tools::TempFolder folder;
  const std::vector paths = {folder / "a/x.log", folder / "b/x.log", folder / "\xFF\x1B.txt"};
  for (const tools::Path& path : paths) write_document(path, "Text.");
  CHECK(files_read(paths) == Strings{"x.log", "x.log (2)", "\uFFFD.txt"});
}

TEST_CASE("a blank file is passed over with a warning, and no text at all is an error") {
  const tools::TempFolder folder;
  write_document(folder / "a.html", "<title>App</title><script>start()</script>");
  const CaughtNotes notes;
  CHECK(mentions(refusal_of([&] { files_read({folder / ""}); }), "no text to read"));
  CHECK(mentions(notes.text(), "a.html: the file has no text"));
  write_document(folder / "b.txt", "Text.");
  CHECK(files_read({folder / ""}) == Strings{"b.txt"});
  CHECK(mentions(refusal_of([&] { files_read({folder / "c.txt"}); }), "c.txt: No such file"));
}

TEST_CASE("PDF and office files are refused with their commands until those have been run") {
  const tools::TempFolder folder;
  write_document(folder / "Bob's map.pdf", "%PDF-1.4");
  write_document(folder / "fees.docx", "PK\3\4word/document.xml");
  const std::string refusal = refusal_of([&] { files_read({folder / ""}); });
  const std::string quoted = "'" + (folder / "Bob").string() + R"('\''s map)";
  CHECK(mentions(refusal, "pdftotext " + quoted + ".pdf' " + quoted + ".txt'"));
  CHECK(mentions(refusal, "pandoc -s -f docx"));

  write_document(folder / "Bob's map.txt", "Text.");
  write_document(folder / "fees.md", "Text.");
  const CaughtNotes notes;
  CHECK(files_read({folder / ""}) == Strings{"Bob's map.txt", "fees.md"});
}

TEST_CASE("a command never writes over the file that it converts") {
  CHECK(mentions(refusal_of([] { passages_in("a.txt", "%PDF-1.4"); }), "a.converted.txt"));
}

}  // namespace
}  // namespace thimble::testing
