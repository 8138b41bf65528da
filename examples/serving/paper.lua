-- Repeats the single-node experiments of the Abacus paper on simulated workers, and prints the
-- results beside the authors'. `data` is a folder with their profiles and results.
--
--   coord sim examples/serving/paper.lua data=FOLDER
local coord = require "coord"
local predictor = require "serving.predictor"
local profile = require "serving.profile"
local serving = require "serving"

local args = coord.args { data = "", seeds = 10, queries = 1000, steps = 20000, rounds = false }
if args.data == "" then
  error("say where the authors' files are: data=FOLDER", 0)
end

local PAIRS = {
  { "resnet50", "bert", target = 0.075, theirs = "Res50Bert" },
  { "resnet50", "resnet152", target = 0.15, theirs = "Res50Res152" },
  { "resnet101", "inception_v3", target = 0.15, theirs = "Res101IncepV3" },
  { "resnet152", "vgg19", target = 0.15, theirs = "Res152VGG19" },
}
local POLICIES, RATES = { "FCFS", "SJF", "EDF", "Abacus" }, { 50, 100 }

-- With `rounds`, a baseline orders the heads and checks their headroom once, then runs them all.
local IN_ROUNDS = [[
  local serving, round = require "serving", {}
  return function(queues, predictor, now)
    local heads = serving.heads(queues, function(query)
      return %s
    end)
    for _, query in ipairs(round) do
      for _, head in ipairs(heads) do
        if head == query then
          return { query }
        end
      end
    end
    for _, query in ipairs(heads) do
      if query.deadline <= now then
        return nil, { query }
      end
    end
    round = heads
    return { heads[1] }
  end
]]
local ORDERS = { FCFS = "query.arrived", SJF = "predictor:time { query }", EDF = "query.deadline" }

---Returns a function that looks up the authors' figures at a rate.
---@param rate integer
---@return fun(pair: table, policy: string): table<string, number>
local function theirs_at(rate)
  local path = ("%s/results_%d_per_second.csv"):format(args.data, rate)
  local file <close> = assert(io.open(path))
  local header, cells = nil, {}
  for line in file:read("a"):gmatch "[^\r\n]+" do
    local row = {}
    for cell in (line .. ","):gmatch "([^,]*)," do
      row[#row + 1] = cell:match '^[%s"]*(.-)[%s"]*$'
    end
    header = header or row[1]:find "colocation$" and row
    for at, name in ipairs(header or {}) do
      cells[("%s %s"):format(row[1]:gsub("+", ""), name)] = tonumber(row[at] or "")
    end
  end
  return function(pair, policy)
    local function cell(column)
      local key = ("%s %s_%s"):format(pair.theirs, policy, column)
      return cells[key] or error(("%s has no number for %s"):format(path, key), 0)
    end
    return { violated = cell "violation", completed = cell "throughput", tail = cell "tail" }
  end
end

---Returns the means over the seeds of the share of queries that missed their deadline, the number
---completed per 1,000, and the 99th percentile divided by the target.
---@param service serving.Service
---@param rate integer
---@param target number
---@return table<string, number>
local function measure(service, rate, target)
  local means = { violated = 0, completed = 0, tail = 0 }
  for seed = 1, args.seeds do
    local load = { rate = rate, queries = args.queries, seed = seed, rows = false, metrics = false }
    local all = service:load(load).all
    means.violated = means.violated + all.violated / args.seeds
    means.completed = means.completed + 1000 * (all.on_time + all.late) / all.queries / args.seeds
    means.tail = means.tail + (all.p99 or 0) / target / args.seeds
  end
  return means
end

---@param run table
---@param pair table
---@return serving.Service
local function start(run, pair)
  local name = table.concat(pair, "_")
  local measured = profile.read(("%s/%s.csv"):format(args.data, name))
  local fitted, errors = predictor.fit(measured, {
    steps = args.steps,
    progress = function()
      coord.sleep(0)
    end,
  })
  local service = serving.start(run, {
    prefix = name .. "_",
    predictor = fitted,
    profile = measured,
    targets = pair.target,
    metrics = false,
  })
  local text = "%s: the predictor is off by %.1f%%, and the simulated device by %.1f%%"
  print(text:format(name, 100 * errors.mape_mlp, 100 * service.device_error))
  return service
end

---@param rows table[] for each pair and then the mean, `ours` and `theirs` by policy
---@param key string
---@param form string
---@param scale number
local function show(rows, key, form, scale)
  print(("| pair | %s |\n|---|---|---|---|---|"):format(table.concat(POLICIES, " | ")))
  for _, row in ipairs(rows) do
    local cells = {}
    for i, policy in ipairs(POLICIES) do
      local ours, theirs = row.ours[policy][key], row.theirs[policy][key]
      cells[i] = ("%s (%s)"):format(form:format(scale * ours), form:format(scale * theirs))
    end
    print(("| %s | %s |"):format(row.pair, table.concat(cells, " | ")))
  end
end

---@param rows table[]
---@return table
local function mean_of(rows)
  local mean = { pair = "mean", ours = {}, theirs = {} }
  for _, whose in ipairs { "ours", "theirs" } do
    for _, policy in ipairs(POLICIES) do
      local sums = {}
      for _, row in ipairs(rows) do
        for key, value in pairs(row[whose][policy]) do
          sums[key] = (sums[key] or 0) + value / #rows
        end
      end
      mean[whose][policy] = sums
    end
  end
  return mean
end

return coord.experiment {
  name = "paper",
  main = function(run)
    local tables, theirs = {}, {}
    for _, rate in ipairs(RATES) do
      tables[rate], theirs[rate] = {}, theirs_at(rate)
    end
    for _, pair in ipairs(PAIRS) do
      local service = start(run, pair)
      for _, rate in ipairs(RATES) do
        local row = { pair = table.concat(pair, ", "), ours = {}, theirs = {} }
        for _, policy in ipairs(POLICIES) do
          local order = args.rounds and ORDERS[policy]
          serving.set_policy(order and { source = IN_ROUNDS:format(order) } or policy:lower())
          row.theirs[policy] = theirs[rate](pair, policy)
          row.ours[policy] = measure(service, rate, pair.target)
        end
        table.insert(tables[rate], row)
      end
      service:stop()
    end
    for _, rate in ipairs(RATES) do
      table.insert(tables[rate], mean_of(tables[rate]))
      print(("\nAt %d a second, the authors' in brackets. Violated:"):format(rate))
      show(tables[rate], "violated", "%.1f%%", 100)
      print("Completed, of 1,000:")
      show(tables[rate], "completed", "%.0f", 1)
      print("The 99th percentile over the target:")
      show(tables[rate], "tail", "%.2f", 1)
    end
    return tables
  end,
}
