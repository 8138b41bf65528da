std = "lua54"
max_line_length = 100
max_string_line_length = false
self = false
exclude_files = { "build*/", ".tools/" }

-- Annotations declare functions without using their arguments.
files["bindings/lua/types/"] = { unused = false }
-- An annotation cannot be continued on a second line.
files["bindings/lua/types/editor/"] = { unused = false, max_comment_line_length = false }
