# The Python package, as pyproject.toml has scikit-build-core build it. The wheel holds the hosted
# library, and a module that calls its C API.
cmake_minimum_required(VERSION 3.22)
project(thimble_python LANGUAGES C CXX)

set(THIMBLE_PREFIX "" CACHE PATH "Take the hosted library that is installed here, and build none")

find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "Python's headers were not found. Install python3-dev.")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

if(THIMBLE_PREFIX)
  find_package(thimble CONFIG REQUIRED PATHS ${THIMBLE_PREFIX} NO_DEFAULT_PATH)
else()
  # Whoever gives pip a URL has no checkout, and so no script to run.
  string(JOIN " " THIMBLE_INSTALL_ADVICE "\nOn Debian or Ubuntu, this has all that the package needs:\n"
    "  apt install g++ python3-dev flatbuffers-compiler libflatbuffers-dev libxxhash-dev"
    "libutf8proc-dev libeigen3-dev libssl-dev libcurl4-openssl-dev libboost1.81-dev\n"
    "On Ubuntu 24.04 and Debian 13, the last is libboost-dev.")
  set(THIMBLE_HOSTED ON)
  add_subdirectory(../.. thimble EXCLUDE_FROM_ALL)
endif()

nanobind_add_module(_native NB_SUPPRESS_WARNINGS
  native/encoder.cpp native/job.cpp native/model.cpp native/module.cpp native/reply.cpp)
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR}/../..)
target_link_libraries(_native PRIVATE thimble::hosted)
target_compile_features(_native PRIVATE cxx_std_20)
target_compile_options(_native PRIVATE
  $<$<BOOL:${THIMBLE_WERROR}>:-Werror> -Wall -Wextra -Wshadow -Wconversion -Wno-missing-field-initializers -Wno-subobject-linkage
  $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-unknown-warning-option>)
option(THIMBLE_JOIN "Compile the files of a folder as one unit, which is faster" ON)
set_target_properties(_native PROPERTIES
  UNITY_BUILD ${THIMBLE_JOIN} INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)

install(TARGETS _native DESTINATION thimble)
# A wheel has no links, so the library goes in once, under its soname.
install(PROGRAMS $<TARGET_FILE:thimble::hosted> DESTINATION thimble
        RENAME $<TARGET_SONAME_FILE_NAME:thimble::hosted>)
