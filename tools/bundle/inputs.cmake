# A script for tools/bundle.py. It compiles the schemas into `generated_dir`, and writes inputs.txt
# there: a line of NAME=VALUE for each list of sources, each condition and each dependency's folder.
cmake_minimum_required(VERSION 3.22)
foreach(name dependencies schemas sources)
  include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/${name}.cmake)
endforeach()
execute_process(COMMAND ${compile_schemas} COMMAND_ERROR_IS_FATAL ANY)

get_cmake_property(names VARIABLES)
list(FILTER names INCLUDE REGEX "_sources$|_condition$|^THIMBLE_.*_DIR$")
foreach(name ${names})
  file(APPEND ${generated_dir}/inputs.txt "${name}=${${name}}\n")
endforeach()
