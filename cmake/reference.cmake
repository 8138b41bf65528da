# What helps at a shell and in an editor: the man page, completions, and the Lua annotations.
set(folder ${PROJECT_BINARY_DIR}/reference)
set(written ${folder}/coord.1 ${folder}/coord.bash ${folder}/coord.zsh ${folder}/coord.fish)
file(MAKE_DIRECTORY ${folder})
add_custom_command(OUTPUT ${written}
                   COMMAND coord check ${CMAKE_CURRENT_LIST_DIR}/reference.lua folder=${folder}
                           > ${folder}/log
                   DEPENDS coord ${CMAKE_CURRENT_LIST_DIR}/reference.lua
                   COMMENT "Writing the man page and the completions" VERBATIM)
add_custom_target(reference ALL DEPENDS ${written})

set(data ${CMAKE_INSTALL_DATADIR})
install(FILES ${folder}/coord.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT documentation)
install(FILES ${folder}/coord.bash DESTINATION ${data}/bash-completion/completions RENAME coord
        COMPONENT runtime)
install(FILES ${folder}/coord.zsh DESTINATION ${data}/zsh/site-functions RENAME _coord
        COMPONENT runtime)
install(FILES ${folder}/coord.fish DESTINATION ${data}/fish/vendor_completions.d COMPONENT runtime)

file(GLOB annotations CONFIGURE_DEPENDS bindings/lua/types/editor/*.lua)
install(FILES ${annotations} bindings/lua/types/json.lua bindings/lua/types/tensor.lua
        DESTINATION ${data}/coord/lua COMPONENT development)
