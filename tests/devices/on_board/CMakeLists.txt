# Programs that test and count the kernels on an emulated board. They are built only by name.
foreach(source compare_kernels.cpp count_kernels.cpp count_steps.c count_token.c)
  cmake_path(GET source STEM name)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE thimble_board)
  target_compile_options(${name} PRIVATE -O1 $<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions -fno-rtti>)
  set_target_properties(${name} PROPERTIES SUFFIX .elf LINKER_LANGUAGE C)
endforeach()
