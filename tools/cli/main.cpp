// The `thimble` command. Exit status: 0 done, 1 failed, 2 wrong usage.
#include <csignal>
#include <tuple>

#include "tools/cli/arguments.hpp"
#include "tools/util/failure.hpp"
#include "tools/util/files.hpp"

int main(int argc, char** argv) {
  namespace tools = thimble::tools;
  // A file size limit then fails the write, which is reported, and does not kill the process.
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  const tools::InputScope inputs;
  try {
    return tools::run_command(argc, argv);
  } catch (const tools::UsageError& error) {
    tools::note(error.what());
    return 2;
  } catch (const std::exception& error) {
    tools::note(tools::join("error: ", error.what()));
    return 1;
  }
}
