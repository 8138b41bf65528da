std = "lua54"
max_line_length = 100
max_string_line_length = false
self = false
exclude_files = { "build*/", ".tools/" }

-- Annotations declare functions without using their arguments.
files["bindings/lua/annotations/"] = { unused = false }
