# Cortex-M55 with no operating system.
# Debian: gcc-arm-none-eabi libstdc++-arm-none-eabi-dev picolibc-arm-none-eabi.
set(CMAKE_SYSTEM_PROCESSOR arm)
set(triple arm-none-eabi)
set(flags "-mcpu=cortex-m55 -mthumb -mfloat-abi=hard -idirafter /usr/lib/picolibc/${triple}/include")
set(CMAKE_EXE_LINKER_FLAGS_INIT --specs=picolibc.specs)
include(${CMAKE_CURRENT_LIST_DIR}/bare-metal.cmake)
