-- What the cases of collectives and of sends share: tensors whose contents can be told.
local check = require "check"
local coord = require "coord"

local equal, own = check.equal, check.own

-- Lengths that ride on the agreement, that do so only across hosts, and that take several chunks.
local TINY, MIDDLE, LARGE = 5, 3001, 700001

local function open()
  return coord.team(own "w")
end

local function meet()
  coord.barrier(own "meeting"):wait()
end

-- Places at the ends, and spread between them.
local function places(length)
  local found = { length > 0 and length or nil }
  for i = 1, length, length // 61 + 1 do
    found[#found + 1] = i
  end
  return found
end

local function number_at(dtype, rank, i)
  local number = (i * 7 + rank * 3) % 5
  if dtype == "bool" then
    return number > 0
  end
  return dtype:find "^u" and number or number - 2
end

local function marked(dtype, length, rank)
  local x = coord.tensor(dtype, { length })
  for _, i in ipairs(places(length)) do
    x[i] = number_at(dtype, rank, i)
  end
  return x
end

local function reduced_at(dtype, op, size, i)
  local result = number_at(dtype, 0, i)
  for rank = 1, size - 1 do
    local number = number_at(dtype, rank, i)
    if dtype == "bool" and (op == "sum" or op == "max") then
      result = result or number
    elseif dtype == "bool" then
      result = result and number
    else
      result = (op == "min" or op == "max") and math[op](result, number) or result + number
    end
  end
  if op ~= "mean" or dtype == "bool" then
    return result
  end
  return dtype:find "f" and result / size or math.modf(result / size)
end

local function check_all(x, number_for)
  local expected = coord.tensor(x.dtype, x.shape)
  for _, i in ipairs(places(#x)) do
    expected[i] = number_for(i)
    equal({ i, x[i] }, { i, expected[i] })
  end
  equal(x:sum(), expected:sum())
end

local function check_marked(x, rank)
  check_all(x, function(i)
    return number_at(x.dtype, rank, i)
  end)
end

local function check_reduced(x, op, size)
  check_all(x, function(i)
    return reduced_at(x.dtype, op, size, i)
  end)
end

local function model(rank)
  return {
    embedding = marked("bf16", 150001, rank),
    layers = { { w = marked("f32", MIDDLE, rank), steps = marked("i64", 1, rank) }, {} },
    nothing = marked("f32", 0, rank),
    mask = marked("bool", 3, rank),
    scale = marked("f32", 131, rank),
  }
end

local function each_tensor(value, visit, ...)
  if type(value) ~= "table" then
    return visit(value, ...)
  end
  for _, item in pairs(value) do
    each_tensor(item, visit, ...)
  end
end

return {
  open = open,
  meet = meet,
  places = places,
  marked = marked,
  check_marked = check_marked,
  check_reduced = check_reduced,
  model = model,
  each_tensor = each_tensor,
  TINY = TINY,
  MIDDLE = MIDDLE,
  LARGE = LARGE,
}
