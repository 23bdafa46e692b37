# Cortex-M7 with no operating system. It assumes only single-precision floats, and makes no unaligned
# access, so it is safe where UNALIGN_TRP is set.
# Debian: gcc-arm-none-eabi libstdc++-arm-none-eabi-dev picolibc-arm-none-eabi.
set(CMAKE_SYSTEM_PROCESSOR arm)
set(triple arm-none-eabi)
set(flags "-mcpu=cortex-m7 -mthumb -mfloat-abi=hard -mfpu=fpv5-sp-d16 -mno-unaligned-access")
string(APPEND flags " -idirafter /usr/lib/picolibc/${triple}/include")
set(CMAKE_EXE_LINKER_FLAGS_INIT --specs=picolibc.specs)
include(${CMAKE_CURRENT_LIST_DIR}/bare-metal.cmake)
