local tensor = require("coord.tensor").new

local function fails(code, text, ...)
  require("check").raises(("%s: %s"):format(code, text), ...)
end

local function get(t, key)
  return t[key]
end

local function set(t, key, value)
  t[key] = value
end

-- The most tensors of 4 MB that exist at once, while the last `kept` of 200 are in use.
local function most_alive(mode, kept)
  local previous = collectgarbage(mode)
  local alive, ring, most = setmetatable({}, { __mode = "v" }), {}, 0
  for i = 1, 200 do
    ring[i % kept] = tensor("f32", { 1 << 20 })
    alive[i] = ring[i % kept]
    local count = 0
    for _ in pairs(alive) do
      count = count + 1
    end
    most = math.max(most, count)
  end
  collectgarbage(previous == "generational" and "generational" or "incremental")
  return most
end

return {
  ["a new tensor is zeroed and describes itself"] = function()
    local t = tensor("f32", { 2, 3 }, { device = "cpu" })
    assert(#t == 6 and t:sum() == 0 and t.dtype == "f32" and t.device == "cpu")
    assert(table.concat(t.shape, " ") == "2 3" and tostring(t) == "tensor f32[2, 3]")
    assert(#tensor("u8", {}) == 1 and #tensor("u8", { 3, 0 }):totable() == 0)
  end,

  ["arithmetic is in place and chains, for every dtype of numbers"] = function()
    for _, dtype in ipairs { "i8", "u8", "i32", "i64", "u64", "f16", "bf16", "f32", "f64" } do
      local x, y = tensor(dtype, { 3 }):copy { 1, 2, 3 }, tensor(dtype, { 3 })
      assert(rawequal(y:fill(9):copy(x):scale(2):axpy(3, x):to("cpu"), y))
      assert(y[1] == 5 and y[3] == 15 and y:sum() == 30)
      assert(math.type(y[1]) == (dtype:find("f") and "float" or "integer"))
    end
  end,

  ["64-bit integers are exact"] = function()
    local t = tensor("u64", { 2 }):fill(math.maxinteger)
    t[2] = -1
    assert(t[1] == math.maxinteger and t[2] == -1 and t:sum() == math.maxinteger - 1)
  end,

  ["bools read as booleans and sum to a count"] = function()
    local t = tensor("bool", { 3 }):fill(true)
    t[1], t[2] = false, 1
    assert(t[1] == false and t[2] == true and t:sum() == 2 and t:totable()[3] == true)
    fails("invalid", "bool[3]", t.scale, t, 2)
  end,

  ["a clone is independent"] = function()
    local t = tensor("i32", { 1, 2 }):fill(7)
    local clone = t:clone()
    t[1] = 0
    assert(table.concat(clone:totable(), " ") == "7 7" and tostring(clone) == tostring(t))
  end,

  ["indices are whole numbers from 1 to the length"] = function()
    local t = tensor("f32", { 3 })
    t[3.0] = 1
    assert(t[3] == 1)
    for _, key in ipairs { 0, 4, -1, math.mininteger } do
      fails("invalid", "outside a tensor of 3", get, t, key)
      fails("invalid", "outside a tensor of 3", set, t, key, 1)
    end
    fails("invalid", "whole number, not 1.5", get, t, 1.5)
    fails("invalid", 'not "1"', set, t, "1", 1)
  end,

  ["a wrong element changes nothing"] = function()
    local t = tensor("i8", { 2 })
    fails("invalid", "not 1.5", set, t, 1, 1.5)
    fails("invalid", "-128 to 127, not 300", t.copy, t, { 1, 300 })
    fails("invalid", 'a number, not "1"', t.fill, t, "1")
    fails("invalid", "a number, not true", t.fill, t, true)
    fails("invalid", "a number, not nil", t.fill, t)
    assert(t:sum() == 0)
  end,

  ["operands must agree"] = function()
    local t = tensor("f32", { 2 })
    fails("mismatch", "f32[2] and f32[3]", t.axpy, t, 1, tensor("f32", { 3 }))
    fails("mismatch", "2 elements, not 3", t.copy, t, { 1, 2, 3 })
    fails("invalid", "a tensor, not a userdata", t.axpy, t, 1, io.stdout)
    fails("invalid", "colon", t.fill, 1)
  end,

  ["a wrong shape is refused"] = function()
    fails("invalid", "list of sizes", tensor, "f32", 3)
    fails("invalid", "not -1", tensor, "f32", { -1 })
    fails("invalid", "not 1.5", tensor, "f32", { 1.5 })
    fails("invalid", "no other keys", tensor, "f32", { 2, device = "cpu" })
    fails("limit", "1 TiB", tensor, "f32", { 1 << 40, 1 << 40 })
    fails("limit", "16 dimensions", tensor, "f32", { ("\1"):rep(17):byte(1, -1) })
  end,

  ["a misspelt name is answered with the nearest"] = function()
    fails("invalid", 'did you mean "f32"', tensor, "F32", { 1 })
    fails("invalid", 'did you mean "bool"', tensor, "bolo", { 1 })
    fails("invalid", 'did you mean "f64"', tensor, "float64", { 1 })
    fails("invalid", "choose from bool, i8", tensor, ("x"):rep(1000), { 1 })
    fails("invalid", 'did you mean "device"', tensor, "f32", { 1 }, { devcie = "cpu" })
    fails("invalid", 'did you mean "shape"', get, tensor("f32", { 1 }), "shpae")
  end,

  ["a device that is not there is named"] = function()
    local t = tensor("f32", { 1 })
    fails("invalid", '"gpu" is not a device', t.to, t, "gpu")
    fails("not_found", 'no device "cuda:99"', tensor, "f32", { 1 }, { device = "cuda:99" })
  end,

  ["a tensor that was finalised is refused"] = function()
    local t = tensor("f32", { 1 })
    getmetatable(t).__gc(t)
    fails("invalid", "must be a tensor", get, t, 1)
  end,

  ["either collector keeps up with large tensors"] = function()
    assert(most_alive("incremental", 1) < 16)
    assert(most_alive("generational", 8) < 50)
  end,
}
