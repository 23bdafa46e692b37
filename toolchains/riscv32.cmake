# 32-bit RISC-V with single-precision floats (RV32IMAFC) and no operating system.
# Debian: gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf libstdc++-arm-none-eabi-dev.
set(CMAKE_SYSTEM_PROCESSOR riscv32)
set(triple riscv64-unknown-elf)
set(flags "-march=rv32imafc -mabi=ilp32f -mstrict-align -idirafter /usr/lib/picolibc/${triple}/include")
set(CMAKE_EXE_LINKER_FLAGS_INIT --specs=picolibc.specs)
include(${CMAKE_CURRENT_LIST_DIR}/bare-metal.cmake)

# Debian has no C++ headers for this compiler. Those for 32-bit Arm serve, since the core uses only
# templates from them.
file(GLOB cxx_headers /usr/include/newlib/c++/*)
if(NOT cxx_headers)
  message(FATAL_ERROR "The C++ headers were not found. Install libstdc++-arm-none-eabi-dev.")
endif()
string(APPEND CMAKE_CXX_FLAGS_INIT " -isystem ${cxx_headers} -isystem ${cxx_headers}/arm-none-eabi")
