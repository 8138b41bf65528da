-- What the cases share.
local coord = require "coord"

local check = {
  GPU = "cuda:0",
  LARGE = 1 << 15, -- elements of f32 that are worth an offer
  BYTES = 4 << 15,
  BRIEF = 0.05, -- a wait that is meant to run out takes this long
  path = "ipc", -- that a large tensor takes between two processes; suite.lua sets it
}

function check.equal(actual, expected)
  if actual ~= expected then
    error(("%s is not %s"):format(actual, expected), 2)
  end
end

-- Calls `fn`, which must raise an error with this code whose message has `text` in it.
function check.raises(code, text, fn, ...)
  local passed, problem = pcall(fn, ...)
  if passed or problem.code ~= code or not problem.message:find(text, 1, true) then
    error(("%s and not %s: %s"):format(passed and "no error" or problem, code, text), 2)
  end
end

function check.filled(value, count, dtype)
  return coord.tensor(dtype or "f32", { count or check.LARGE }, { device = check.GPU }):fill(value)
end

-- The tensor is on the device, by default the GPU, and all its elements are `value`.
function check.holds(tensor, value, device)
  local found = ("%s %g %g %g"):format(
    tensor.device,
    tensor[1],
    tensor[#tensor],
    tensor:sum() / #tensor
  )
  local wanted = ("%s %g %g %g"):format(device or check.GPU, value, value, value)
  if found ~= wanted then
    error(("device, first, last and mean are %s, not %s"):format(found, wanted), 2)
  end
end

-- The bytes that have gone each way are these, and 0 by any other path.
function check.moved(direction, expected)
  for path, bytes in pairs(coord.gpu.stats()[direction]) do
    if bytes ~= (expected[path] or 0) then
      error(("%s %d bytes by %s, not %d"):format(direction, bytes, path, expected[path] or 0), 2)
    end
  end
end

-- A map like a model's, whose tensor number i holds `first + i`.
function check.model(first, count)
  local model =
    { step = first, note = ("x"):rep(2000), host = coord.tensor("i32", { 3 }):fill(first) }
  for i = 1, count do
    model[i] = check.filled(first + i, 997 + i, i % 2 == 0 and "f16" or "i64")
  end
  return model
end

function check.is_model(model, first, count)
  check.equal(model.step, first)
  check.equal(model.note, ("x"):rep(2000))
  check.holds(model.host, first, "cpu")
  for i = 1, count do
    check.equal(#model[i], 997 + i)
    check.holds(model[i], first + i)
  end
end

function check.tell(event)
  coord.store:put(event, true)
end

function check.await(event)
  coord.store:wait(event)
end

-- A worker that answers with these handlers, and `ping`, until it is told "done".
function check.server(handlers)
  return function()
    coord.handle("ping", function() end)
    for method, handler in pairs(handlers) do
      coord.handle(method, handler)
    end
    check.await "done"
  end
end

-- Returns once the worker has ended.
function check.kill(name)
  coord.call("main", "kill", name)
  coord.call("main", "await_end", name)
end

-- Only these bytes are held once the link to a killed worker has closed, which may be seen after
-- the news of its end. It gives up long before idle blocks would be freed anyway.
function check.held_after_kill(bytes)
  local deadline = coord.now() + 2
  while coord.gpu.stats().held > bytes and coord.now() < deadline do
    coord.sleep(0.001)
  end
  check.equal(coord.gpu.stats().held, bytes)
end

-- The controls of this process's test device.
function check.strict()
  return assert(package.loadlib(os.getenv "COORD_DEVICE_PLUGIN", "luaopen_strict"))()
end

return check
