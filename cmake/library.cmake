# thimble_core is the part with no heap, no exceptions and no system calls. The libraries that users
# link, thimble::thimble and thimble::shared, add runtime/posix where that is built.

set(generated_dir ${PROJECT_BINARY_DIR}/generated)
include(${CMAKE_CURRENT_LIST_DIR}/schemas.cmake)
add_custom_command(OUTPUT ${schema_headers} COMMAND ${compile_schemas} DEPENDS ${schemas} VERBATIM)
add_custom_target(thimble_schemas DEPENDS ${schema_headers})

# A cross compiler must not see the host's other headers, so those that it needs are linked to from
# a folder of their own.
function(thimble_borrow_header folder name)
  file(MAKE_DIRECTORY ${generated_dir})
  file(CREATE_LINK ${folder}/${name} ${generated_dir}/${name} SYMBOLIC)
endfunction()

# What the project's own code needs to include the internal headers.
add_library(thimble_internal INTERFACE)
target_include_directories(thimble_internal INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(thimble_internal SYSTEM INTERFACE ${generated_dir})
if(CMAKE_CROSSCOMPILING AND CMAKE_HOST_UNIX)
  thimble_borrow_header(${THIMBLE_FLATBUFFERS_DIR} flatbuffers)
  thimble_borrow_header(${THIMBLE_XXHASH_DIR} xxhash.h)
else()
  target_include_directories(thimble_internal SYSTEM INTERFACE
    ${THIMBLE_FLATBUFFERS_DIR} ${THIMBLE_XXHASH_DIR})
endif()

get_property(has_shared_libraries GLOBAL PROPERTY TARGET_SUPPORTS_SHARED_LIBS)

# Compiled once, for all the libraries.
function(thimble_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE thimble_internal)
  target_compile_options(${name} PRIVATE ${THIMBLE_OPTIMISATION})
  set_target_properties(${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ${has_shared_libraries}
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
  add_dependencies(${name} thimble_schemas)
  thimble_join_by_folder(${name})
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/sources.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/backends.cmake)
thimble_objects(thimble_core_objects ${portable_sources} ${backend_sources})
# These read few headers and take long to optimise, so they gain nothing from being joined.
set(kernel_sources ${portable_sources})
list(FILTER kernel_sources INCLUDE REGEX "^backends/(micro|scalar)/")
set_source_files_properties(${kernel_sources} ${backend_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(count_edges)
  target_compile_options(thimble_core_objects PRIVATE ${count_edges})
  set_property(SOURCE ${backend_sources} APPEND PROPERTY COMPILE_OPTIONS
    -fno-sanitize-coverage=inline-8bit-counters,pc-table)
endif()
target_compile_options(thimble_core_objects PRIVATE -fno-exceptions -fno-rtti)
# The dependencies' assertions would abort.
target_compile_definitions(thimble_core_objects PRIVATE NDEBUG)
if(CMAKE_SYSTEM_NAME STREQUAL Generic)
  # With no system to ask, the processor's own registers say what it has.
  set_source_files_properties(backends/backend.cpp PROPERTIES COMPILE_DEFINITIONS THIMBLE_BARE_METAL)
  # Only the kernels, the encoders, the search and the sampler are worth their size at -O3. The rest
  # of the runtime spends its time in the kernels, or runs once for a model, a request or a step.
  # A file with an option of its own is compiled alone, so it is the few that get one.
  set(hot_sources ${portable_sources} ${backend_sources})
  list(FILTER hot_sources INCLUDE REGEX "^(backends/|codecs/|runtime/(encoder/|prefix/|search/|session/sampler))")
  list(REMOVE_ITEM hot_sources backends/known_answer.cpp codecs/kv_tile.cpp codecs/weights.cpp)
  if(THIMBLE_OPTIMISATION STREQUAL -O3)
    target_compile_options(thimble_core_objects PRIVATE -Os)
    set_property(SOURCE ${hot_sources} APPEND PROPERTY COMPILE_OPTIONS -O3)
  endif()
endif()
set(objects $<TARGET_OBJECTS:thimble_core_objects>)
add_library(thimble_core STATIC ${objects})

set(public_headers runtime/thimble.h runtime/thimble.hpp runtime/thimble_search.h)
set(system_libraries "")
if(THIMBLE_POSIX)
  find_package(Threads REQUIRED)
  include(${CMAKE_CURRENT_LIST_DIR}/metal.cmake)
  include(${CMAKE_CURRENT_LIST_DIR}/xdna.cmake)
  thimble_objects(thimble_posix_objects
    ${device_sources}
    runtime/posix/atomic_file.cpp
    runtime/posix/device.cpp
    runtime/posix/file_stamp.cpp
    runtime/posix/file_storage.cpp
    runtime/posix/file_watch.cpp
    runtime/posix/mapping.cpp
    runtime/posix/output_kind.cpp
    runtime/posix/threads.cpp)
  target_link_libraries(thimble_posix_objects PRIVATE Threads::Threads)
  target_compile_definitions(thimble_posix_objects PRIVATE _FILE_OFFSET_BITS=64)
  list(APPEND objects $<TARGET_OBJECTS:thimble_posix_objects>)
  list(APPEND public_headers runtime/thimble_posix.h)
  # A project in C links with the C compiler, which leaves out the C++ runtime.
  set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
  list(FILTER cxx_runtime INCLUDE REGEX "^(std)?c\\+\\+$")
  list(TRANSFORM cxx_runtime PREPEND -l)
  set(system_libraries ${cxx_runtime} ${CMAKE_THREAD_LIBS_INIT})
endif()

function(thimble_library target alias kind)
  add_library(${target} ${kind} ${objects})
  add_library(thimble::${alias} ALIAS ${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME thimble EXPORT_NAME ${alias})
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime>)
  target_link_libraries(${target} PRIVATE ${system_libraries})
endfunction()

thimble_library(thimble thimble STATIC)
set(libraries thimble)

# Makes a shared library export the C API and nothing else.
function(thimble_export_c_api target)
  # The interface only grows, so the soname never changes.
  set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
  # Hidden visibility is not enough: the standard library's templates keep their own.
  if(APPLE)
    target_link_options(${target} PRIVATE LINKER:-exported_symbol,_thimble_*)
  else()
    target_link_options(${target} PRIVATE
      LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map LINKER:--no-undefined)
  endif()
endfunction()

# A sanitizer's runtime is linked only into programs.
if(has_shared_libraries AND NOT THIMBLE_SANITIZE)
  thimble_library(thimble_shared shared SHARED)
  thimble_export_c_api(thimble_shared)
  list(APPEND libraries thimble_shared)
endif()
