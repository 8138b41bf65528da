-- Sends files from one host to another. The sender lists them in a manifest, and the receiver asks
-- for their contents in chunks of about STRETCH bytes. Only regular files and folders are made, and
-- only below the receiver's folder.
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local sys = require "coord.sys"

local shipping = { STRETCH = 4 << 20 }

local STRETCH, MOST_PIECES = shipping.STRETCH, 1024
local PRIVATE_FILE, ALL_MODES = tonumber("600", 8), tonumber("777", 8)

---@class coord.Shipped
---@field path string relative
---@field mode integer
---@field folder? boolean

---The position of a transfer: an entry of the manifest, and how many of its bytes have arrived.
---@alias coord.Cursor { index: integer, offset: integer }

---@param path any
---@return boolean
function shipping.stays_inside(path)
  return type(path) == "string"
    and path:find("^[^/%z][^%z]*$") ~= nil
    and not ("/" .. path .. "/"):find("/../", 1, true)
end

---@param folder string
---@return string[]
local function names_in(folder)
  local names = sys.list(folder) or {}
  table.sort(names)
  return names
end

---@param root string
---@param path string "", or one that ends in a slash
---@param parts string[]
---@param at integer
---@param found string[]
local function match(root, path, parts, at, found)
  local part = parts[at]
  if not part then
    found[#found + 1] = sys.stat(root .. "/" .. path:sub(1, -2)) and path:sub(1, -2) or nil
    return
  elseif part == "**" then
    match(root, path, parts, at + 1, found)
  elseif not part:find("[*?[]") or sys.stat(root .. "/" .. path .. part) then
    return match(root, path .. part .. "/", parts, at + 1, found)
  end
  local folder = sys.realpath(root .. "/" .. path)
  for _, name in ipairs(folder and names_in(folder) or {}) do
    local shown = sys.fnmatch(part, name) and (part:find("^%.") or not name:find("^%."))
    if shown and part ~= "**" then
      match(root, path .. name .. "/", parts, at + 1, found)
    elseif shown and sys.realpath(folder .. "/" .. name) == folder .. "/" .. name then -- no link
      match(root, path .. name .. "/", parts, at, found)
    end
  end
end

---The paths that a glob chooses below a folder. "" is the folder itself.
---@param root string
---@param glob string
---@return string[]
function shipping.glob(root, glob)
  local parts, found = {}, {}
  for part in glob:gmatch("[^/]+") do
    parts[#parts + 1] = part ~= "." and part or nil
  end
  match(root, "", parts, 1, found)
  return found
end

---Lists these paths, with their parents and all their contents. Symbolic links are followed.
---@param root string
---@param paths string[]
---@param wanted fun(path: string, real: string): boolean
---@return coord.Shipped[]
function shipping.manifest(root, paths, wanted)
  local manifest, listed, open = {}, { [""] = true }, {}
  local function list(path)
    local facts = sys.stat(root .. "/" .. path)
    if facts and facts.kind ~= "other" and not listed[path] then
      list(path:match("^(.*)/") or "")
      listed[path] = true
      table.insert(manifest, { path = path, mode = facts.mode, folder = facts.kind == "folder" })
    end
    return facts and facts.kind
  end
  local function visit(path)
    local real = sys.realpath(root .. "/" .. path)
    if real and not open[real] and wanted(path, real) and list(path) == "folder" then
      open[real] = true -- a symbolic link may form a loop
      for _, name in ipairs(names_in(real)) do
        visit(path == "" and name or path .. "/" .. name)
      end
      open[real] = nil
    end
  end
  for _, path in ipairs(paths) do
    visit(path)
  end
  return manifest
end

---Reads the next chunk, which has one piece for each entry from the cursor on. A piece of STRETCH
---bytes means that its entry continues; only the last piece can be that long.
---@param root string
---@param manifest coord.Shipped[]
---@param cursor coord.Cursor
---@return string[]
function shipping.read(root, manifest, cursor)
  local pieces, size = {}, 0
  for index = cursor.index, math.min(#manifest, cursor.index + MOST_PIECES - 1) do
    local entry, piece = manifest[index], ""
    if not entry.folder then
      local file <close>, problem = io.open(root .. "/" .. entry.path, "rb")
      if file and file:seek("set", index == cursor.index and cursor.offset or 0) then
        piece, problem = file:read(STRETCH)
      end
      if problem then
        errors.raise("io", "%s could not be sent: %s", entry.path, problem)
      end
    end
    table.insert(pieces, piece or "")
    size = size + #pieces[#pieces]
    if size >= STRETCH then
      break
    end
  end
  return pieces
end

---@param path string
---@param done any
---@param problem? string
local function check_received(path, done, problem)
  if not done then
    errors.raise("io", "%s could not be received: %s", path, problem)
  end
  return done
end

---@param draft string
---@param piece string
local function append(draft, piece)
  local file, problem = sys.open(draft, "append", PRIVATE_FILE)
  if not file then
    return nil, problem
  end
  local written, failure = sys.write(file, piece)
  sys.close(file)
  return written, failure
end

---@class coord.Receiver
---@field read fun(cursor: coord.Cursor): string[] as shipping.read, on the sender
---@field draft string the temporary path of the file that is being received
---@field folder fun(path: string): boolean?, string? makes one
---@field file fun(path: string): boolean?, string? moves the draft to its place

---Receives all that a manifest lists, in its order.
---@param manifest coord.Shipped[]
---@param receiver coord.Receiver
function shipping.fetch(manifest, receiver)
  for _, entry in ipairs(manifest) do
    if not shipping.stays_inside(entry.path) then
      errors.raise("denied", "the path %s would leave its folder", errors.show(entry.path))
    end
  end
  local cursor, draft = { index = 1, offset = 0 }, receiver.draft
  local _ <close> = errors.finally(function()
    os.remove(draft)
  end)
  os.remove(draft)
  while manifest[cursor.index] do
    for _, piece in ipairs(receiver.read(cursor)) do
      local entry = manifest[cursor.index]
      if entry.folder then
        check_received(entry.path, receiver.folder(entry.path))
      else
        check_received(entry.path, append(draft, piece))
      end
      cursor.offset = cursor.offset + #piece
      if #piece < STRETCH then
        if not entry.folder then
          sys.chmod(draft, entry.mode & ALL_MODES)
          check_received(entry.path, receiver.file(entry.path))
          os.remove(draft)
        end
        cursor.index, cursor.offset = cursor.index + 1, 0
      end
    end
  end
end

---Receives into a new folder.
---@param manifest coord.Shipped[]
---@param read fun(cursor: coord.Cursor): string[]
---@param root string
function shipping.fetch_into(manifest, read, root)
  local draft = root .. ".part"
  check_received(root, files.make_folders(root))
  shipping.fetch(manifest, {
    read = read,
    draft = draft,
    folder = function(path)
      return files.make_folders(root .. "/" .. path)
    end,
    file = function(path)
      return os.rename(draft, root .. "/" .. path)
    end,
  })
  for i = #manifest, 1, -1 do -- last, since a folder's mode may forbid writing to it
    if manifest[i].folder then
      sys.chmod(root .. "/" .. manifest[i].path, manifest[i].mode & ALL_MODES)
    end
  end
end

return shipping
