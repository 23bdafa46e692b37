# Adds manual.elf. The host's command makes what it holds: the index, the reply for a question that
# is declined, the arena's size and the self-test's score.
set(THIMBLE_IMAGE_EMBEDDER "" CACHE STRING "As for --embedder")
set(THIMBLE_IMAGE_STRICTNESS "" CACHE STRING "As for --strictness")
set(THIMBLE_IMAGE_NO_ANSWER "" CACHE STRING "As for --no-answer")

set(manual_dir ${CMAKE_CURRENT_BINARY_DIR}/manual)
set(manual_index ${manual_dir}/manual.index)

# Makes ${manual_index}: a copy of a given index, or else one that fits the flash.
function(make_manual_index)
  set(paths ${THIMBLE_IMAGE_DOCUMENTS})
  set(magic "")
  if(EXISTS "${paths}" AND NOT IS_DIRECTORY "${paths}")
    file(READ "${paths}" magic LIMIT 8 HEX)
  endif()
  string(HEX thmb-idx index_magic)
  if(magic STREQUAL index_magic)
    if(THIMBLE_IMAGE_EMBEDDER)
      message(FATAL_ERROR "${paths} has its own embedding model; choose it in `thimble index`.")
    endif()
    file(COPY_FILE "${paths}" ${manual_index} ONLY_IF_DIFFERENT)
    return()
  endif()

  if(flash_bytes STREQUAL "")
    math(EXPR flash_bytes "16 << 20")
  endif()
  # The code takes less on every board, and check_size.cmake has the last word.
  math(EXPR index_bytes "${flash_bytes} - (256 << 10)")
  if(index_bytes LESS 1)
    message(FATAL_ERROR "The flash has no room for an index, after 256 KiB for the code.")
  endif()
  if(THIMBLE_IMAGE_EMBEDDER)
    set(embedder --embedder ${THIMBLE_IMAGE_EMBEDDER})
  endif()
  # The command would not replace a damaged copy.
  file(REMOVE ${manual_index})
  run_host_thimble(index ${paths} ${embedder} --no-rerank --fit ${index_bytes} -o ${manual_index})
endfunction()

# A function, so that its defaults do not reach another image.
function(add_manual_image)
  if(NOT EXISTS "${THIMBLE_COMMAND}")
    message(FATAL_ERROR "THIMBLE_COMMAND is '${THIMBLE_COMMAND}', and there is no such file.")
  endif()
  set(strictness 0)
  if(NOT THIMBLE_IMAGE_STRICTNESS STREQUAL "")
    # C would read a leading zero as octal.
    if(NOT THIMBLE_IMAGE_STRICTNESS MATCHES "^[-+]?(100|[1-9]?[0-9]|[1-9]?[0-9]?\\.[0-9]+)$")
      message(FATAL_ERROR
        "THIMBLE_IMAGE_STRICTNESS is '${THIMBLE_IMAGE_STRICTNESS}', and must be a number from -100 to 100.")
    endif()
    set(strictness ${THIMBLE_IMAGE_STRICTNESS})
  endif()
  thimble_number_setting(THIMBLE_IMAGE_BATCH 8 1 128)
  # Unless one is given, the context is the first of these that fits the RAM.
  thimble_number_setting(THIMBLE_IMAGE_CONTEXT "128;96;64;32" 16 130)
  if(ram_bytes STREQUAL "")
    math(EXPR ram_bytes "512 << 10")
  endif()
  # The rest is for the stack and the image's variables.
  math(EXPR most_arena_bytes "${ram_bytes} - (40 << 10)")

  file(MAKE_DIRECTORY ${manual_dir})
  make_manual_index()

  set(self_test_question "Where is it?")
  foreach(each_context IN LISTS THIMBLE_IMAGE_CONTEXT)
    set(context ${each_context})
    # It is declined at this strictness, so its reply is the fixed text in the documents' language.
    run_host_thimble(search ${manual_index} --no-rerank -p ${self_test_question} --strictness 100
      --ctx ${context} --batch ${THIMBLE_IMAGE_BATCH})
    string(JSON arena_bytes GET "${json}" arena_bytes)
    if(arena_bytes LESS_EQUAL most_arena_bytes)
      break()
    endif()
  endforeach()
  string(JSON self_test_score GET "${json}" score)
  string(JSON no_answer GET "${json}" text)
  if(NOT THIMBLE_IMAGE_NO_ANSWER STREQUAL "")
    set(no_answer "${THIMBLE_IMAGE_NO_ANSWER}")
  endif()
  file(WRITE ${manual_dir}/no_answer.txt "${no_answer}")
  configure_file(manual/image.h.in ${manual_dir}/image.h @ONLY)

  thimble_image(manual manual/main.c manual/manual.c manual/files.S)
  target_include_directories(manual SYSTEM PRIVATE ${manual_dir})
  # no_answer.txt is written afresh whenever the index may have changed.
  set_source_files_properties(manual/files.S PROPERTIES
    OBJECT_DEPENDS ${manual_dir}/no_answer.txt COMPILE_OPTIONS "-Xassembler;-I${manual_dir}")

  # A changed, new or removed document makes the next build index them again.
  foreach(path IN LISTS THIMBLE_IMAGE_DOCUMENTS)
    set(files "${path}")
    if(IS_DIRECTORY "${path}")
      file(GLOB_RECURSE files CONFIGURE_DEPENDS "${path}/*")
    endif()
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files} ${THIMBLE_COMMAND})
  endforeach()
endfunction()

add_manual_image()
