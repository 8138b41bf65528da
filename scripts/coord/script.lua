-- Evaluating a script from its source, the same way on the coordinator and in every Lua worker.
local errors = require "coord.errors"
local ops = require "coord.ops"

local script = {}

---All that a worker needs to evaluate the script as the coordinator did.
---@class coord.Bundle
---@field path string as the user gave it
---@field source string
---@field args table<string, string>
---@field modules table<string, coord.Source | false> by name; false if it is not the script's

---@class coord.Source
---@field path string
---@field source string

---@type table<string, string>
local given = {}

---The arguments that the script has declared, with their values.
---@type table<string, any>
script.declared = {}

---The tables that have passed through `coord.experiment`.
---@type table<table, true>
script.experiments = setmetatable({}, { __mode = "k" })

---@param source string
---@return string
local function from_utf16(source)
  local format, pieces, at = source:byte() == 0xff and "<I2" or ">I2", {}, 3
  while at < #source do
    local code = format:unpack(source, at)
    if code >= 0xd800 and code < 0xdc00 and at + 2 < #source then
      at = at + 2
      code = 0x10000 + (code - 0xd800) * 0x400 + format:unpack(source, at) % 0x400
    end
    pieces[#pieces + 1], at = utf8.char(code), at + 2
  end
  return table.concat(pieces)
end

---The text of a file as editors save it: with no byte-order mark, and a `#!` line left blank.
---@param source string
---@return string
function script.plain(source)
  if source:find("^\xff\xfe") or source:find("^\xfe\xff") then
    source = from_utf16(source)
  end
  source = source:sub(-1) == "\x1a" and source:sub(1, -2) or source -- DOS's end of file
  return (source:gsub("^\xef\xbb\xbf", ""):gsub("^#[^\r\n]*", ""))
end

---Lua shows the last 59 bytes of a chunk's name; a path that is longer is cut at a folder.
---@param path string
---@return string
function script.short_path(path)
  return #path < 60 and path or "..." .. (path:sub(-55):match("/.*") or path:sub(-55))
end

---What a web page or a word processor puts in code, and is hard to see there.
local LOOKALIKES = {
  { "\u{a0}", "a no-break space" },
  { "\u{200b}", "a zero-width space" },
  { "\u{feff}", "a byte-order mark" },
  { "\u{201c}", "a curly quote" },
  { "\u{2018}", "a curly quote" },
  { "\u{2013}", "a dash in place of - or --" },
  { "\u{2014}", "a dash in place of - or --" },
}

---@param problem string a syntax error
---@param text string
---@return string
local function name_lookalike(problem, text)
  local number, byte = problem:match(":(%d+): .* near '<\\(%d+)>'$")
  local lines = (text:gsub("\r\n?", "\n") .. "\n"):gmatch("(.-)\n")
  local line = ""
  for _ = 1, tonumber(number) or 0 do
    line = lines() or ""
  end
  for _, pair in ipairs(LOOKALIKES) do
    if pair[1]:byte() == tonumber(byte) and line:find(pair[1], 1, true) then
      return ("%s: the line has %s (U+%04X)"):format(problem, pair[2], utf8.codepoint(pair[1]))
    end
  end
  return problem
end

---Compiles source text, never bytecode. Raises Lua's own message, with the file and line.
---@param file coord.Source | coord.Bundle
---@return function
function script.compile(file)
  local text = script.plain(file.source)
  local chunk, problem = load(text, "@" .. script.short_path(file.path), "t")
  if not chunk and file.source:find("^\27Lua") then
    problem = file.path .. ": this is compiled Lua, and coord takes source"
  end
  return chunk or error(name_lookalike(problem --[[@as string]], text), 0)
end

local BOOLEANS = {
  ["true"] = true,
  yes = true,
  on = true,
  ["1"] = true,
  ["false"] = false,
  no = false,
  off = false,
  ["0"] = false,
}
local UNBOUNDED = { inf = math.huge, ["math.huge"] = math.huge, ["-inf"] = -math.huge }

---@param text string
---@param default any
---@return any value nil if the text is not of the default's type
---@return string type
local function convert(text, default)
  if math.type(default) == "integer" then
    local wraps = #(text:match("[xX]0*(%x+)") or "") > 16
    return not wraps and math.tointeger(tonumber(text)) or nil, "an integer"
  elseif type(default) == "number" then
    local number = UNBOUNDED[text] or tonumber(text)
    return number and number + 0.0, "a number"
  elseif type(default) == "boolean" then
    return BOOLEANS[text:lower()], "true or false"
  elseif type(default) ~= "table" then
    return text, "a string"
  end
  local list = {}
  for piece in text:gmatch("[^,]+") do
    local item, kind = convert(piece:match("^%s*(.-)%s*$"), default[1])
    if item == nil then
      return nil, "a list with commas, each item " .. kind
    end
    list[#list + 1] = item
  end
  return list, "a list"
end

---Declares the script's arguments by their defaults, and returns their values.
---@generic T: table
---@param defaults T
---@return T
function script.args(defaults)
  errors.expect(defaults, "table", "the argument of coord.args")
  local values = {}
  for name, default in pairs(defaults) do
    if type(name) ~= "string" then
      errors.raise("invalid", "coord.args takes names with defaults, as in { learners = 4 }")
    end
    local value, kind = default, nil
    if given[name] then
      value, kind = convert(given[name], default)
    end
    if value == nil then
      errors.raise(
        "invalid",
        "the argument '%s' must be %s, as its default is, not '%s'",
        name,
        kind,
        given[name]
      )
    end
    values[name], script.declared[name] = value, value
  end
  return errors.spell_checked(values, "the table of arguments")
end

---Marks a table as the script's experiment. The coordinator checks its fields.
---@generic T: table
---@param fields T
---@return T
function script.experiment(fields)
  errors.expect(fields, "table", "the argument of coord.experiment")
  script.experiments[fields] = true
  return fields
end

---Has `require` look among the script's own modules first.
---@param find fun(name: string): coord.Source | false
function script.search_with(find)
  table.insert(package.searchers, 2, function(name)
    local file = find(name)
    if not file then
      return ("no module '%s' in the script's folder"):format(name)
    end
    return script.compile(file), file.path
  end)
end

---The file of a module that travels with the script: one in its folder, or else one that Lua would
---find by a relative path, which means nothing where a worker runs.
---@param name string
---@param folder string the script's
---@param shown string that folder as the user wrote it
---@return coord.Source | false
function script.read_module(name, folder, shown)
  local files = require "coord.files"
  for _, ending in ipairs { ".lua", "/init.lua" } do
    local relative = name:gsub("%.", "/"):gsub("^/+", "") .. ending
    local source = files.read(folder .. "/" .. relative)
    if source then
      return { path = files.within(shown, relative), source = source }
    end
  end
  local path = package.searchpath(name, package.path)
  local source = path and not path:find("^/") and files.read(path)
  return source and { path = path, source = source } or false
end

---Runs the script's top level, and returns what it does.
---@param bundle coord.Bundle
---@return any
function script.evaluate(bundle)
  given = bundle.args
  ops.hooks.declaring = true
  local _ <close> = setmetatable({}, {
    __close = function()
      ops.hooks.declaring = false
    end,
  })
  return (script.compile(bundle)())
end

---The way from the experiment to one of its functions or tables: a string or number is a key, and
---a list of one number an upvalue. A worker follows it in its own evaluation of the script.
---@alias coord.Route (string | integer | integer[])[]

---@param value any
---@return fun(): any, any
local function steps_from(value)
  local steps = {}
  if type(value) == "table" then
    for key, item in next, value do
      steps[#steps + 1] = (type(key) == "string" or math.type(key) == "integer") and { key, item }
        or nil
    end
  else
    for i = 1, debug.getinfo(value, "u").nups do
      steps[#steps + 1] = { { i }, (select(2, debug.getupvalue(value, i))) }
    end
  end
  local at = 0
  return function()
    at = at + 1
    local step = steps[at] or {}
    return step[1], step[2]
  end
end

---The routes to all the functions and tables that the top level has made.
---@param experiment table
---@return fun(target: any): coord.Route?
function script.map(experiment)
  ---@type table<any, table | false> each one's holder and the step from it; false ends a route
  local came_from = { [experiment] = false }
  local queue = { experiment }
  for name, module in pairs(package.loaded) do
    if name:find("^coord") and type(module) ~= "boolean" then
      came_from[module] = false
    end
  end
  for _, value in ipairs(queue) do
    for step, item in steps_from(value) do
      if (type(item) == "table" or type(item) == "function") and came_from[item] == nil then
        came_from[item], queue[#queue + 1] = { value, step }, item
      end
    end
  end
  return function(target)
    local route = {}
    while came_from[target] do
      table.insert(route, 1, came_from[target][2])
      target = came_from[target][1]
    end
    return target == experiment and route or nil
  end
end

---@param experiment any
---@param route coord.Route
---@return any
function script.follow(experiment, route)
  local value = experiment
  for _, step in ipairs(route) do
    if type(step) == "table" then
      value = type(value) == "function" and select(2, debug.getupvalue(value, step[1])) or nil
    else
      value = type(value) == "table" and rawget(value, step) or nil
    end
  end
  return value
end

return script
