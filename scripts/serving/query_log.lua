-- The query log: a row for each query, metrics for each second, and a report for each model.
local coord = require "coord"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local outcomes = require "serving.outcomes"
local tables = require "coord.runtime.tables"

local query_log = {}

local FORMAT = 1
local HEADER = "format,query,model,batch,length,due,latency,outcome,reason,node,policy,tries\n"
local ROW = FORMAT .. ",%d,%s,%s,%s,%.6f,%.6f,%s,%s,%s,%s,%d\n"
local UNKNOWN = "" -- the model of a query that was not understood

---@class serving.Report
---@field seconds number from the start of the load to the end of its last query
---@field policy? string the one that handled the last query
---@field all serving.Summary
---@field models table<string, serving.Summary>

---@class serving.QueryLog
---@field private models serving.Served[]
---@field private path? string
---@field private file? file*
---@field private failure? string why some rows are not in the file
---@field private metrics? boolean
---@field private recent table<string, serving.Outcomes> by model, since `ticked`
---@field private earlier table<string, serving.Outcomes>
---@field private began? number
---@field private ended? number
---@field private ticked? number
---@field private ticker? coord.Future
---@field private count integer
---@field private policy? string
local QueryLog = {}
QueryLog.__index = QueryLog

---Escapes a name, so that it neither splits the row nor reads as a formula in a spreadsheet.
---@type table<string, string>
local CELLS = setmetatable({}, {
  __mode = "kv",
  __index = function(cells, name)
    local text = name:gsub("^[=+@-]", "'%0")
    cells[name] = text:find('[,"\r\n]') and ('"%s"'):format(text:gsub('"', '""')) or text
    return cells[name]
  end,
})

---@param models serving.Served[]
---@return table<string, serving.Outcomes>
local function by_model(models)
  local made = { [UNKNOWN] = outcomes.new() }
  for _, model in ipairs(models) do
    made[model.name] = outcomes.new()
  end
  return made
end

---Keeps the rows of an earlier load under another name, and refuses any other file.
---@param path string
local function set_aside_earlier_rows(path)
  local head = files.head(path, #HEADER)
  if head ~= HEADER and head ~= "" then
    errors.raise("exists", "%s holds something other than rows; name another file in `rows`", path)
  end
  local why = head ~= "" and select(2, files.set_aside(path))
  if why then
    errors.raise("io", "the rows cannot be written: %s", why)
  end
end

---@param models serving.Served[]
---@param options { path: string?, append: boolean?, metrics: boolean? }
---@return serving.QueryLog
function query_log.open(models, options)
  local self = { models = models, path = options.path, metrics = options.metrics, count = 0 }
  self.recent, self.earlier = by_model(models), by_model(models)
  if self.path then
    if not options.append then
      set_aside_earlier_rows(self.path)
    end
    local file, why = io.open(self.path, "a")
    if file then
      file:write(file:seek("end") == 0 and HEADER or "")
      why = select(2, file:flush())
    end
    if why then
      errors.raise("io", "the rows cannot be written: %s", why)
    end ---@cast file -nil
    self.file = file
    file:setvbuf("line") -- so that a kill neither loses a row nor leaves half of one
  end
  return setmetatable(self, QueryLog)
end

---@param name string
---@param summary serving.Summary
---@param seconds number
---@param step integer
local function publish(name, summary, seconds, step)
  local figures = summary --[[@as table<string, number?>]]
  figures.rate = summary.queries / seconds
  for _, key in ipairs { "p50", "p99", "violated", "goodput", "rate" } do
    if figures[key] then
      coord.metric(("serving/%s/%s"):format(name, key), figures[key], step)
    end
  end
end

---@private
function QueryLog:tick()
  local now, recent, all = coord.now(), self.recent, outcomes.new()
  local seconds, step = now - self.ticked, math.ceil(now - self.began - 0.5)
  self.recent, self.ticked = by_model(self.models), now
  for name, each in pairs(recent) do
    self.earlier[name]:merge(each)
    all:merge(each)
  end
  for _, model in ipairs(self.models) do
    publish(model.name, recent[model.name]:summary(seconds), seconds, step)
  end
  publish("all", all:summary(seconds), seconds, step)
end

---Starts the clock, which otherwise starts with the first query.
---@param began number
function QueryLog:begin(began)
  self.began, self.ticked = began, began
  self.ticker = self.metrics
      and coord.spawn(pcall, function()
        for _, model in ipairs(self.models) do
          coord.metric(("serving/%s/target"):format(model.name), model.target, 0)
        end
        while true do
          coord.sleep(1 - (coord.now() - began + 0.01) % 1 + 0.01)
          self:tick()
        end
      end)
    or nil
end

---Records a query that has just ended.
---@param query { arrived: number, model: string?, batch: integer?, length: integer? }
---@param answer serving.Answer
function QueryLog:record(query, answer)
  if not self.began then
    self:begin(query.arrived)
  end
  local now, model = coord.now(), query.model or UNKNOWN
  self.count, self.ended, self.policy = self.count + 1, now, answer.policy or self.policy
  self.recent[model]:add(answer.outcome, now - query.arrived)
  if not self.file then
    return
  end
  local written, why = self.file:write(
    ROW:format(
      self.count,
      CELLS[model],
      query.batch or "",
      query.length or "",
      query.arrived - self.began,
      now - query.arrived,
      answer.outcome,
      answer.reason or "",
      answer.node or "",
      CELLS[answer.policy or ""],
      answer.tries or 0
    )
  )
  if not written then
    self.failure = ("%s ends at row %d: %s"):format(self.path, self.count - 1, why)
    io.stderr:write(self.failure, "\n")
    self.file = nil
  end
end

---@param least? number the seconds that the load lasted, if its last query ended before
---@return serving.Report
function QueryLog:report(least)
  local seconds = math.max(self.ended and self.ended - self.began or 0.0, least or 0.0)
  local all, models = outcomes.new():merge(self.earlier[UNKNOWN]):merge(self.recent[UNKNOWN]), {}
  for _, model in ipairs(self.models) do
    local own = outcomes.new():merge(self.earlier[model.name]):merge(self.recent[model.name])
    models[model.name] = own:summary(seconds)
    models[model.name].target = model.target
    all:merge(own)
  end
  return { seconds = seconds, policy = self.policy, all = all:summary(seconds), models = models }
end

---Raises `io` if rows were lost.
function QueryLog:__close()
  if self.ticker then
    self.ticker:cancel()
    if self.ended and self.ended > self.ticked then
      pcall(self.tick, self) -- fails only if the run is stopping
    end
  end
  if self.file then
    self.file:close()
    self.file = nil
  end
  if self.failure then
    errors.raise("io", "%s", self.failure)
  end
end

---Formats a report as a table.
---@param report serving.Report
---@return string
function query_log.show(report)
  local form = "%-14s %8s %8s %6s %8s %7s %9s %9s %9s %10s"
  local function milliseconds(seconds)
    return seconds and ("%.1f ms"):format(1000 * seconds) or "-"
  end
  local function line(name, s)
    local p50, p99 = milliseconds(s.p50), milliseconds(s.p99)
    local violated, goodput = ("%.1f%%"):format(100 * s.violated), ("%.1f/s"):format(s.goodput)
    return form:format(
      name,
      s.queries,
      s.on_time,
      s.late,
      s.dropped,
      s.failed,
      p50,
      p99,
      violated,
      goodput
    )
  end
  local counts = "model           queries  on time   late  dropped  failed"
  local lines = { counts .. "    median       p99  violated    goodput" }
  for _, name in ipairs(tables.sorted_keys(report.models)) do
    lines[#lines + 1] = line(name, report.models[name])
  end
  lines[#lines + 1] = line("all", report.all)
  return table.concat(lines, "\n")
end

return query_log
