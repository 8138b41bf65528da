-- From the options of `coord sim` to a simulation's settings. What is wrong is refused here, with
-- what is accepted.
local errors = require "coord.runtime.errors"
local gpus = require "coord.agent.gpus"
local host = require "coord.agent.host"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"

local settings = {}

---@class coord.SimSettings: coord.RunOptions
---@field file string
---@field args string[]
---@field seed integer
---@field seeds? integer
---@field trace? boolean
---@field hosts coord.HostDescription[]
---@field faults { kind: string, rate: number?, at: number? }[] but for random delays
---@field loads coord.ScheduledLoad[]
---@field latency number
---@field bandwidth number bytes a second
---@field delay_chance number
---@field delay number
---@field fault_time number
---@field replace_after number
---@field max_time number
---@field max_events number
---@field max_busy number

local KINDS = { "delay", "kill", "stall", "crash", "partition", "reset", "cut" }
local MOST_SEEDS = 100000000
local DELAY_CHANCE = 0.1

local TIMES = { ns = 1e-9, us = 1e-6, ms = 1e-3, s = 1, min = 60, h = 3600, d = 86400, day = 86400 }
local SIZES = { K = 1e3, M = 1e6, G = 1e9, T = 1e12 }

---@param text string such as "2.5ms"
---@param units table<string, number>
---@return number?
local function quantity(text, units)
  local digits, unit = text:match("^(.-[%d.])%s*(%a*)$")
  local number = digits and tonumber(digits)
  local scale = unit == "" and 1 or units[unit or ""]
  return (text == "inf" or text == "never") and math.huge or number and scale and number * scale
end

---@param name string
---@param text string
---@param least integer
---@param most integer
---@return integer
local function whole(name, text, least, most)
  local number = math.tointeger(tonumber(text))
  if not number or number < least or number > most then
    errors.raise(
      "invalid",
      "%s takes a whole number from %d to %d, not '%s'",
      name,
      least,
      most,
      text
    )
  end
  return number --[[@as integer]]
end

---@param name string
---@param text string
---@param least number
---@param most number
---@return number
local function duration(name, text, least, most)
  local seconds = quantity(text, TIMES)
  if not (seconds and seconds >= least and seconds <= most) then
    local what =
      "%s takes seconds from %g to %g, or a time such as 50us, 20ms, 5min, 2h or 1d, not '%s'"
    errors.raise("invalid", what, name, least, most, text)
  end
  return seconds --[[@as number]]
end

---@param text string
---@return number
local function bandwidth(text)
  local digits, bits = text:gsub("/s$", ""):gsub("bit$", "")
  local amount = quantity(digits:gsub("B$", ""), SIZES)
  amount = amount and bits > 0 and amount / 8 or amount
  if not (amount and amount >= 1000) then
    local what =
      "--bandwidth takes bytes a second from 1K up, such as 500M, 10G, 100Gbit or inf, not '%s'"
    errors.raise("invalid", what, text)
  end
  return amount --[[@as number]]
end

---@param kind string
---@param text string
---@return number
local function rate_of(kind, text)
  local digits, per = text:match("^([^/]*)/?(.*)$")
  local number, span = tonumber(digits), per == "" and 1 or kind ~= "delay" and TIMES[per]
  local rate = number and span and number / span
  if not (rate and rate >= 0 and rate <= 1) then
    local accepted = kind == "delay" and "the chance for each message, from 0 to 1"
      or ("for each %s, from 0 to 1 a second, as in %s=0.01, %s=2/h or %s=1/day"):format(
        (kind == "kill" or kind == "stall") and "worker" or "host",
        kind,
        kind,
        kind
      )
    errors.raise("invalid", "--faults: the rate of %s is %s, not '%s'", kind, accepted, text)
  end
  return rate --[[@as number]]
end

---@param made coord.SimSettings
---@param item string such as "kill", "kill=2/h" or "kill@10"
local function add_fault(made, item)
  local kind, sign, text = item:match("^([^=:@]*)([=:@]?)(.*)$")
  if not tables.find(KINDS, kind) then
    local what = "--faults: there is no fault '%s'; the faults are %s"
    errors.raise("invalid", what, kind, table.concat(KINDS, ", "))
  end
  local at = sign == "@" and duration("--faults: " .. kind .. "@", text, 0, 1e9) or nil
  local rate = sign ~= "" and not at and rate_of(kind, text) or nil
  if kind == "delay" and not at then
    made.delay_chance = rate or DELAY_CHANCE
  else
    table.insert(made.faults, { kind = kind, rate = rate, at = at })
  end
end

---@param options table
---@return coord.ScheduledLoad[]
local function loads_of(options)
  local loads = {}
  for _, option in ipairs { "load", "unload" } do
    for _, item in ipairs(options[option]) do
      local what, time = item:match("^(.+)@([^@]*)$")
      if not what then
        local text = "--%s takes a %s and a time, as in controller.lua@90, not '%s'"
        errors.raise("invalid", text, option, option == "load" and "file" or "name", item)
      end
      local made = { at = duration(("--%s: %s@"):format(option, what), time, 0, 1e9), from = "." }
      if option == "unload" then
        made.name = what
      elseif what:find("^[^=/]+=.") and not sys.stat(what) then
        made.name, made.file = what:match("^(.-)=(.*)$")
      else
        made.file = what
      end
      loads[#loads + 1] = made
    end
  end
  return loads
end

---@param description coord.HostDescription
---@param option string
---@param key string
---@param text string
local function describe(description, option, key, text)
  if key == "cpus" then
    description.cpus = tonumber(text) or 0
    if not (description.cpus > 0 and description.cpus < math.huge) then
      errors.raise("invalid", "%s takes a number above 0, not '%s'", option, text)
    end
  elseif key == "gpus" then
    local is_list = text:find(",")
    description.gpus = is_list and gpus.parse(text, option) or {}
    for i = 1, is_list and 0 or whole(option, text, 0, gpus.MOST) do
      description.gpus[i] = tostring(i - 1)
    end
  else
    description.labels[key] = text
  end
end

---@param options table
---@return coord.HostDescription[]
local function hosts_of(options)
  local hosts = {}
  for i = 1, whole("--hosts", options.hosts, 1, host.MOST) do
    hosts[i] = { name = "host" .. i - 1, labels = {} }
    describe(hosts[i], "--cpus", "cpus", options.cpus)
    describe(hosts[i], "--gpus", "gpus", options.gpus)
    for _, label in ipairs(options.label) do
      local key, value = host.split_pair("--label", label)
      hosts[i].labels[key] = value
    end
  end
  for _, change in ipairs(options.host) do
    local first, last, list = change:match("^(%d+)%-?(%d*):(.+)$")
    if not first or change:find("^%d+%-:") then
      local what = "--host takes numbers and settings, as in 2-3:gpus=0,zone=b, not '%s'"
      errors.raise("invalid", what, change)
    end
    first = whole("--host", first, 0, #hosts - 1)
    for i = first, last == "" and first or whole("--host", last, first, #hosts - 1) do
      for pair in list:gmatch("[^,]+") do
        local key, value = host.split_pair("--host", pair)
        describe(hosts[i + 1], "--host: " .. key, key, value)
      end
    end
  end
  return hosts
end

---Raises `invalid` for an option that is wrong.
---@param options table
---@return coord.SimSettings
function settings.read(options)
  local made = {
    file = options.file,
    args = options.settings,
    run_dir = options.run_dir,
    transport = options.transport,
    verbose = options.verbose,
    trace = options.trace,
    seed = whole("--seed", options.seed, 0, 1 << 53),
    seeds = options.seeds and whole("--seeds", options.seeds, 1, MOST_SEEDS),
    hosts = hosts_of(options),
    faults = {},
    loads = loads_of(options),
    latency = duration("--latency", options.latency, 0, 1),
    bandwidth = bandwidth(options.bandwidth),
    delay_chance = 0,
    delay = duration("--delay-time", options.delay_time, 0, 3600),
    fault_time = duration("--fault-time", options.fault_time, 0, 1e9),
    replace_after = duration("--replace-after", options.replace_after, 0, math.huge),
    max_time = duration("--max-time", options.max_time, 0.001, 1e9),
    max_events = whole("--max-events", options.max_events, 1, 1 << 53),
    max_busy = duration("--max-busy", options.max_busy, 0.1, math.huge),
  }
  if made.trace and made.seeds and not made.run_dir then
    errors.raise("invalid", "--trace with --seeds needs a --run-dir to keep the traces in")
  end
  for item in table.concat(options.faults, ","):gmatch("[^,;%s]+") do
    add_fault(made, item)
  end
  return made
end

return settings
