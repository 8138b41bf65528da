local columns = require "coord.runtime.columns"
local directory = require "coord.rundir.directory"
local guest = require "coord.ui.guest"
local names = require "coord.runtime.names"
local output = require "coord.runtime.output"
local tables = require "coord.runtime.tables"

local status = { summary = "Show the state of a run's workers.", define = guest.define }

-- Past this many workers, similar ones share a row unless --verbose is given.
local MOST_ROWS = 40

---@param workers table[]
---@param each boolean
---@return string[][]
local function rows_of(workers, each)
  local rows = { { "WORKER", "STATE", "ATTEMPT", "HOST", "PID", "SAMPLES/S" } }
  local function likeness(w)
    return each and w.name
      or ("%s %s %s %s"):format(w.name:match("^[^/]*"), w.state, w.attempt, w.host)
  end
  for _, alike in ipairs(tables.group(workers, likeness)) do
    local first, total = alike[1], nil
    for _, rate in ipairs(tables.pluck(tables.pluck(alike, "stats"), "samples_per_second")) do
      total = (total or 0) + rate
    end
    rows[#rows + 1] = {
      names.brief(tables.pluck(alike, "name")),
      first.state,
      tostring(first.attempt),
      first.host or "-",
      each and first.pid and tostring(first.pid) or "-",
      total and ("%.1f"):format(total) or "-",
    }
  end
  return rows
end

---@param report table
---@param verbose? boolean
local function show(report, verbose)
  output.lines(guest.heading(report))
  local workers = {}
  for _, w in ipairs(report.workers) do -- in a pool, every finished actor is `interrupted`
    workers[#workers + 1] = (verbose or not report.pool or w.state ~= "interrupted") and w or nil
  end
  for _, spare in ipairs(report.spares or {}) do
    table.insert(
      workers,
      tables.copy(spare, { state = spare.ready and "spare" or "starting", attempt = "-" })
    )
  end
  if workers[1] then
    output.lines(columns.set(rows_of(workers, verbose or #workers <= MOST_ROWS)))
  end
  local drained = tables.map(report.hosts or {}, function(host)
    return host.drained and host.name
  end)
  output.lines { drained[1] and "drained: " .. table.concat(drained, ", ") or nil }
  for _, straggler in ipairs(report.stragglers or {}) do
    output.lines { "straggler: " .. straggler.text }
  end
  if report.pool then
    local summary, parts = require("coord.pool.report").tables(report.pool)
    output.lines { "", summary }
    for i, rows in ipairs(parts) do
      output.write(i > 1 and "\n" or "")
      output.lines(columns.set(rows))
    end
  end
end

---@param options table
---@return integer
function status.run(options)
  local path = guest.directory(options)
  if path and not guest.is_live(path) then
    if options.json then
      guest.print_outcome(path)
    else
      show(guest.outcome(path), options.verbose)
    end
    return 0
  end
  return guest.attach(options, path, function()
    local report = guest.call("main", "coord.status")
    if options.json then
      report.format = directory.FORMAT
      output.json(report)
    else
      show(report, options.verbose)
    end
    return 0
  end)
end

return status
