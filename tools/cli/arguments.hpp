// The subcommands of `thimble`, and their flags.
#pragma once

namespace thimble::tools {

// Runs the subcommand that the arguments name. Returns the exit status, or throws.
int run_command(int argc, char** argv);

}  // namespace thimble::tools
