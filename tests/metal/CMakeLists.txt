# The simulator compiles the text that the library embeds, as C++. It reads the attributes from that
# text when it runs, so they are cut out here, with the two other things that C++ does not have.
function(thimble_simulated_kernels name text)
  string(REGEX REPLACE "\\[\\[[a-z_0-9()]+\\]\\]|#pragma unroll|#include <metal_stdlib>" "" text "${text}")
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "@text@" @ONLY)
endfunction()
thimble_simulated_kernels(shipped_kernels "${metal_source}")

add_library(metal_simulator STATIC fiber.cpp guarded.cpp kernels.cpp signature.cpp simulator.cpp threadgroup.cpp)
target_link_libraries(metal_simulator PUBLIC thimble thimble_internal)
thimble_join_by_folder(metal_simulator)
target_include_directories(metal_simulator PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
set_source_files_properties(fiber.cpp kernels.cpp threadgroup.cpp
  PROPERTIES COMPILE_OPTIONS ${simulator_optimisation})

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS planted.metal)
file(READ planted.metal planted_source)
thimble_simulated_kernels(planted_kernels "${planted_source}")
thimble_test(metal evaluate_test.cpp kernels_test.cpp planted_test.cpp)
target_link_libraries(metal_tests PRIVATE metal_simulator)

if(CMAKE_SYSTEM_NAME STREQUAL Linux AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  set(apple_device ${PROJECT_SOURCE_DIR}/backends/metal/apple_device.cpp)
  target_sources(metal_tests PRIVATE apple_test.cpp ${apple_device})
  # objc_msgSend, and so its mock, is called with the type of each method.
  set_source_files_properties(${apple_device} PROPERTIES
    SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
endif()
