-- Host files in MPI's format: `name`, `name slots=4` or `name:4` on each line.
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local host = require "coord.agent.host"
local sys = require "coord.sys"

local hostfile = {}

local FORMS = "write NAME, NAME slots=4 or NAME:4"
local IGNORED = { max_slots = true, ["max-slots"] = true }

---@param text string
---@return integer?
local function slots_in(text)
  return text:find("^%d+$") and math.tointeger(tonumber(text)) or nil
end

---@param line string with no comment, and not blank
---@return coord.Target? target
---@return string? problem
local function parse_line(line)
  local first, rest = line:gsub("%s*=%s*", "="):match("^%s*(%S+)(.*)$")
  local user, place = first:match("^([%w_][%w_.-]*)@(.*)$")
  place = place or first
  local name, count = place:match("^%[([%x:.]+)%]:?(.*)$")
  if not name and not place:find("^[%x.]*:[%x:.]*:[%x.]*$") then
    name, count = place:match("^([%w_][%w_.-]*):?(.*)$")
    if not name or not (count == "" or place:find(":")) then
      return nil, ("'%s' is not a host's name"):format(first)
    end
  end
  count = count ~= "" and count or nil
  for word in rest:gmatch("%S+") do
    local key, value = word:match("^([^=]+)=(.*)$")
    if key ~= "slots" and not IGNORED[key] or (key == "slots" and count) then
      return nil, ("'%s' is not understood"):format(word)
    end
    count = key == "slots" and value or count
  end
  if count and not slots_in(count) then
    return nil, ("'%s' is not a number of slots"):format(count)
  end
  name = name or place
  return { name = name, names = { name }, user = user, slots = count and slots_in(count) }
end

---The hosts, in order. The slots of a repeated host are added up, and a line with no count adds 1.
---@param path string
---@return coord.Target[]
function hostfile.read(path)
  local text, failure = files.read(path)
  if not text then
    errors.raise("invalid", "the host file cannot be read: %s", failure)
  end
  local targets, by_name, number = {}, {}, 0
  for line in
    (files.decode(text --[[@as string]]) .. "\n"):gmatch("(.-)\n")
  do
    number, line = number + 1, line:gsub("#.*", ""):gsub("\u{a0}", " ")
    if line:find("%S") then
      local target, problem = parse_line(line)
      if not target then
        error(errors.new("invalid", ("%s:%d: %s; %s"):format(path, number, problem, FORMS)), 0)
      end
      local earlier = by_name[target.name]
      if earlier then
        earlier.slots = (earlier.slots or 1) + (target.slots or 1)
      else
        targets[#targets + 1], by_name[target.name] = target, target
      end
    end
  end
  if not targets[1] then
    errors.raise("invalid", "%s names no host; on each line %s", path, FORMS)
  end
  return targets
end

---@param name string
---@return boolean
local function is_this_host(name)
  local own = select(3, sys.identity())
  if name == "localhost" or name == own or name == own:match("^[^.]*") then
    return true
  end
  local here, there = sys.route(name)
  return there ~= nil and here == there and not host.is_loopback(there)
end

---@param path string
---@param command coord.Launcher
---@return coord.Launch
function hostfile.launch(path, command)
  local launch = { command = command, targets = {}, places = {} }
  for place, target in ipairs(hostfile.read(path)) do
    launch.places[target.name] = place
    if not launch.own and not target.user and is_this_host(target.name) then
      launch.own = target
    else
      table.insert(launch.targets, target)
    end
  end
  return launch
end

return hostfile
