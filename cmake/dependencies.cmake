# Says where dependencies are looked for, and finds those of the core. It also works in a script.

# A Linux system's sysroot holds its packages, so nothing is taken from the host. The sysroot of a
# bare-metal or an Android compiler holds only a C library, so the host is searched after it.
set(header_search PATHS /usr/local/include /usr/include /opt/homebrew/include CMAKE_FIND_ROOT_PATH_BOTH)
set(sysroots ${CMAKE_FIND_ROOT_PATH} ${CMAKE_SYSROOT})
if(sysroots AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  set(header_search "")
  foreach(kind INCLUDE LIBRARY PACKAGE)
    if(NOT CMAKE_FIND_ROOT_PATH_MODE_${kind})
      set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
    endif()
  endforeach()
endif()

# Stops, unless `variable` says that `what` was found. `package` is its name on Debian.
function(thimble_require variable what package)
  if(${variable})
    return()
  elseif(header_search OR variable STREQUAL "THIMBLE_FLATC")
    message(FATAL_ERROR "${what} was not found. Install ${package}, or run tools/install-deps.sh."
                        "${THIMBLE_INSTALL_ADVICE}")
  endif()
  list(JOIN sysroots " or " places)
  set(advice "Add it to the sysroot: on Debian it is in ${package}.")
  if(variable MATCHES "_DIR$")
    string(APPEND advice " Or name the folder that holds it, with -D${variable}=FOLDER.")
  endif()
  message(FATAL_ERROR "${what} was not found under ${places}. ${advice}")
endfunction()

# Finds a header that has no CMake package on every distribution.
function(thimble_find_header variable header package)
  find_path(${variable} ${header} ${header_search})
  thimble_require(${variable} ${header} ${package})
endfunction()

# The code that flatc writes compiles only with the headers of its own version.
function(thimble_check_flatc)
  execute_process(COMMAND ${THIMBLE_FLATC} --version OUTPUT_VARIABLE printed ERROR_QUIET)
  if(NOT printed MATCHES "[0-9]+\\.[0-9]+\\.[0-9]+")
    message(FATAL_ERROR "${THIMBLE_FLATC} does not run here. "
                        "Name a flatc that was built for this machine, with -DTHIMBLE_FLATC=PATH.")
  endif()
  set(of_flatc ${CMAKE_MATCH_0})
  file(STRINGS ${THIMBLE_FLATBUFFERS_DIR}/flatbuffers/base.h parts
       REGEX "^#define FLATBUFFERS_VERSION_(MAJOR|MINOR|REVISION) ")
  list(TRANSFORM parts REPLACE "[^0-9]" "")
  list(JOIN parts . of_headers)
  if(NOT of_flatc VERSION_EQUAL of_headers)
    message(FATAL_ERROR
      "${THIMBLE_FLATC} is version ${of_flatc}, but FlatBuffers' headers in ${THIMBLE_FLATBUFFERS_DIR} "
      "are version ${of_headers}, and the two must match. Name flatc ${of_headers} with "
      "-DTHIMBLE_FLATC=PATH, or the headers of ${of_flatc} with -DTHIMBLE_FLATBUFFERS_DIR=FOLDER.")
  endif()
endfunction()

find_program(THIMBLE_FLATC flatc NO_CMAKE_FIND_ROOT_PATH)
thimble_require(THIMBLE_FLATC flatc flatbuffers-compiler)
thimble_find_header(THIMBLE_FLATBUFFERS_DIR flatbuffers/flatbuffers.h libflatbuffers-dev)
thimble_find_header(THIMBLE_XXHASH_DIR xxhash.h libxxhash-dev)
thimble_check_flatc()
