-- Many seeds of one simulation, side by side on all cores, and a summary of how they ended.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local json = require "coord.json"
local names = require "coord.runtime.names"
local output = require "coord.runtime.output"
local sys = require "coord.sys"

local batch = {}

local simulator = engine.simulator()

-- Seconds between two reports of progress: on a terminal, and elsewhere.
local REDRAW_EVERY, REPORT_EVERY = 0.1, 5
local WRONG_CALL = 2

---Runs one seed in this process.
---@param settings coord.SimSettings
---@return integer status
---@return coord.SimSummary
function batch.simulate(settings)
  local run = settings.trace and require "coord.sim.tracing" or simulator.run
  local status, summary, bound = run(settings)
  return status,
    summary or {
      status = "failed",
      kind = bound and "stopped by " .. bound:match("%-%-max%-%a+") or "the coordinator ended",
      message = bound or ("the coordinator ended with status %d"):format(status),
    }
end

---Runs in a process of its own.
---@param settings coord.SimSettings
---@param seed integer
---@param scratch string
local function run_seed(settings, seed, scratch)
  local kept = settings.run_dir
  settings.seed, settings.run_dir = seed, ("%s/seed-%d"):format(kept or scratch, seed)
  local _, summary = batch.simulate(settings)
  files.replace(("%s/%d.json"):format(scratch, seed), json.encode(summary))
  if not kept then
    files.remove_tree(settings.run_dir)
  end
end

---@class coord.Tally
---@field done integer
---@field counts table<string, integer> by status
---@field kinds table<string, { count: integer, seed: integer, message: string }>
---@field figures table<string, { sum: number, least: number, most: number, count: integer }>
---@field refusal? string

---@param tally coord.Tally
---@param seed integer
---@param summary coord.SimSummary
local function count_in(tally, seed, summary)
  tally.done, tally.counts[summary.status] = tally.done + 1, (tally.counts[summary.status] or 0) + 1
  tally.refusal = tally.refusal or summary.status == "refused" and summary.message or nil
  if summary.kind then
    local kind = tally.kinds[summary.kind] or { count = 0, seed = math.huge }
    if seed < kind.seed then
      kind.seed, kind.message = seed, summary.message
    end
    tally.kinds[summary.kind], kind.count = kind, kind.count + 1
  end
  for name, figure in pairs(summary.seconds and tally.figures or {}) do
    local value = summary[name]
    figure.sum, figure.count = figure.sum + value, figure.count + 1
    figure.least, figure.most = math.min(figure.least, value), math.max(figure.most, value)
  end
end

---@param tally coord.Tally
---@return string
local function outcomes(tally)
  local counts = tally.counts
  return ("%d completed, %d failed, %d hung"):format(
    counts.completed or 0,
    counts.failed or 0,
    counts.hung or 0
  )
end

local FIGURES = {
  { "seconds", "virtual time", names.interval },
  { "restarts", "restarts" },
  { "faults", "faults" },
  {
    "waiting",
    "time spent waiting",
    function(share)
      return ("%.1f%%"):format(100 * share)
    end,
  },
}

---@param tally coord.Tally
---@param replay fun(seed: integer): string
local function report(tally, replay)
  output.line("%s: %s", names.count(tally.done, "seed"), outcomes(tally))
  for _, row in ipairs(FIGURES) do
    local figure, show =
      tally.figures[row[1]], row[3] or function(number)
        return (("%.2f"):format(number):gsub("%.?0+$", ""))
      end
    if figure.count > 0 then
      local mean, least, most =
        show(figure.sum / figure.count), show(figure.least), show(figure.most)
      output.line("  %-19s mean %s, from %s to %s", row[2], mean, least, most)
    end
  end
  local order = errors.names(tally.kinds)
  table.sort(order, function(a, b)
    return tally.kinds[a].seed < tally.kinds[b].seed
  end)
  for _, name in ipairs(order) do
    local kind = tally.kinds[name]
    output.lines {
      "",
      ("%s: %s"):format(names.count(kind.count, "seed"), name),
      ("  the first, seed %d: %s"):format(kind.seed, kind.message),
      "  " .. replay(kind.seed),
    }
  end
end

---@param total integer
---@return fun(tally: coord.Tally, last: boolean)
local function progress_of(total)
  local terminal, shown_at = (sys.stat(2) or {}).terminal, nil
  return function(tally, last)
    local text = ("coord: %d of %d seeds: %s"):format(tally.done, total, outcomes(tally))
    if last then
      io.stderr:write(terminal and "\r\27[K" or "")
    elseif not shown_at or sys.time() - shown_at >= (terminal and REDRAW_EVERY or REPORT_EVERY) then
      shown_at = sys.time()
      io.stderr:write(terminal and "\r\27[K" .. text or text .. "\n")
    end
  end
end

---@param scratch string
---@param seed integer
---@param signal integer that ended its process, or 0
---@return coord.SimSummary
local function take_summary(scratch, seed, signal)
  local path = ("%s/%d.json"):format(scratch, seed)
  local text = files.read(path)
  os.remove(path)
  local how = signal > 0 and "was killed by " .. sys.signal_name(signal) or "ended without a result"
  return text and json.decode(text)
    or { status = "failed", kind = "the simulator " .. how, message = "its process " .. how }
end

---@param settings coord.SimSettings
---@param scratch string
---@param tally coord.Tally
---@return integer? signal that stopped it
local function run_all(settings, scratch, tally)
  local running, started, cores = {}, 0, sys.cpus()
  local show, stopped = progress_of(settings.seeds), nil
  while tally.done < settings.seeds and not (stopped or tally.refusal) do
    while started < settings.seeds and started - tally.done < cores do
      local seed = settings.seed + started
      running[assert(simulator.start(run_seed, settings, seed, scratch))] = seed
      started = started + 1
    end
    local pid, signal = simulator.await()
    local summary = running[pid or false] and take_summary(scratch, running[pid], signal)
    stopped = not pid and signal or nil
    if pid and summary then
      count_in(tally, running[pid], summary)
      running[pid] = nil
    end
    if summary and not tally.refusal then
      show(tally, false)
    end
  end
  for pid in pairs(running) do
    sys.kill(pid, 9)
    sys.reap(pid)
  end
  show(tally, true)
  return stopped
end

---@param settings coord.SimSettings
---@param replay fun(seed: integer): string the command for one seed
---@return integer status
function batch.run(settings, replay)
  local scratch, problem = simulator.temporary_folder()
  if not scratch then
    error(errors.new("io", "no folder could be made for the seeds: " .. problem), 0)
  end
  scratch = assert(sys.realpath(scratch)) -- `remove_tree` refuses a path through a symbolic link
  local _ <close> = errors.finally(function()
    files.remove_tree(scratch)
  end)
  local tally = { done = 0, counts = {}, kinds = {}, figures = {} }
  for _, row in ipairs(FIGURES) do
    tally.figures[row[1]] = { sum = 0, count = 0, least = math.huge, most = 0 }
  end
  local signal = run_all(settings, scratch, tally)
  if tally.refusal then
    output.say("%s", tally.refusal)
    return WRONG_CALL
  end
  report(tally, replay)
  return signal and 128 + signal or tally.counts.completed == settings.seeds and 0 or 1
end

return batch
