-- Loads a script and validates it into a plan. Every error that can be found before the run starts
-- is raised here, with its file and line.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local fields = require "coord.script.fields"
local files = require "coord.runtime.files"
local modules = require "coord.script.modules"
local routes = require "coord.script.routes"
local script = require "coord.script"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"
local topology = require "coord.topology"

local plan = {}

---Called with each group before it is checked. It may change the group, or raise.
---@type fun(spec: coord.GroupSpec, path: string[])?
plan.adapt_group = nil

---@class coord.Plan: coord.Experiment
---@field name string
---@field bundle coord.Bundle
---@field folder string the script's, as an absolute path
---@field declared table the experiment as the script returned it
---@field place_of fun(path: string[]): string the file and line of a field
---@field route_to fun(code: any): coord.Route?
---@field find_module fun(name: string): coord.Source | false
---@field schedules table<string, table<integer, integer[][][]>> by group

---Reads a module that must be sent to the workers with the script. That is one in the script's
---folder, or one that Lua finds by a relative path, which would not be valid where a worker runs.
---@param name string
---@param folder string the script's
---@param shown string that folder as the user wrote it
---@return coord.Source | false
local function read_module(name, folder, shown)
  local own = modules.read(name, folder, shown)
  local other = not own and modules.read_from_path(name)
  return own or other and not other.path:find("^/") and other
end

---@param bundle coord.Bundle
---@param folder string
---@return fun(name: string): coord.Source | false
local function module_finder(bundle, folder)
  local shown = files.folder_of(bundle.path)
  return function(name)
    bundle.modules[name] = bundle.modules[name] or read_module(name, folder, shown)
    return bundle.modules[name]
  end
end

---Finds the line of a field, by searching the source for each name of its path in turn.
---@param source string
---@param path string[]
---@return integer?
local function line_of(source, path)
  local text, found = files.decode(source):gsub("%-%-[^\n]*", ""), nil
  for _, key in ipairs(path) do
    local pattern = "%f[%w_]" .. key:gsub("%p", "%%%0") .. "[\"']?%]?%s*=[^=]"
    found = not tonumber(key) and (text:find(pattern, found or 1) or text:find(pattern)) or found
  end
  return found and select(2, text:sub(1, found):gsub("\n", "")) + 1
end

---@param spec coord.GroupSpec
---@param cwd string
---@param path string[]
local function check_program(spec, cwd, path)
  local search = type(spec.env) == "table" and spec.env.PATH or os.getenv("PATH")
  local folders, name = files.program_folders(spec.cmd[1], cwd, search)
  local others, unusable = {}, nil
  for _, folder in ipairs(folders) do
    local found = sys.stat(folder .. "/" .. name)
    if found and found.kind == "file" and found.executable then
      return
    end
    unusable = unusable or found
  end
  for _, folder in ipairs(folders) do
    tables.append(others, sys.list(folder) or {})
  end
  local nearest = engine.nearest(name, others)
  local hint = name:find(" ") and '; give each word apart, as in { "python3", "train.py" }'
    or (sys.stat(cwd .. "/" .. name) and not unusable) and ("; did you mean './%s'?"):format(name)
    or (nearest and not unusable) and ("; did you mean '%s'?"):format(nearest)
    or ""
  local why = unusable and "is not an executable file" or "was not found"
  fields.reject(path, ": the command '%s' %s%s", spec.cmd[1], why, hint)
end

---Checks what a group needs of the file system, and makes its `cwd` absolute.
---@param spec coord.GroupSpec
---@param folder string
---@param path string[]
function plan.check_group(spec, folder, path)
  if plan.adapt_group then
    plan.adapt_group(spec, path)
  end
  spec.cwd = spec.cwd and files.within(folder, spec.cwd) or folder
  if not files.is_folder(spec.cwd) then
    fields.reject(fields.inside(path, "cwd"), ": there is no folder %s", spec.cwd)
  end
  if type(spec.cmd) == "table" and type(spec.env) ~= "function" then
    check_program(spec, spec.cwd, fields.inside(path, "cmd"))
  end
end

---@param groups table<string, coord.GroupSpec>
local function check_order(groups)
  local known, done = errors.names(groups), {}
  local function visit(name, trail)
    local path = { "groups", name, "after" }
    local earlier = tables.find(trail, name)
    if earlier then
      fields.refuse(
        path,
        "`after` goes in a circle, so none of these could start: %s -> %s",
        table.concat(trail, " -> ", earlier),
        name
      )
    end
    trail[#trail + 1] = name
    for _, other in ipairs(done[name] and {} or groups[name].after) do
      if not groups[other] then
        fields.reject(path, ": there is no group '%s'; %s", other, errors.hint(other, known))
      end
      visit(other, trail)
    end
    trail[#trail], done[name] = nil, true
  end
  for _, name in ipairs(known) do
    visit(name, {})
  end
end

---The groups of a torch world start together, so none of them can come after another.
---@param groups table<string, coord.GroupSpec>
---@param name string
---@param path string[]
function plan.check_world(groups, name, path)
  local world, seen = groups[name].torch, {}
  local function visit(spec)
    for _, other in ipairs(spec.after) do
      local joined = (groups[other] or {}).torch -- a pool forgets groups that have ended
      if joined == world then
        fields.refuse(
          path,
          "'%s' would wait for '%s', but the groups of the torch world '%s' start together",
          name,
          other,
          world
        )
      end
      for each, candidate in pairs(groups) do
        if
          not seen[each]
          and (each == other or (type(joined) == "string" and candidate.torch == joined))
        then
          seen[each] = true
          visit(candidate)
        end
      end
    end
  end
  return type(world) == "string" and visit(groups[name])
end

---@param made coord.Plan
local function check_groups(made)
  local total = 0
  check_order(made.groups)
  for _, name in ipairs(errors.names(made.groups)) do
    local spec = made.groups[name]
    total = total + spec.count
    if total > fields.MOST_WORKERS then
      errors.raise("limit", "a run has at most %d workers", fields.MOST_WORKERS)
    end
    plan.check_group(spec, made.folder, { "groups", name })
    plan.check_world(made.groups, name, { "groups", name, "after" })
    local ok, schedules =
      pcall(topology.schedules, spec.topology.rounds, spec.count, spec.topology.peers)
    if not ok then
      local problem = schedules --[[@as any]]
      local why = errors.is(problem) and problem.message or tostring(problem)
      fields.reject({ "groups", name, "topology" }, ": %s", why)
    end
    made.schedules[name] = schedules
  end
end

---@param made coord.Plan
local function check_files(made)
  for _, glob in ipairs(made.files) do
    local shipping = require "coord.runtime.shipping"
    if not shipping.stays_inside(glob) then
      fields.refuse(
        { "files" },
        "files: '%s' is outside the script's folder; put a link to it there",
        glob
      )
    elseif not shipping.glob(made.folder, glob)[1] then
      fields.refuse({ "files" }, "files: '%s' matches nothing in %s", glob, made.folder)
    end
  end
end

---@param declared table
---@param bundle coord.Bundle
---@param folder string
---@return coord.Plan
local function complete(declared, bundle, folder)
  local made = fields.experiment(declared) --[[@as coord.Plan]]
  made.name = made.name or bundle.path:match("([^/]-)%.lua$") or bundle.path:match("[^/]*$")
  made.bundle, made.folder, made.declared = bundle, folder, declared
  made.find_module = module_finder(bundle, folder)
  function made.place_of(path)
    local line = line_of(bundle.source, path)
    return line and ("%s:%d"):format(bundle.path, line) or bundle.path
  end
  made.route_to, made.schedules = routes.map(declared), {}
  check_groups(made)
  check_files(made)
  return made
end

---The plan of an experiment that has no script, and so no Lua workers, in the working directory.
---@param declared table
---@return coord.Plan
function plan.of(declared)
  local bundle = { path = declared.name, source = "", args = {}, modules = {} }
  local ok, made = pcall(complete, declared, bundle, sys.realpath(".") or ".")
  if not ok and errors.is(made) then -- there is no script, so the field's path is left out
    errors.raise("invalid", "%s", (errors.message(made):gsub("^groups%.%S+: ", "")))
  end
  return ok and made or error(made, 0)
end

---@param bundle coord.Bundle
---@param folder string
---@return coord.Plan
local function make(bundle, folder)
  script.search_with(module_finder(bundle, folder))
  local declared = script.evaluate(bundle)
  if not script.experiments[declared] then
    errors.raise(
      "invalid",
      "the script returns %s, and no experiment: end it with `return coord.experiment { ... }`",
      errors.show(declared)
    )
  end
  for _, name in ipairs(errors.names(bundle.args)) do
    if script.declared[name] == nil then
      errors.raise(
        "invalid",
        "the script has no argument '%s'; %s",
        name,
        errors.hint(name, errors.names(script.declared))
      )
    end
  end
  return complete(declared, bundle, folder)
end

---Formats any error from loading a script as one message that begins with the file and line.
---@param bundle coord.Bundle
---@param caught { problem: any, traceback: string }
---@return string
local function explain(bundle, caught)
  local problem, short = caught.problem, script.short_path(bundle.path)
  local message = errors.message(problem)
  local line = errors.is(problem) and problem.path and line_of(bundle.source, problem.path)
  if type(problem) == "string" and problem:find("^[^\n]-:%d+: ") then
    message = problem:sub(1, #short) == short and bundle.path .. problem:sub(#short + 1) or problem
    return (
      message
        :gsub("\n\tno field package.preload[^\n]*", "")
        :gsub("\n\tno file [^\n]*", "")
        :gsub(":\n\t", ": ")
    )
  end
  local place = line and ("%s:%d"):format(bundle.path, line) or errors.place(caught.traceback)
  if place and place:sub(1, #short + 1) == short .. ":" then
    place = bundle.path .. place:sub(#short + 1)
  end
  return ("%s: %s"):format(place or bundle.path, message)
end

---@param words string[]
---@return table<string, string>
local function parse_args(words)
  local args = {}
  for _, pair in ipairs(words) do
    local name, value = pair:match("^([^=]+)=(.*)$")
    if not name then
      errors.raise("invalid", "'%s' is not an argument for the script: write key=value", pair)
    end
    args[name] = value
  end
  return args
end

---Raises `invalid` if the script, or the arguments for it, are wrong.
---@param path string
---@param words string[] each `key=value`
---@param text? string the script, in place of the file's
---@return coord.Plan
function plan.load(path, words, text)
  local source = text or script.read(path).source
  local bundle = { path = path, source = source, args = parse_args(words), modules = {} }
  local folder = sys.realpath(files.folder_of(path)) or files.folder_of(path)
  local ok, made = xpcall(make, errors.caught, bundle, folder)
  if not ok then
    errors.raise(
      "invalid",
      "%s",
      explain(bundle, type(made) == "table" and made or { problem = made, traceback = "" })
    )
  end
  return made
end

return plan
