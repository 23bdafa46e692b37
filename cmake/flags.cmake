# One arithmetic. These come after a parent project's flags, and so undo its -ffast-math.
add_compile_options(-fno-fast-math -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(CMAKE_SIZEOF_VOID_P EQUAL 4 AND CMAKE_SYSTEM_PROCESSOR MATCHES "86|AMD64")
  add_compile_options(-msse2 -mfpmath=sse)  # x87 keeps extra precision
endif()
# The arena's scratch memory holds different types in turn.
add_compile_options(-fno-strict-aliasing)
add_compile_definitions(THIMBLE_HAS_OWN_FLAGS)

# A parent project's build type, or its lack of one, is about its own code. Unoptimised, the kernels
# run many times the instructions.
set(optimisation_by_default -O3)
set(is_checked_build OFF)
if(PROJECT_IS_TOP_LEVEL AND CMAKE_BUILD_TYPE MATCHES "^(Debug|Checked)$")
  set(is_checked_build ON)
  set(optimisation_by_default "")
endif()
if(NOT DEFINED THIMBLE_OPTIMISATION)
  set(THIMBLE_OPTIMISATION ${optimisation_by_default})
endif()

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wdouble-promotion
                    -Wno-missing-field-initializers)
# GCC takes a source file for a header once it is joined to others. It also notes, wherever a span is
# passed, that its calling convention on 32-bit Arm changed in 2017.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage;-Wno-psabi>")
if(THIMBLE_WERROR)
  add_compile_options(-Werror)
endif()

if(THIMBLE_SANITIZE)
  add_compile_options(-fsanitize=${THIMBLE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${THIMBLE_SANITIZE})
endif()
if(THIMBLE_SANITIZE MATCHES address)
  add_compile_definitions(THIMBLE_ARENA_GUARDS)
endif()
if(is_checked_build)
  add_compile_definitions(THIMBLE_ASSERTIONS)
endif()
# The fuzz targets are programs in any build with ASan. Counting edges is enough to guide them a
# little. THIMBLE_FUZZ also traces comparisons, which guides them better but slows any other test.
if(THIMBLE_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
elseif(THIMBLE_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  set(count_edges -fsanitize-coverage=inline-8bit-counters,pc-table)
endif()

# Most files are small, and would spend their time reading headers. So with THIMBLE_JOIN a target's
# files are compiled a folder at a time. A file with options of its own is left out by CMake.
function(thimble_join_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${THIMBLE_JOIN} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  get_target_property(base ${target} SOURCE_DIR)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${base} NORMALIZE OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    set_source_files_properties(${path} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${name})
  endforeach()
endfunction()
