-- A service whose workers take 1 ms a segment, answer with their input, and tell what they ran.
local coord = require "coord"
local serving = require "serving"

local rig = { SEGMENTS = { a = 6, b = 10, c = 4, d = 8 }, NAMES = { "a", "b", "c", "d" } }

local features = require "serving.features"

-- A predictor that says `seconds` of any group.
function rig.constant(seconds)
  local models, weights = {}, {}
  for i, name in ipairs(rig.NAMES) do
    models[i] = { name = name, segments = rig.SEGMENTS[name] }
  end
  for i = 1, select(2, features(rig.NAMES)) do
    weights[i] = 0
  end
  local layers = { { weights = weights, bias = { math.log(seconds) } } }
  local state = { format = 1, kind = "predictor", models = models, layers = layers }
  state.combinations = { rig.NAMES }
  return require("serving.predictor").new(state)
end

-- An input holds a number to know it by; then, if it is negative, the model raises.
function rig.input(number)
  return coord.tensor("i64", { 1 }):fill(number)
end

local function work(w)
  local kept, ran = {}, {}
  coord.handle("run", function(part)
    local state = part.first == 0 and { input = part.input, next = 0 } or kept[part.query]
    kept[part.query] = nil
    if not state then
      return { forgotten = true }
    end
    assert(state.next == part.first, "a segment is out of order")
    assert(state.input[1] >= 0, "a negative input")
    state.next = part.last
    kept[part.query] = part.last < w.config.segments and state or nil
    ran[#ran + 1] =
      { number = state.input[1], first = part.first, last = part.last, at = coord.now() }
    coord.sleep((part.last - part.first) * w.config.pace)
    return part.last == w.config.segments and state.input or nil
  end)
  coord.handle("forget", function(request)
    kept = request.query and kept or {}
    kept[request.query or 0] = nil
  end)
  coord.handle("tell", function()
    return { ran = ran, keeps = next(kept) ~= nil, gpus = os.getenv("CUDA_VISIBLE_DEVICES") }
  end)
  coord.serve()
end

function rig.start(run, options, pace)
  options.predictor = options.predictor or rig.constant(0.008)
  function options.workers(name)
    return { run = work, config = { segments = rig.SEGMENTS[name], pace = pace or 0.001 } }
  end
  return serving.start(run, options)
end

function rig.ask(to, model, number, left)
  local request = { model = model, input = rig.input(number), left = left }
  return coord.call(to, "query", request, { async = true })
end

-- Runs two segments of every head at a time, so that activations are kept.
rig.STEPWISE = {
  name = "stepwise",
  source = [[
    local serving = require "serving"
    return function(queues, _, now)
      local group, dropped = {}, {}
      for _, queue in ipairs(queues) do
        local head = queue[1]
        if head and head.deadline < now then
          table.insert(dropped, head)
        elseif head then
          table.insert(group, serving.prefix(head, math.min(head.first + 2, head.last)))
        end
      end
      return group, dropped
    end
  ]],
}

return rig
