-- Keys, with a watch on "a" in every worker. Only "d" is ever durable. Below "a" only "a/x" is ever
-- ephemeral, since the order in which several such keys vanish is not promised.
local coord = require "coord"
local journal = require "journal"

local workload = {}

local KEYS = { "a/x", "a/x", "a/y", "ab", "d" }
local store = coord.store

local function or_false(value)
  return value or false
end

local function put(key, value, how)
  local options = journal.at_once()
  journal.call("put", { key, value, how }, options, function()
    for name, setting in pairs(how) do
      options[name] = setting
    end
    return store:put(key, value, options)
  end)
end

local function put_any()
  local key, kind, how = journal.one_of(KEYS), math.random(5), {}
  how.durable = key == "d" or nil
  how.ephemeral = kind <= 2 and (key == "a/x" or key == "ab") or nil
  how.ttl = kind == 3 and key ~= "d" and math.random(1, 8) / 1000 or nil
  if math.random(5) == 1 then
    how.replace = false
  end
  put(key, math.random(3), how)
end

local function swap()
  local key, expected, new = journal.one_of(KEYS), math.random(0, 3), math.random(0, 3)
  expected, new = expected > 0 and expected, new > 0 and new
  journal.call("cas", { key, expected, new }, journal.at_once(), function(options)
    return store:cas(key, expected or nil, new or nil, options)
  end)
end

function workload.run(w, plan)
  local last, caught_up = ("a/last/%d"):format(w.pid * 10 + w.rank), coord.future()
  journal.call("watch", {}, {}, function()
    store:watch("a", function(key, value)
      journal.note("change", key, value or false)
      return key == last and caught_up:resolve()
    end)
  end)
  local function step(op, options, digest)
    return function()
      journal.method(store, op, { journal.one_of(KEYS) }, options(plan), digest)
    end
  end
  journal.wander(16, {
    put_any,
    put_any,
    put_any,
    swap,
    function()
      journal.method(store, "add", { journal.one_of(KEYS), 1 }, journal.at_once())
    end,
    step("delete", journal.at_once),
    step("get", journal.at_once, or_false),
    step("wait", journal.briefly_from),
    function()
      journal.method(store, "list", { "a" }, journal.at_once())
    end,
  })
  put(last, 1, {})
  caught_up:wait()
end

local function changes_by_watcher(history)
  local seen = {}
  for _, note in ipairs(history:notes_of("change")) do
    seen[note.life.who] = seen[note.life.who] or {}
    table.insert(seen[note.life.who], note)
  end
  return seen
end

-- A record has its `value`, and may have an `owner` and the `timer` of the put that gave its ttl.
-- `state.watchers` counts the changes that each has been sent.
local function model_of(history, plan)
  local model, seen = { initial = { keys = {}, watchers = {} } }, changes_by_watcher(history)

  -- Returns `results`, or nil if some watcher saw another change here.
  local function write(state, key, record, results)
    local visible = key:find("^a/") and (record or state.keys[key])
    state.keys[key] = record
    for who, count in pairs(visible and state.watchers or {}) do
      local change = (seen[who] or {})[count + 1]
      if change and (change[1] ~= key or change[2] ~= (record and record.value or false)) then
        return nil
      end
      state.watchers[who] = change and count + 1 or count
    end
    return results
  end

  local function value_of(state, key)
    return state.keys[key] and state.keys[key].value or false
  end

  local function change_value(state, key, value, results)
    local record = value and (state.keys[key] or {}) or nil
    if record then
      record.value = value
    end
    return write(state, key, record, results)
  end

  function model.put(state, call, key, value, how)
    if how.replace == false and state.keys[key] then
      return "exists"
    end
    local owner, timer = how.ephemeral and call.life.who or nil, how.ttl and call.number
    return write(
      state,
      key,
      { value = value, owner = owner, timer = timer, durable = how.durable },
      {}
    )
  end

  function model.expire(state, _, key, timer)
    return (state.keys[key] or {}).timer ~= timer and {} or write(state, key, nil, {})
  end

  function model.add(state, _, key, delta)
    local sum = (value_of(state, key) or 0) + delta
    return change_value(state, key, sum, { sum })
  end

  function model.cas(state, _, key, expected, new)
    return value_of(state, key) ~= expected and { false } or change_value(state, key, new, { true })
  end

  function model.delete(state, _, key)
    return write(state, key, nil, { state.keys[key] ~= nil })
  end

  function model.get(state, _, key)
    return { value_of(state, key) }
  end

  function model.wait(state, _, key)
    return state.keys[key] and { value_of(state, key) } or "blocked"
  end

  function model.list(state)
    local found = {}
    for key, record in pairs(state.keys) do
      found[key] = key:find("^a/") and record.value or nil
    end
    return { found }
  end

  function model.watch(state, call)
    state.watchers[call.life.who] = 0
    return {}
  end

  function model.ended(state, call)
    local who, outcome = call.life.who, {}
    if (state.watchers[who] or 0) < #(seen[who] or {}) then
      return nil
    end
    state.watchers[who] = nil
    for key, record in pairs(state.keys) do
      outcome = record.owner ~= who and outcome or write(state, key, nil, outcome)
    end
    return outcome
  end

  model.reset = plan.restart == "run"
    and function(state)
      state.keys = { d = state.keys.d and state.keys.d.durable and state.keys.d or nil }
      return {}
    end

  function model.behind_the_disk()
    return "blocked"
  end

  function model.expand(entry, add)
    local key, how = entry.args[1], entry.op == "put" and entry.args[3] or {}
    if key == "d" and entry.op ~= "wait" and entry.op ~= "get" then
      -- A write may time out behind another that is on its way to the disk, and one that is on its
      -- way gets there though its worker dies.
      entry.op = entry.withdrawn and "behind_the_disk" or entry.op
      entry.outlasts = entry.optional
      entry.to = entry.optional and history:position(history:time(entry.to) + 0.01) or entry.to
    elseif how.ttl then
      local from = history:position(history:time(entry.from) + how.ttl - 1e-8)
      local to = history:position(history:time(entry.to) + how.ttl + 1e-8)
      add { op = "expire", args = { key, entry.number }, from = from, to = to }
    end
  end

  return model
end

function workload.check(history, plan)
  require "linearize"(history, model_of(history, plan))
end

return workload
