-- Reading and writing whole files, and finding programs.
local errors = require "coord.runtime.errors"
local sys = require "coord.sys"

local files = {}

local ENOENT = 2

---@param path string
---@return string? content
---@return string? problem
---@return integer? errno if the file could not be opened
function files.read(path)
  local file <close>, problem, errno = io.open(path, "rb")
  if not file then
    return nil, problem, errno
  end
  local content, failure = file:read("a")
  return content, failure and ("%s: %s"):format(path, failure)
end

---Turns the bytes of a text file, however an editor or a spreadsheet has saved it, into UTF-8 whose
---lines end with "\n". A byte-order mark and DOS's end-of-file character are removed.
---@param bytes string
---@return string
function files.decode(bytes)
  local mark = bytes:sub(1, 2)
  local text = (mark == "\xff\xfe" or mark == "\xfe\xff") and sys.to_utf8(bytes, "UTF-16") or bytes
  return (text:gsub("^\u{feff}", ""):gsub("\x1a$", ""):gsub("\r+\n", "\n"):gsub("\r", "\n"))
end

---Reads and decodes a text file. Raises `not_found` or `io`.
---@param path string
---@return string
function files.read_text(path)
  local bytes, problem, errno = files.read(path)
  if not bytes then
    errors.raise(errno == ENOENT and "not_found" or "io", "%s", problem)
  end
  return files.decode(bytes --[[@as string]])
end

---@param path string
---@param content string
---@return boolean? written
---@return string? problem
function files.append(path, content)
  local file <close>, problem = io.open(path, "ab")
  if not file then
    return nil, problem
  end
  problem = select(2, file:write(content)) or select(2, file:flush())
  return not problem or nil, problem and ("%s: %s"):format(path, problem)
end

---The first bytes of a regular file, or "" if there is no such file.
---@param path string
---@param size integer
---@return string
function files.head(path, size)
  local file <close> = (sys.stat(path) or {}).kind == "file" and io.open(path, "rb") or nil
  return file and file:read(size) or ""
end

---@param path string
---@param content string
---@param options { sync: boolean?, mode: integer?, draft: string, place: function }
---@return boolean? written
---@return string? problem
local function write_whole(path, content, options)
  os.remove(options.draft)
  local file, problem = sys.open(options.draft, "create", options.mode)
  if not file then
    return nil, problem
  end
  local ok ---@type any
  ok, problem = sys.write(file, content)
  if ok and options.sync then
    ok, problem = sys.sync(file)
  end
  sys.close(file)
  if ok then
    ok, problem = options.place(options.draft, path)
  end
  os.remove(options.draft)
  if not ok then
    return nil, ("%s: %s"):format(path, problem)
  end
  return true
end

---Writes a file atomically, replacing any that exists.
---@param path string
---@param content string
---@param options? { sync: boolean? }
---@return boolean? written
---@return string? problem
function files.replace(path, content, options)
  local sync = options and options.sync
  local draft = path .. ".coord-draft"
  return write_whole(path, content, { sync = sync, draft = draft, place = os.rename })
end

---Writes a file atomically, and fails if it exists.
---@param path string
---@param content string
---@param mode integer
---@return boolean? written
---@return string? problem
function files.create(path, content, mode)
  local pid, _, host = sys.identity()
  local draft = ("%s.%s.%d"):format(path, host, pid)
  return write_whole(path, content, { sync = true, mode = mode, draft = draft, place = sys.link })
end

---Renames `a.csv` to the first free name of `a.1.csv`, `a.2.csv` and so on.
---@param path string
---@return string? new_path
---@return string? problem
function files.set_aside(path)
  local ending, number = path:match("%.[^./]*$") or "", 0
  local aside
  repeat
    number = number + 1
    aside = ("%s.%d%s"):format(path:sub(1, #path - #ending), number, ending)
  until not sys.stat(aside)
  local moved, problem = os.rename(path, aside)
  return moved and aside or nil, problem
end

---@param path string
---@return string
function files.folder_of(path)
  return path:match("^(.*[^/])/+[^/]+/*$") or (path:find("^/") and "/" or ".")
end

---@param path string
---@param folder string what a relative path starts from
---@return string
function files.within(folder, path)
  return (path:find("^/") or folder == ".") and path or folder .. "/" .. path
end

---The one absolute path of a file, however it is spelled. The file itself need not exist.
---@param path string
---@return string
function files.full_path(path)
  local folder = sys.realpath(files.folder_of(path))
  return sys.realpath(path) or folder and folder:gsub("/?$", "/", 1) .. path:match("[^/]*$") or path
end

---@param path string
---@return boolean
function files.is_folder(path)
  return (sys.stat(path) or {}).kind == "folder"
end

---The path relative to the folder: "" for the folder itself, and nil for a path outside it.
---@param folder string
---@param path string
---@return string?
function files.below(folder, path)
  local prefix = folder:gsub("/*$", "/", 1)
  return (path .. "/"):sub(1, #prefix) == prefix and path:sub(#prefix + 1) or nil
end

---Removes a folder and its contents, without following symbolic links.
---@param path string
function files.remove_tree(path)
  if os.remove(path) or sys.realpath(path) ~= path then
    return
  end
  sys.chmod(path, tonumber("700", 8))
  for _, name in ipairs(sys.list(path) or {}) do
    files.remove_tree(path .. "/" .. name)
  end
  os.remove(path)
end

---@param bytes integer
---@return string
function files.random_hex(bytes)
  local random <close> = assert(io.open("/dev/urandom", "rb"))
  return ("%02x"):rep(bytes):format(random:read(bytes):byte(1, bytes))
end

---A path in the folder for temporary files, which nothing has.
---@param prefix string
---@return string
function files.temporary_name(prefix)
  local folder = sys.realpath(os.getenv("TMPDIR") or "") or sys.realpath("/tmp") or "/tmp"
  return ("%s/%s%s"):format(folder, prefix, files.random_hex(8))
end

---Makes a folder and its missing parents.
---@param path string
---@return boolean? made
---@return string? problem
function files.make_folders(path)
  if files.is_folder(path) then
    return true
  end
  if files.folder_of(path) ~= path then
    local made, problem = files.make_folders(files.folder_of(path))
    if not made then
      return nil, problem
    end
  end
  local made, problem = sys.mkdir(path)
  if made or files.is_folder(path) then
    return true
  end
  return nil, problem
end

---The folders in which a program would be looked for, and its name in them.
---@param program string
---@param cwd string
---@param path? string the PATH
---@return string[] folders
---@return string name
function files.program_folders(program, cwd, path)
  if program:find("/") then
    return { files.within(cwd, files.folder_of(program)) }, program:match("[^/]*$")
  end
  local folders = {}
  for folder in ((path or "/usr/local/bin:/usr/bin:/bin") .. ":"):gmatch("([^:]*):") do
    folders[#folders + 1] = files.within(cwd, folder)
  end
  return folders, program
end

---@param name string
---@return boolean
function files.find_program(name)
  for _, folder in ipairs((files.program_folders(name, ".", os.getenv("PATH")))) do
    if (sys.stat(folder .. "/" .. name) or {}).executable then
      return true
    end
  end
  return false
end

return files
