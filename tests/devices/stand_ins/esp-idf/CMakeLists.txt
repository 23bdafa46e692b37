# A stand-in for ESP-IDF's build. It has only the commands that the component MODULE calls.
cmake_minimum_required(VERSION 3.22)
project(stand_in LANGUAGES C CXX)

execute_process(COMMAND ${CMAKE_COMMAND} -DMODULE=${MODULE} -P ${PROJECT_SOURCE_DIR}/early.cmake
                WORKING_DIRECTORY ${PROJECT_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)

function(idf_build_get_property variable property)
  set(${variable} ${${property}_EXECUTABLE} PARENT_SCOPE)
endfunction()

function(idf_component_register)
  cmake_parse_arguments(given "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
  add_compile_options(-Og -Wall -Wextra -Werror -std=gnu++2b -fno-exceptions -fno-rtti)
  add_library(component STATIC ${given_SRCS})
  target_include_directories(component PUBLIC ${given_INCLUDE_DIRS})
endfunction()

add_subdirectory(${MODULE} module)
add_library(app STATIC ../../bundle_bits.c)
target_link_libraries(app PRIVATE component)
