local directory = require "coord.run.directory"
local engine = require "coord.engine"
local guest = require "coord.cli.guest"
local names = require "coord.names"

local status = { summary = "Show the state of a run's workers.", define = guest.define }

-- Past this many workers, like ones share a row unless --verbose is given.
local MOST_ROWS = 40

---@param rows string[][]
local function print_table(rows)
  local widths = {}
  for _, row in ipairs(rows) do
    for i, cell in ipairs(row) do
      widths[i] = math.max(widths[i] or 0, #cell)
    end
  end
  for _, row in ipairs(rows) do
    for i, cell in ipairs(row) do
      row[i] = cell .. (" "):rep(widths[i] - #cell)
    end
    print((table.concat(row, "  "):gsub("%s+$", "")))
  end
end

---@param workers table[]
---@param each boolean
---@return string[][]
local function rows_of(workers, each)
  local rows, shared = { { "WORKER", "STATE", "ATTEMPT", "HOST", "PID", "SAMPLES/S" } }, {}
  for _, w in ipairs(workers) do
    local likeness = each and w.name
      or ("%s %s %s %s"):format(w.name:match("^[^/]*"), w.state, w.attempt, w.host)
    local rate = w.stats and w.stats.samples_per_second
    if not shared[likeness] then
      shared[likeness] = {
        "",
        w.state,
        tostring(w.attempt),
        w.host or "-",
        each and w.pid and tostring(w.pid) or "-",
        "-",
        names = {},
      }
      rows[#rows + 1] = shared[likeness]
    end
    local row = shared[likeness]
    table.insert(row.names, w.name)
    row.rate = rate and (row.rate or 0) + rate or row.rate
  end
  for i = 2, #rows do
    rows[i][1], rows[i][6] =
      names.brief(rows[i].names), rows[i].rate and ("%.1f"):format(rows[i].rate) or "-"
  end
  return rows
end

---@param report table
---@param options table
---@return integer
local function show(report, options)
  if options.json then
    report.format = directory.FORMAT
    guest.print_json(report)
    return 0
  end
  print(
    ("%s: %s%s"):format(
      report.name,
      report.status,
      report.seconds and ", " .. names.duration(report.seconds) or ""
    )
  )
  if report.cause then
    print(("cause: %s: %s"):format(report.cause.worker, report.cause.message))
  end
  if report.workers[1] then
    print_table(rows_of(report.workers, options.verbose or #report.workers <= MOST_ROWS))
  end
  return 0
end

---@param options table
---@return integer
function status.run(options)
  local path = guest.directory(options)
  if not guest.is_live(path) then
    local name = (directory.read(path .. "/run.json") or {}).name
    local killed = { name = name, status = "killed", workers = setmetatable({}, engine.list_meta) }
    return show(directory.read(path .. "/result.json") or killed, options)
  end
  return guest.attach(path, function()
    return show(guest.call("main", "coord.status"), options)
  end)
end

return status
