# A stand-in for Zephyr's build. It has only the commands that the module MODULE calls.
cmake_minimum_required(VERSION 3.22)
project(stand_in LANGUAGES C CXX)

add_library(zephyr_interface INTERFACE)
target_compile_options(zephyr_interface INTERFACE
  -O0 -Wall -Werror "$<$<COMPILE_LANGUAGE:CXX>:-std=c++11;-fno-exceptions;-fno-rtti>")

macro(zephyr_library_named name)
  set(ZEPHYR_CURRENT_LIBRARY ${name})
  add_library(${name} STATIC)
  target_link_libraries(${name} PUBLIC zephyr_interface)
endmacro()

function(zephyr_library_sources)
  target_sources(${ZEPHYR_CURRENT_LIBRARY} PRIVATE ${ARGN})
endfunction()

function(zephyr_include_directories)
  target_include_directories(zephyr_interface INTERFACE ${ARGN})
endfunction()

add_subdirectory(${MODULE} module)
add_library(app STATIC ../../bundle_bits.c)
target_link_libraries(app PRIVATE zephyr_interface)
