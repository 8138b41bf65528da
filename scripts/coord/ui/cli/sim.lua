local errors = require "coord.runtime.errors"
local output = require "coord.runtime.output"
local planning = require "coord.ui.cli.planning"
local tables = require "coord.runtime.tables"

local sim = { summary = "Run an experiment on simulated hosts, with faults, from a seed." }

---Name, argument, default and help of the options that shape a run; "*" may be repeated.
local OPTIONS = {
  { "--hosts", "N", "1", "How many hosts there are; the coordinator is on host0." },
  { "--cpus", "N", "8", "Each host's CPUs." },
  { "--gpus", "N", "8", "Each host's GPUs." },
  { "--label", "K=V", "*", "A label of every host." },
  {
    "--host",
    "RANGE:K=V,...",
    "*",
    "Other cpus, gpus or labels for some, as in 2-3:gpus=0,zone=b.",
  },
  { "--latency", "TIME", "50us", "Between two hosts, one way." },
  { "--bandwidth", "RATE", "10Gbit", "Into each host, and out of it; bytes a second, or bits." },
  {
    "--faults",
    "LIST",
    "*",
    "Any of delay, kill, stall, crash, partition, reset and cut; "
      .. "each may have a rate, as in kill=2/h, or a time, as in crash@90.",
  },
  { "--fault-time", "TIME", "60", "The longest that a stall, a partition or a cut lasts." },
  { "--delay-time", "TIME", "100ms", "The longest that a message is delayed." },
  { "--replace-after", "TIME", "60", "From a host's loss until a new one starts; or never." },
  { "--load", "[NAME=]FILE@TIME", "*", "Load a script at that time, as `coord load` does." },
  { "--unload", "NAME@TIME", "*", "Unload it at that time." },
  { "--max-time", "TIME", "7d", "The virtual time after which a run is ended." },
  { "--max-events", "N", "50000000", "The events after which a run is ended." },
  { "--max-busy", "TIME", "10", "The real CPU time that a process may use without waiting." },
}

---@param command table
function sim.define(command)
  planning.define_script(command)
  command:option("--seed", "The seed; with --seeds, the first.", "1"):argname("N")
  command:option("--seeds", "Run this many seeds, on all cores, and sum them up."):argname("N")
  command
    :option("--run-dir", "Where logs and results go; with --seeds, to DIR/seed-N.")
    :argname("DIR")
  command:flag("--trace", "Record every wait and transfer, in trace.json of the run directory.")
  for _, row in ipairs(OPTIONS) do
    local option = command:option(row[1], row[4]):argname(row[2])
    option[row[3] == "*" and "count" or "default"](option, row[3])
  end
  command
    :option("--transport", "With tls, processes on one host share no memory.", "auto")
    :choices { "auto", "tls" }
end

---@param word string
---@return string
local function quoted(word)
  return word:find("^[%w_./=:,@+%%-]+$") and word or "'" .. word:gsub("'", "'\\''") .. "'"
end

---The command that runs one seed with these options.
---@param options table
---@param seed integer
---@return string
local function replay(options, seed)
  local words = { "coord", "sim", options.file, table.unpack(options.settings) }
  for _, row in ipairs { { "--transport", "", "auto" }, table.unpack(OPTIONS) } do
    local given = options[row[1]:sub(3):gsub("%-", "_")]
    for _, value in ipairs(row[3] == "*" and given or { given ~= row[3] and given or nil }) do
      tables.append(words, { row[1], value })
    end
  end
  return ("%s --seed %d"):format(table.concat(tables.map(words, quoted), " "), seed)
end

---@param options table
---@return integer
function sim.run(options)
  local batch, names = require "coord.sim.batch", require "coord.runtime.names"
  local settings = require("coord.sim.settings").read(options)
  for _, fault in ipairs(settings.hosts[2] and {} or settings.faults) do
    if fault.kind == "crash" or fault.kind == "partition" then
      local note = "no %s can happen: host0 is spared, and there is no other (see --hosts)"
      output.say(note, fault.kind)
    elseif fault.kind == "cut" or fault.kind == "reset" and options.transport ~= "tls" then
      output.say("no %s can happen: there is only one host (see --hosts)", fault.kind)
    end
  end
  if settings.seeds then
    return batch.run(settings, function(seed)
      return replay(options, seed)
    end)
  end
  local status, summary = batch.simulate(settings)
  if summary.status == "refused" then
    errors.raise("invalid", "%s", summary.message)
  elseif summary.seconds then
    output.say(
      "seed %d: %s of virtual time, %s, %s, %.1f%% of it spent waiting",
      settings.seed,
      names.interval(summary.seconds),
      names.count(summary.faults, "fault"),
      names.count(summary.restarts, "restart"),
      100 * summary.waiting
    )
  else
    output.say("%s", summary.message)
  end
  if status == 1 then
    output.say("to replay it: %s", replay(options, settings.seed))
  end
  return status
end

return sim
