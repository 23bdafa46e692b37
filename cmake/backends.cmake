# The backends for the target's processor. The compiler is asked, as backends/backend.cpp asks it:
# CMAKE_SYSTEM_PROCESSOR has many spellings, and names the kernel's architecture in a 32-bit system.
include(CheckCXXSourceCompiles)

function(thimble_check_target variable condition)
  set(CMAKE_REQUIRED_INCLUDES ${PROJECT_SOURCE_DIR})
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  check_cxx_source_compiles(
    "#include \"backends/target.hpp\"\n#if ${condition}\nint main() {}\n#else\n#error\n#endif" ${variable})
endfunction()
thimble_check_target(THIMBLE_HAS_NEON THIMBLE_NEON_BACKEND)

set(backend_sources ${probe_sources})
foreach(name ${instruction_sets})
  thimble_check_target(THIMBLE_HAS_${name} "${${name}_condition}")
  if(THIMBLE_HAS_${name})
    list(APPEND backend_sources ${${name}_sources})
  endif()
endforeach()
if(THIMBLE_HAS_NEON AND CMAKE_SIZEOF_VOID_P EQUAL 4 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # With only 16 vector registers, GCC's early scheduling spills a whole block of weights.
  set_source_files_properties(backends/simd128/multiply.cpp PROPERTIES COMPILE_OPTIONS -fno-schedule-insns)
endif()
if(THIMBLE_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # The kernels have a copy of their loops for each width and count of queries. Unrolled, and with a
  # check at every memory access, they take minutes to optimise. So they are not unrolled, and addresses
  # are checked by a call, and only once.
  set(checks -mllvm -pragma-unroll-threshold=0 -Wno-pass-failed)
  if(THIMBLE_SANITIZE MATCHES address)
    list(APPEND checks -mllvm -asan-instrumentation-with-call-threshold=0
      -fno-sanitize-address-use-after-scope -fno-sanitize=pointer-overflow,null,alignment,object-size)
  endif()
  set_source_files_properties(${avx2_sources} ${avx512_sources} ${simd128_sources}
    PROPERTIES COMPILE_OPTIONS "${checks}")
endif()
