# ESP-IDF's first reading of a component, as a script, in which no target can be made.
macro(idf_component_register)
  set(is_registered ON)
  return()
endmacro()

set(CMAKE_BUILD_EARLY_EXPANSION 1)
include(${MODULE}/CMakeLists.txt)
if(NOT is_registered)
  message(FATAL_ERROR "The component did not register.")
endif()
