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
if(THIMBLE_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

# Finds a header that has no CMake package on every distribution. The host's serves a cross build.
function(thimble_find_header variable header package)
  find_path(${variable} ${header} PATHS /usr/local/include /usr/include /opt/homebrew/include
            NO_CMAKE_FIND_ROOT_PATH)
  if(NOT ${variable})
    message(FATAL_ERROR "${header} was not found. Install ${package}, or run tools/install-deps.sh.")
  endif()
endfunction()

# Most of the tools' and tests' files are small, and would spend their time reading headers. The
# project's own are left out: a precompiled header counts as the system's, which the linter skips.
function(thimble_precompile target)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <cmath> <functional> <iostream> <map> <memory> <optional> <set> <span> <sstream>
    <string> <vector> <model_generated.h> ${ARGN})
endfunction()
