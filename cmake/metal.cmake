# The Metal backend. Its kernels are joined into one text, which is embedded and compiled when the
# device is opened, so that building needs no Metal toolchain.

set(metal_source "")
foreach(name arguments.hpp common.metal encode.metal bands.metal attend.metal multiply.metal
    norms.metal)
  set(path ${PROJECT_SOURCE_DIR}/backends/metal/${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  string(REGEX REPLACE "#pragma once|#include \"[a-z.]+\"" "" text "${text}")
  string(APPEND metal_source "${text}")
endforeach()
file(CONFIGURE OUTPUT ${generated_dir}/metal_source.hpp @ONLY CONTENT
  "#pragma once\ninline constexpr const char* kMetalSource = R\"metal(@metal_source@)metal\";\n")

list(APPEND device_sources
  backends/metal/commands.cpp
  backends/metal/gpu.cpp
  backends/metal/metal.cpp
  backends/metal/pipelines.cpp
  backends/metal/workspace.cpp)
if(APPLE)
  list(APPEND device_sources backends/metal/apple_device.cpp)
endif()
