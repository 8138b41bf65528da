# The libraries that are installed: libcoord and libcoord-lua, shared and static. They are made of
# the objects of the build's own archives, and need what those need.
include(CMakePackageConfigHelpers)

set(COORD_SOVERSION 0)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/coord)

# Sets `modules` to the pkg-config modules that some targets link to, and `libraries` to their flags.
function(coord_dependencies)
  set(modules "")
  set(libraries "")
  foreach(target IN LISTS ARGN)
    get_target_property(linked ${target} LINK_LIBRARIES)
    foreach(name IN LISTS linked)
      if(name MATCHES "^PkgConfig::(.*)")
        list(APPEND modules ${${CMAKE_MATCH_1}_MODULE_NAME})
        list(APPEND libraries ${${CMAKE_MATCH_1}_LDFLAGS})
      endif()
    endforeach()
  endforeach()
  list(REMOVE_DUPLICATES modules)
  set(modules ${modules} PARENT_SCOPE)
  set(libraries ${libraries} PARENT_SCOPE)
endfunction()

# coord_library(coord-lua EXPORT lua BASE coord DESCRIPTION text FROM archives...)
function(coord_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "EXPORT;BASE;DESCRIPTION" FROM)
  coord_dependencies(${ARG_FROM})
  list(TRANSFORM ARG_FROM REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)

  # Joined into one object, the engine's own symbols can be made local, and clash with no host's.
  set(joined ${PROJECT_BINARY_DIR}/${name}.o)
  add_custom_command(OUTPUT ${joined}
                     COMMAND ${CMAKE_LINKER} -r -o ${joined} ${objects}
                     COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${joined}
                     DEPENDS ${ARG_FROM} COMMENT "Joining the objects of lib${name}"
                     COMMAND_EXPAND_LISTS VERBATIM)
  add_library(${name}-static STATIC ${joined})
  target_link_libraries(${name}-static INTERFACE $<INSTALL_INTERFACE:coord::${ARG_EXPORT}_needs>)
  set_target_properties(${name}-static PROPERTIES EXPORT_NAME ${ARG_EXPORT}_static
                        ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

  add_library(${name}-shared SHARED ${objects})
  target_link_libraries(${name}-shared PRIVATE ${libraries} Threads::Threads m ${CMAKE_DL_LIBS})
  target_link_options(${name}-shared PRIVATE LINKER:--as-needed,-Bsymbolic-functions
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
  if(NOT COORD_SANITIZE)
    target_link_options(${name}-shared PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(${name}-shared PROPERTIES EXPORT_NAME ${ARG_EXPORT} INSTALL_RPATH $ORIGIN
                        BUILD_WITH_INSTALL_RPATH ON
                        VERSION ${PROJECT_VERSION} SOVERSION ${COORD_SOVERSION})

  foreach(form shared static)
    set_target_properties(${name}-${form} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C)
    target_include_directories(${name}-${form} INTERFACE
                               $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/engine/include>
                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    if(ARG_BASE)
      target_link_libraries(${name}-${form} INTERFACE ${ARG_BASE}-${form})
    endif()
  endforeach()
  if(ARG_BASE)
    target_link_libraries(${name}-shared PRIVATE ${ARG_BASE}-shared)
  endif()
  install(TARGETS ${name}-shared ${name}-static EXPORT coord
          LIBRARY COMPONENT runtime NAMELINK_COMPONENT development ARCHIVE COMPONENT development)

  list(JOIN modules " " modules)
  set(${ARG_EXPORT}_modules ${modules} PARENT_SCOPE)
  file(RELATIVE_PATH up ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  string(REGEX REPLACE "/$" "" up ${up})
  configure_file(cmake/library.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
          COMPONENT development)
endfunction()

coord_library(coord EXPORT coord FROM coord_engine coord_pure DESCRIPTION "${PROJECT_DESCRIPTION}")
coord_library(coord-lua EXPORT lua BASE coord FROM coord_lua DESCRIPTION "Lua scripts for coord")

configure_file(cmake/coord-config.cmake.in coord-config.cmake @ONLY)
write_basic_package_version_file(coord-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT coord NAMESPACE coord:: FILE coord-targets.cmake DESTINATION ${package_dir}
        COMPONENT development)
install(FILES ${PROJECT_BINARY_DIR}/coord-config.cmake
              ${PROJECT_BINARY_DIR}/coord-config-version.cmake
        DESTINATION ${package_dir} COMPONENT development)
install(DIRECTORY engine/include/coord TYPE INCLUDE COMPONENT development)
install(DIRECTORY docs examples TYPE DOC COMPONENT documentation
        PATTERN __pycache__ EXCLUDE PATTERN runs EXCLUDE PATTERN build EXCLUDE)
install(FILES README.md CONTRIBUTING.md TYPE DOC COMPONENT documentation)
install(CODE "include(\"${CMAKE_CURRENT_LIST_DIR}/licences.cmake\")
              copy_licences(\"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_DOCDIR}/licences\"
                            ${ARGPARSE_LUA} ${DYGRAPHS_DIR}/dygraph.min.js)" COMPONENT runtime)
