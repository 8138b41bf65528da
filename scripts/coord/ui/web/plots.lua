-- A run's plots and their data. A plot has a few hundred rows, however many points there are.
local json = require "coord.json"
local names = require "coord.runtime.names"
local tables = require "coord.runtime.tables"
local tracks = require "coord.tracks"

local plots = {}

-- Up to this many workers get a line each. With more, each group gets a line and a band for its
-- range.
local MOST_LINES = 8
-- The metrics that a serving run reports for each model. Those that are true go in the latency
-- plot.
local FIGURES = { p50 = true, p99 = true, target = true }
FIGURES.violated, FIGURES.goodput, FIGURES.rate = false, false, false

---@class coord.Plot
---@field key string
---@field section "metrics"|"serving"
---@field title string
---@field metrics string[] if there are several, each is a line
---@field values integer how many have been reported
---@field not_finite? integer
---@field latest? number of several workers, the mean
---@field least? number
---@field most? number
---@field latency? boolean
---@field target? number

---@param plot coord.Plot
---@param series coord.Series
---@return coord.Plot
local function counted(plot, series)
  plot.not_finite = 0
  for _, name in ipairs(plot.metrics) do
    for _, track in pairs(series.tracks[name] or {}) do
      local values, not_finite = track:counts()
      plot.values, plot.not_finite = plot.values + values, plot.not_finite + not_finite
    end
  end
  return plot
end

---@param plot coord.Plot
---@param points coord.Point[] each worker's latest
local function sum_up(plot, points)
  local sum = 0.0
  plot.least, plot.most = math.huge, -math.huge
  for _, point in ipairs(points) do
    sum = sum + point.value
    plot.least, plot.most = math.min(plot.least, point.value), math.max(plot.most, point.value)
  end
  plot.latest = sum / #points
end

---The plots of a serving run's model, or of "all".
---@param model string
---@param target? number
---@return coord.Plot[]
local function of_model(model, target)
  local stem = ("serving/%s/"):format(model)
  local latency = { key = "latency " .. model, section = "serving", values = 0, latency = true }
  latency.title = ("Latency of %s"):format(model == "all" and "all queries" or model)
  latency.metrics, latency.target = { stem .. "p50", stem .. "p99" }, target
  local rates = { key = "rates", section = "serving", values = 0, title = "Queries a second" }
  rates.metrics = { stem .. "rate", stem .. "goodput" }
  return model == "all" and { rates, latency } or { latency }
end

---@param series coord.Series
---@param latest coord.Point[] by name
---@return coord.Plot[] plots
---@return table[] models of a serving run, each with its latest figures
function plots.list(series, latest)
  local list, models, points, figures = {}, {}, {}, {}
  for i, point in ipairs(latest) do
    local model, figure = point.name:match("^serving/(.+)/(%w+)$")
    if FIGURES[figure] ~= nil then
      models[#models + 1] = not figures[model] and { model = model } or nil
      figures[model] = figures[model] or models[#models]
      figures[model][figure] = point.value
    end
    points[#points + 1] = not FIGURES[figure] and point or nil
    if points[1] and (latest[i + 1] or {}).name ~= point.name then
      local plot = { key = "metric " .. point.name, section = "metrics", title = point.name }
      plot.metrics, plot.values = { point.name }, 0
      sum_up(plot, points)
      list[#list + 1], points = counted(plot, series), {}
    end
  end
  for _, each in ipairs(models) do
    for i, plot in ipairs(of_model(each.model, each.target)) do
      table.insert(list, each.model == "all" and i or #list + 1, counted(plot, series))
    end
  end
  return list, models
end

---@param selectors string
---@param worker string
---@return boolean
local function chosen(selectors, worker)
  for selector in selectors:gmatch("[^,%s]+") do
    if names.selects(selector, worker) then
      return true
    end
  end
  return not selectors:find("[^,%s]")
end

---@param series coord.Series
---@param plot coord.Plot
---@param selectors string
---@return { label: string, tracks: coord.Track[] }[]
local function lines_of(series, plot, selectors)
  local members = {}
  for _, name in ipairs(plot.metrics) do
    for _, worker in ipairs(series:workers(name)) do
      local member = { worker = worker, group = worker:match("^[^/]*"), all = "all" }
      member.figure, member.track = name:match("[^/]*$"), series.tracks[name][worker]
      members[#members + 1] = chosen(selectors, worker) and member or nil
    end
  end
  for _, by in ipairs(plot.metrics[2] and { "figure" } or { "worker", "group", "all" }) do
    local lines = tables.group(members, function(member)
      return member[by]
    end)
    if #lines <= MOST_LINES then
      return tables.map(lines, function(alike)
        local several = alike[2] and (": mean and range of %d"):format(#alike) or ""
        return { label = alike[1][by] .. several, tracks = tables.pluck(alike, "track") }
      end)
    end
  end
  return {}
end

---@param number number
---@return number
local function rounded(number)
  return math.tointeger(number) or tonumber(("%.9g"):format(number)) or 0
end

---One row for each bin in which any line has a point: its x coordinate, then each line's value.
---@param binned table<integer, number[]>[] for each line
---@param count integer
---@param origin number
---@return table[]
local function rows_of(binned, count, origin)
  local rows = {}
  for i = 1, count do
    local row = { math.huge }
    for line, bins in ipairs(binned) do
      local x, least, mean, most = table.unpack(bins[i] or {})
      row[1] = math.min(row[1], x and x - origin or math.huge)
      row[line + 1] = not x and json.null
        or least == most and rounded(least)
        or { rounded(least), rounded(math.max(least, math.min(mean, most))), rounded(most) }
    end
    if row[1] < math.huge then
      row[1], rows[#rows + 1] = origin == 0 and row[1] or rounded(row[1]), row
    end
  end
  return rows
end

---@class coord.PlotQuery
---@field axis "step"|"time" time is used if there are no steps
---@field workers? string selectors
---@field from? number
---@field to? number
---@field bins integer
---@field began? number what times count from

---@param series coord.Series
---@param plot coord.Plot
---@param query coord.PlotQuery
---@return { axis: string, lines: string[], rows: table[] }
function plots.data(series, plot, query)
  local lines, labels, all, binned = lines_of(series, plot, query.workers or ""), {}, {}, {}
  for i, line in ipairs(lines) do
    labels[i] = line.label
    tables.append(all, line.tracks)
  end
  local axis, from, to = query.axis, tracks.extent(all, query.axis)
  if not from then
    axis, from, to = "time", tracks.extent(all, "time")
  end
  local origin = from and axis == "time" and math.min(query.began or from, from) or 0
  if query.from and query.to then
    local margin = (query.to - query.from) / 20 -- so that the lines reach the edges
    from, to = origin + query.from - margin, origin + query.to + margin
  end
  for i, line in ipairs(from and lines or {}) do
    binned[i] = tracks.bins(line.tracks, axis, from or 0, to, query.bins)
  end
  return { axis = axis, lines = labels, rows = rows_of(binned, query.bins, origin) }
end

return plots
