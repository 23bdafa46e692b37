# For an SDK that compiles every library by rules of its own, as Zephyr and ESP-IDF do.

# Makes the source bundle in `folder`, now and whenever the core changes, and lists its sources in
# `variable`. `python` is the SDK's interpreter.
function(thimble_make_bundle python folder variable)
  get_filename_component(root ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../.. ABSOLUTE)
  set(command ${python} ${root}/tools/bundle.py ${folder} --code-only)
  foreach(setting THIMBLE_FLATC THIMBLE_FLATBUFFERS_DIR THIMBLE_XXHASH_DIR)
    if(${setting})
      list(APPEND command -D${setting}=${${setting}})
    endif()
  endforeach()
  execute_process(COMMAND ${command} OUTPUT_VARIABLE written COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\n" ";" sources "${written}")
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  # A source's options come last, after the SDK's choice of a standard and of a level.
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "-std=gnu++20;-Os;-Wno-psabi")
  set(${variable} ${sources} PARENT_SCOPE)

  file(GLOB_RECURSE inputs
    ${root}/backends/* ${root}/cmake/* ${root}/codecs/* ${root}/runtime/* ${root}/tools/bundle/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${inputs} ${root}/tools/bundle.py)
endfunction()
