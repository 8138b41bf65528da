-- Sparse logistic regression over hashed features, on a parameter server. The same model is trained
-- three times, with one slow learner: in lock step, with bounded staleness, and asynchronously.
-- `main` measures the loss on held-out examples as time passes, and prints it for each mode.
--
--   coord run examples/logistic.lua learners=4 servers=2 seconds=2
local coord = require "coord"

local args = coord.args {
  learners = 4,
  servers = 2,
  seconds = 2.0, -- for each mode
  step = 0.004, -- what a step takes
  slow = 10.0, -- the last learner's steps take this many times as long
  staleness = 16,
}

local MODES = {
  { name = "synchronous", staleness = 0 },
  { name = "bounded", staleness = args.staleness },
  { name = "asynchronous", staleness = math.huge },
}
local FIELDS, WORDS, BATCH, HELD_OUT, POINTS = 8, 2000, 32, 500, 8

---A feature's key: its field and its word, hashed to 64 bits.
local function hashed(field, word)
  local key = (field << 32 | word) * 0x9e3779b97f4a7c15
  return (key ~ key >> 32) * 0xd6e8feb86659fd93
end

local function sigmoid(x)
  return 1 / (1 + math.exp(-x))
end

---Examples with one word in each field, a few words being common and most rare. The labels come
---from a true weight that each feature has.
local function examples(count)
  local keys, labels = coord.tensor("u64", { count * FIELDS }), {}
  for i = 1, count do
    local score = 0
    for field = 1, FIELDS do
      local key = hashed(field, math.floor(WORDS ^ math.random()))
      keys[(i - 1) * FIELDS + field] = key
      score = score + (key >> 56) / 64 - 2
    end
    labels[i] = math.random() < sigmoid(score) and 1 or 0
  end
  return keys, labels
end

---The mean loss, and the gradient for each key in turn. The table adds up those of repeated keys.
local function evaluate(weights, labels)
  local loss, gradient = 0, coord.tensor("f32", { #weights })
  for i, label in ipairs(labels) do
    local first, score = (i - 1) * FIELDS, 0
    for field = 1, FIELDS do
      score = score + weights[first + field]
    end
    local predicted = sigmoid(score)
    loss = loss - math.log(label == 1 and predicted or 1 - predicted)
    for field = 1, FIELDS do
      gradient[first + field] = predicted - label
    end
  end
  return loss / #labels, gradient
end

local function open(mode)
  return coord.params(mode.name, {
    servers = "server",
    clients = "learner",
    staleness = mode.staleness,
  })
end

local function serve()
  for _, mode in ipairs(MODES) do
    open(mode):serve { update = "sgd", lr = 0.02, async = true }
  end
  coord.serve()
end

local function together()
  coord.barrier("together", { members = { "learner", "main" } }):wait()
end

local function learn(w)
  math.randomseed(w.rank + 1)
  local steps = {}
  for _, mode in ipairs(MODES) do
    local model, clock = open(mode), 0
    local over = coord.store:wait("over/" .. mode.name, { async = true })
    together()
    while not over:ready() do
      local keys, labels = examples(BATCH)
      local _, gradient = evaluate(model:pull(keys), labels)
      coord.sleep(args.step * (w.rank == w.size - 1 and args.slow or 1))
      model:push(keys, gradient, { async = true })
      clock = model:clock()
    end
    model:leave()
    steps[mode.name] = clock
  end
  return steps
end

local function report(losses, learners)
  local function row(title, form, cell)
    local line = ("%-16s"):format(title)
    for _, mode in ipairs(MODES) do
      line = line .. form:format(cell(mode.name))
    end
    print(line)
  end
  row("loss after", "%14s", tostring)
  for point = 0, POINTS do
    row(("%.2f s"):format(args.seconds * point / POINTS), "%14.4f", function(name)
      return losses[name][point + 1]
    end)
  end
  for _, learner in ipairs { learners[1], learners[#learners] } do
    row(learner.name .. " steps", "%14d", function(name)
      return learner.result[name]
    end)
  end
end

local function main(run)
  math.randomseed(0)
  local keys, labels = examples(HELD_OUT)
  local losses = {}
  for _, mode in ipairs(MODES) do
    local model = open(mode) -- `main` is no client, so its pulls wait for no clock
    local curve = { (evaluate(model:pull(keys), labels)) }
    together()
    local start = coord.now()
    for point = 1, POINTS do
      coord.sleep(math.max(0, start + args.seconds * point / POINTS - coord.now()))
      curve[point + 1] = evaluate(model:pull(keys), labels)
      coord.metric("loss/" .. mode.name, curve[point + 1], coord.now() - start)
    end
    coord.store:put("over/" .. mode.name, true)
    losses[mode.name] = curve
  end
  report(losses, run:wait("learner"))
  return losses
end

return coord.experiment {
  name = "logistic",
  groups = {
    server = { count = args.servers, daemon = true, run = serve },
    learner = { count = args.learners, run = learn },
  },
  main = main,
}
