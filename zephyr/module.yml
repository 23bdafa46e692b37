# Thimble as a Zephyr module. NEVER RUN with Zephyr: see docs/installing.md.
name: thimble
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig
