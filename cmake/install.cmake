# Installs the libraries, the headers and the command, and describes them to CMake, to pkg-config
# and to CPack. No installed file holds the prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(packages thimble)
if(TARGET thimble_hosted)
  list(APPEND libraries thimble_hosted)
  list(APPEND public_headers runtime/thimble_hosted.h)
  list(APPEND packages thimble-hosted)
endif()
install(TARGETS ${libraries} EXPORT thimble INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${public_headers} TYPE INCLUDE)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(FILES tests/examples/answer.c tests/examples/call.c tests/examples/hosted.c tests/examples/search.c
        DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
if(THIMBLE_TOOLS)
  install(TARGETS thimble_command)
  get_target_property(share thimble_command THIMBLE_SHARE_DIR)
  if(share)
    set(data ${CMAKE_INSTALL_DATADIR})
    install(FILES ${share}/thimble.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
    install(FILES ${share}/thimble.bash DESTINATION ${data}/bash-completion/completions RENAME thimble)
    install(FILES ${share}/thimble.fish DESTINATION ${data}/fish/vendor_completions.d)
    # Debian's zsh looks in the first under /usr, and in the second only under /usr/local.
    install(FILES ${share}/_thimble DESTINATION ${data}/zsh/vendor-completions)
    install(FILES ${share}/_thimble DESTINATION ${data}/zsh/site-functions)
  endif()
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/thimble)
install(EXPORT thimble NAMESPACE thimble:: FILE thimble-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(thimble-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/thimble-config.cmake ${PROJECT_BINARY_DIR}/thimble-config-version.cmake
        DESTINATION ${package_dir})

file(RELATIVE_PATH include_from_pc
     ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN system_libraries " " private_libraries)
foreach(package ${packages})
  configure_file(cmake/${package}.pc.in ${package}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${package}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

# dpkg-shlibdeps knows only the host's packages, so a cross build gets an archive.
# tools/package-arm64.sh tells it of the target's, and asks for a Debian package.
if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  if(CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT CMAKE_CROSSCOMPILING)
    set(CPACK_GENERATOR DEB)
  endif()
  set(CPACK_PACKAGE_CONTACT "The Thimble authors")
  set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
      "Thimble is a runtime for devices with little memory. It uses no heap, and\n"
      "reuses a cached prefix only when its checksums validate.")
  string(JOIN "" CPACK_DEBIAN_PACKAGE_DESCRIPTION ${CPACK_DEBIAN_PACKAGE_DESCRIPTION})
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
  if(THIMBLE_TOOLS OR THIMBLE_HOSTED)
    set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
  endif()
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
