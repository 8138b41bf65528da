-- A parameter server that is replaced has lost its rows. Saving and loading are in tests/e2e.
local check = require "check"
local coord = require "coord"
local tables = require "tables"

local equal, own, raises = check.equal, check.own, check.raises
local keys, floats = tables.keys, tables.floats
local cases = {}

---A case in which the server is killed after a push, and `after` is given the table.
---@param restart string
---@param options table of `serve`
---@param after fun(p: any)
---@return table
local function replacing(restart, options, after)
  local function serve(w)
    local p = coord.params(own "p", { servers = own "s" })
    check.tell("opened " .. w.attempt)
    p:serve(options)
  end
  return {
    groups = { s = { daemon = true, alone = true, restart = restart, run = serve } },
    main = function(run)
      local p = tables.open()
      equal(p:pull(keys { 1 }), floats { 0 })
      p:push(keys { 1 }, floats { 7 })
      run:signal(own "s", "KILL")
      check.await "opened 1"
      after(p)
    end,
  }
end

local function is_refused(p)
  local k, v, expected = keys { 1 }, floats { 1 }, "peer_lost: its rows were lost"
  equal(raises(expected, p.pull, p, k).worker, own "s/0")
  raises(expected, p.push, p, k, v)
  raises(expected, p.pushpull, p, k, v)
end

local function add(_, stored, pushed)
  stored:axpy(1, pushed)
end

cases.a_replacement_refuses_requests = replacing("worker", {}, is_refused)
cases.so_does_one_of_a_restarted_group = replacing("group", {}, is_refused)
cases.so_does_one_that_serves_with_a_function = replacing("worker", { update = add }, is_refused)

cases.a_fresh_replacement_starts_from_zeros = replacing("worker", { fresh = true }, function(p)
  equal(p:pushpull(keys { 1 }, floats { 2 }), floats { 2 })
end)

return cases
