# The hosted library. The command and the tests link thimble_hosted_static. Users get only the shared
# one, since an archive would bring Boost's and Eigen's symbols into their programs.
add_library(thimble_hosted_static STATIC
  hosted/boundary.cpp
  hosted/opening.cpp
  hosted/packing.cpp
  hosted/schemas.cpp
  hub/cache_files.cpp
  hub/cached_models.cpp
  hub/download.cpp
  hub/gguf_names.cpp
  hub/http.cpp
  hub/hub_cache.cpp
  hub/hub_name.cpp
  hub/hub_settings.cpp
  hub/ledger.cpp
  hub/packed_copies.cpp
  hub/repository.cpp
  hub/resolve.cpp
  hub/sharing.cpp
  hub/sweep.cpp
  util/spelling.cpp)
target_link_libraries(thimble_hosted_static
  PUBLIC thimble_tools thimble_schema PRIVATE CURL::libcurl OpenSSL::Crypto)
target_compile_options(thimble_hosted_static PRIVATE $<$<CONFIG:Release>:-O1>)
thimble_join_by_folder(thimble_hosted_static)

if(NOT TARGET thimble_shared)
  return()
endif()
set_target_properties(thimble_hosted_static thimble_tools thimble_schema PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)

# Packing needs the runtime's insides, which libthimble.so does not export. So this has all of it.
add_library(thimble_hosted SHARED ${objects} $<TARGET_OBJECTS:thimble_hosted_static>)
add_library(thimble::hosted ALIAS thimble_hosted)
set_target_properties(thimble_hosted PROPERTIES EXPORT_NAME hosted)
target_include_directories(thimble_hosted INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime>)
target_link_libraries(thimble_hosted PRIVATE thimble_hosted_static)
thimble_export_c_api(thimble_hosted)

# A second, static copy of the runtime would not see changes to the files that this one maps. With
# these, CMake refuses a program that links both.
set_target_properties(thimble thimble_hosted PROPERTIES COMPATIBLE_INTERFACE_STRING THIMBLE_RUNTIME)
set_target_properties(thimble PROPERTIES INTERFACE_THIMBLE_RUNTIME static)
set_target_properties(thimble_hosted PROPERTIES INTERFACE_THIMBLE_RUNTIME hosted)
