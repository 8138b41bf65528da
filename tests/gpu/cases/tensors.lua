-- Tensors on a GPU, in one process.
local check = require "check"
local coord = require "coord"

local GPU = check.GPU

return {
  a_tensor_on_a_gpu_has_every_method = {
    function()
      local x = coord.tensor("bf16", { 2, 3 }, { device = "cuda" })
      check.equal(tostring(x), "tensor bf16[2, 3] on cuda:0")
      check.holds(x, 0)
      local y = x:copy({ 1, 2, 3, 4, 5, 6 }):clone():scale(2):axpy(0.5, x)
      y[2] = -1
      check.equal(table.concat(y:totable(), " "), "2.5 -1.0 7.5 10.0 12.5 15.0")
      check.equal(y.device, GPU)
      assert(rawequal(y:to(GPU), y))
      check.holds(y:fill(3):to("cpu"), 3, "cpu")
      check.holds(coord.tensor("u8", { 5 }):fill(9):to(GPU), 9)
      check.equal(coord.tensor("bool", { 0 }, { device = GPU }):fill(true):clone():sum(), 0)
    end,
  },

  mistakes_about_devices_are_named = {
    function()
      local far, near = check.filled(1, 4), coord.tensor("f32", { 4 })
      check.equal(coord.gpu.count(), 1)
      check.raises("not_found", "sees 1 GPU,", near.to, near, "cuda:1")
      check.raises("not_found", "sees 1 GPU,", near.to, near, "cuda:99999999999999999999")
      for _, name in ipairs { "gpu", "cuda:", "cuda:-1", "cuda:0 ", "" } do
        check.raises("invalid", "is not a device", near.to, near, name)
      end
      check.raises("mismatch", "not on cpu and cuda:0", near.axpy, near, 1, far)
      check.raises("invalid", "on the cpu", require("coord.tensor").dense.dot, far, far)
      check.raises(
        "limit",
        "cuda:0 is out of memory",
        coord.tensor,
        "u8",
        { 1 << 40 },
        { device = GPU }
      )
      check.holds(far, 1)
    end,
  },

  garbage_is_collected_before_a_gpu_is_called_full = {
    strict = true,
    function()
      collectgarbage "generational"
      local old = { check.filled(1, 1 << 20) }
      collectgarbage()
      check.strict().leave_free(1 << 20)
      table.remove(old)
      check.holds(check.filled(2, 1 << 20), 2)
    end,
  },

  every_failure_of_the_device_is_an_error_and_loses_no_memory = {
    strict = true,
    function()
      local strict, buffer = check.strict(), coord.buffer("b", { slots = 1 })
      local function work()
        local x = check.filled(2):scale(2)
        buffer:put(0, { x })
        buffer:get(0, { into = { x } })
        check.holds(buffer:get(0)[1]:to(GPU):axpy(1, x), 8)
      end
      for call in
        ("pin event_new allocate copy fill combine sum event_record event_wait"):gmatch "%S+"
      do
        local failures = 0
        repeat
          collectgarbage()
          coord.gpu.free_memory(GPU) -- empties the cache
          strict.fail(call, 1, failures)
          local passed, problem = pcall(work)
          failures = failures + 1
          assert(passed or problem.code == "io" and problem.message:find(call), problem)
        until not strict.fail ""
        assert(failures > 1, call)
      end
      collectgarbage()
      check.equal(coord.gpu.stats().held, 0)
    end,
  },
}
