-- The names that a script can use, by the class in bindings/lua/types/editor/ that must list them.
local coord = require "coord"

local function keys(of)
  local names = {}
  for name in pairs(of) do
    names[#names + 1] = name
  end
  return names
end

local function group_fields(run)
  local _, problem = pcall(run.start, run, "more", { zzzzzzzzzzzz = 1 })
  local names = {}
  for name in problem.message:match("choose from: (.*)"):gmatch "[%w_]+" do
    names[#names + 1] = name ~= "like" and name or nil
  end
  return names
end

local found = {
  coord = keys(coord),
  ["coord.Store"] = keys(coord.store),
  ["coord.Gpu"] = keys(coord.gpu),
}
for kind, meta in pairs(require("coord.engine").metas) do
  if coord[kind] and kind ~= "team" then
    found["coord." .. kind:gsub("^.", string.upper)] = keys(meta.__index)
  end
end
found["coord.Team"] = keys(require("coord.engine").operations.team)
for name in ("nn sim restart placement preempt queueing"):gmatch "%S+" do
  found["coord." .. name] = keys(require("coord." .. name))
end
table.insert(found["coord.sim"], "seed")
found.serving = keys(require "serving")
for name in ("models profile profiler predictor"):gmatch "%S+" do
  found["serving." .. name] = keys(require("serving." .. name))
end

return coord.experiment {
  main = function(run)
    found["coord.Run"], found["coord.Group"] = keys(run), group_fields(run)
    return found
  end,
}
