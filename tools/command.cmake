# The `thimble` command: its flags and its subcommands.
thimble_find_header(THIMBLE_CLI11_DIR CLI/CLI.hpp libcli11-dev)
thimble_find_header(THIMBLE_EDIT_DIR histedit.h libedit-dev)
find_library(THIMBLE_EDIT edit REQUIRED)

add_executable(thimble_command
  cli/arguments.cpp
  cli/bench_command.cpp
  cli/cache_commands.cpp
  cli/chat_input.cpp
  cli/completion.cpp
  cli/conversation.cpp
  cli/document_chat.cpp
  cli/documents.cpp
  cli/encoder_commands.cpp
  cli/eval_answers_command.cpp
  cli/eval_commands.cpp
  cli/grammar_command.cpp
  cli/help_command.cpp
  cli/index_commands.cpp
  cli/library.cpp
  cli/line_editor.cpp
  cli/main.cpp
  cli/manuals.cpp
  cli/model_commands.cpp
  cli/other_spellings.cpp
  cli/pinning.cpp
  cli/plan_report.cpp
  cli/prefix_cache.cpp
  cli/prefix_commands.cpp
  cli/probabilities.cpp
  cli/respell.cpp
  cli/setup.cpp
  cli/text_commands.cpp)
set_target_properties(thimble_command PROPERTIES OUTPUT_NAME thimble)
target_include_directories(thimble_command SYSTEM PRIVATE ${THIMBLE_CLI11_DIR} ${THIMBLE_EDIT_DIR})
target_link_libraries(thimble_command PRIVATE thimble_hosted_static ${THIMBLE_EDIT})
# Nothing in the command itself is hot, and its libraries are slow to optimise.
target_compile_options(thimble_command PRIVATE $<$<CONFIG:Release>:-O1>)

add_subdirectory(documents)
add_subdirectory(index)
add_subdirectory(serve)
thimble_join_by_folder(thimble_command)
thimble_join_by_folder(thimble_serve)
# This one is all library code, which takes long enough to be worth a processor.
set_source_files_properties(cli/arguments.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

# A sanitizer brings its own allocator.
if(NOT THIMBLE_SANITIZE)
  find_library(THIMBLE_MIMALLOC mimalloc REQUIRED)
  target_link_libraries(thimble_command PRIVATE "-Wl,--push-state,--no-as-needed" ${THIMBLE_MIMALLOC} "-Wl,--pop-state")
endif()

# The command writes its own man page and completions. A cross build needs
# CMAKE_CROSSCOMPILING_EMULATOR for that, or else a command built for the host.
set(THIMBLE_HOST_COMMAND "" CACHE FILEPATH "In a cross build, the command that writes the man page")
if(THIMBLE_HOST_COMMAND)
  set(writer ${THIMBLE_HOST_COMMAND})
elseif(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  set(writer ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:thimble_command>)
else()
  message(STATUS "Without THIMBLE_HOST_COMMAND, no man page and no completions are installed")
  return()
endif()
set(share ${PROJECT_BINARY_DIR}/share)
add_custom_command(TARGET thimble_command POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E make_directory ${share}
  COMMAND ${writer} help --man > ${share}/thimble.1
  COMMAND ${writer} completion bash > ${share}/thimble.bash
  COMMAND ${writer} completion zsh > ${share}/_thimble
  COMMAND ${writer} completion fish > ${share}/thimble.fish
  VERBATIM)
set_target_properties(thimble_command PROPERTIES THIMBLE_SHARE_DIR ${share})
