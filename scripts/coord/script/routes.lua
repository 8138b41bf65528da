-- How the coordinator tells a worker which of the script's functions is its own.
local routes = {}

---The path from the experiment's table to one of its functions or tables. A string or a number is a
---key, and a list of one number is an upvalue. A worker follows it in its own evaluation of the
---script.
---@alias coord.Route (string | integer | integer[])[]

---@param value any
---@return any[][] steps each with the item that it leads to
local function steps_from(value)
  local steps = {}
  if type(value) == "table" then
    for key, item in next, value do
      steps[#steps + 1] = (type(key) == "string" or math.type(key) == "integer") and { key, item }
        or nil
    end
  else
    for i = 1, debug.getinfo(value, "u").nups do
      steps[#steps + 1] = { { i }, (select(2, debug.getupvalue(value, i))) }
    end
  end
  return steps
end

---Finds the routes to all the functions and tables that are reachable from the experiment.
---@param experiment table
---@return fun(target: any): coord.Route?
function routes.map(experiment)
  ---@type table<any, table | false> each value's parent and the step from it; false ends a route
  local came_from = { [experiment] = false }
  local queue = { experiment }
  for name, module in pairs(package.loaded) do
    if (name == "coord" or name:find("^coord%.")) and type(module) ~= "boolean" then
      came_from[module] = false
    end
  end
  for _, value in ipairs(queue) do
    for _, way in ipairs(steps_from(value)) do
      local step, item = way[1], way[2]
      if (type(item) == "table" or type(item) == "function") and came_from[item] == nil then
        came_from[item], queue[#queue + 1] = { value, step }, item
      end
    end
  end
  return function(target)
    local route = {}
    while came_from[target] do
      table.insert(route, 1, came_from[target][2])
      target = came_from[target][1]
    end
    return target == experiment and route or nil
  end
end

return routes
