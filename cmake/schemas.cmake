# The schemas of the core's files. `compile_schemas` is the command that writes their
# `schema_headers` into `generated_dir`.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)
set(schemas "")
set(schema_headers "")
set(compile_schemas ${THIMBLE_FLATC} --cpp --scoped-enums)
if(THIMBLE_TOOLS OR THIMBLE_HOSTED)
  list(APPEND compile_schemas --gen-object-api)  # for writing files
endif()
foreach(schema model/model prefix/prefix encoder/encoder search/index)
  cmake_path(GET schema PARENT_PATH folder)
  cmake_path(GET schema FILENAME name)
  list(APPEND schemas ${root}/runtime/${schema}.fbs)
  list(APPEND schema_headers ${generated_dir}/${name}_generated.h)
  list(APPEND compile_schemas -I ${root}/runtime/${folder})
endforeach()
list(APPEND compile_schemas -o ${generated_dir} ${schemas})
