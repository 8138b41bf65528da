-- A unit test of the rack policy, which needs no run: `coord lua racks_test.lua`. A policy is a
-- plain function, so the test makes up its arguments.
local policy = require "rack_policy" { left = true, right = true }

local function host(name, ...)
  return { name = name, labels = { rack = name:match("^(%a)%d$") }, running = { ... } }
end

-- The hosts that the policy gives these ranks of `left`, as text.
local function place(ranks, hosts)
  local workers, run, names = {}, {}, {}
  for i, rank in ipairs(ranks) do
    workers[i] = { name = "left/" .. rank, group = "left", rank = rank }
  end
  function run.hosts()
    return hosts
  end
  for i, chosen in ipairs(policy(workers, hosts, run) or {}) do
    names[i] = chosen.name
  end
  return table.concat(names, " ")
end

local function check(behaviour, expected, ranks, hosts)
  local got = place(ranks, hosts)
  assert(got == expected, ("%s: expected '%s', and got '%s'"):format(behaviour, expected, got))
  print("ok", behaviour)
end

check("a gang takes one rack", "b1 b2", { 0, 1 }, { host "a1", host "b1", host "b2" })
check("it waits if no rack is large enough", "", { 0, 1 }, { host "a1", host "b1" })
check("it takes no host that has no rack", "", { 0 }, { host "head" })
check("it avoids a rival's rack", "b1", { 0 }, { host("a1", "right/0"), host "a2", host "b1" })
check("it shares a rack with others", "a1", { 0 }, { host("a1", "logger/0"), host "b1" })
check("a replacement joins its gang", "b2", { 1 }, { host "a1", host("b1", "left/0"), host "b2" })
check("it may return to its own host", "a1", { 1 }, { host("a1", "left/1"), host("a2", "left/0") })
