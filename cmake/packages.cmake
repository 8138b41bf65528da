# `cpack` in the build folder makes a .deb and a tarball of all that is installed.
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_FILE_NAME coord-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The coord authors")
set(CPACK_PACKAGE_DESCRIPTION
    "The coord command, its C libraries and headers, the manual and the examples.")
set(CPACK_STRIP_FILES ON)
set(CPACK_SOURCE_GENERATOR "")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
    "liblua5.4-dev, libevent-dev, libssl-dev, libmpack-dev, libjansson-dev, libsqlite3-dev")
include(CPack)
