-- Collectives, send and recv on GPUs, against the same calls on the host.
local check = require "check"
local coord = require "coord"

local GPU, BYTES = check.GPU, check.BYTES
local DTYPES = { "bool", "i8", "u8", "i32", "i64", "u64", "f16", "bf16", "f32", "f64" }

-- Tensors of odd lengths whose elements depend on the rank, and whose floats round when summed.
local function model_of(rank, count, device)
  local model = {}
  for kind, dtype in ipairs(DTYPES) do
    local tensor = coord.tensor(dtype, { count + kind })
    for i = 1, #tensor, count // 50 + 1 do
      local number = (i * 31 + rank * 17) % 101
      tensor[i] = dtype == "bool" and number % 2 or dtype:find "f" and number / 7 or number
    end
    model[dtype] = tensor:to(device)
  end
  model.tied = model.f32
  return model
end

local function check_same(model, expected, device)
  for key, tensor in pairs(expected) do
    check.equal(model[key].device, device)
    local found = model[key]:to "cpu"
    for i = 1, #tensor do
      if found[i] ~= tensor[i] then
        error(("%s[%d] is %s, not %s"):format(key, i, found[i], tensor[i]))
      end
    end
  end
end

local function collectives(count, where, path)
  return {
    count = #where,
    function(w)
      local team, device = coord.team "w", where[w.rank + 1]
      for _, op in ipairs { "sum", "mean", "min", "max", #where - 1 } do
        local far, near = model_of(w.rank, count, device), model_of(w.rank, count, "cpu")
        local call = type(op) == "number" and team.broadcast or team.allreduce
        call(team, far, op)
        call(team, near, op)
        check_same(far, near, device)
      end
      local all = team:allgather(model_of(w.rank, count, device))
      for rank = 0, #where - 1 do
        check_same(all[rank + 1], model_of(rank, count, "cpu"), device)
      end
      local received = coord.gpu.stats().received
      check.equal(received.ipc > 0, (path or check.path) == "ipc")
      assert(device == "cpu" or received[path or check.path] > 0)
    end,
  }
end

-- Rank 1 is killed in the second step, inside its collective. Rank 2 then stays away until it is
-- dropped and is behind.
local function elastic(count)
  local function learn(w)
    local team = coord.team("w", { elastic = true, step_timeout = 1 })
    local state = { check.filled(7 * w.rank, count), check.filled(w.rank, 3, "i32") }
    local heals = 0
    repeat
      local steps, gradient = team:begin(state), check.filled(1, count)
      check.holds(state[1], steps)
      check.holds(state[2], 0)
      heals = heals + (steps > 1 and #team.behind or 0)
      if w.rank == 1 and steps == 1 then
        team:allreduce(gradient, "mean", { async = true })
        check.kill "w/1"
      elseif w.rank == 2 and steps == 2 then
        check.await "went on"
      end
      team:allreduce(gradient, "mean")
      local committed = team:commit()
      if committed then
        state[1]:axpy(1, gradient)
      end
      if committed and team.size == 1 then
        check.tell "went on"
      end
    until committed and heals > 0
  end
  return { count = 3, dies = 1, learn }
end

return {
  large_collectives_stay_on_the_gpus = collectives(5201, { GPU, GPU, GPU }),
  small_collectives_are_staged = collectives(5, { GPU, GPU }, "staged"),
  collectives_join_gpus_and_hosts = collectives(5201, { GPU, "cpu", GPU }, "staged"),
  an_elastic_team_heals_a_large_state = elastic(4 * check.LARGE),
  an_elastic_team_heals_a_small_state = elastic(5),
  a_team_of_one_keeps_its_tensors = collectives(5201, { GPU }, "staged"),

  an_allreduce_of_several_chunks_is_whole = {
    long = true,
    count = 2,
    function(w)
      local team = coord.team "w"
      local model = { check.filled(w.rank, 3, "u8"), check.filled(w.rank + 1, 17 << 20, "f64") }
      team:allreduce(model, "sum")
      check.holds(model[1], 1)
      check.holds(model[2], 3)
      for rank, each in ipairs(team:allgather(check.filled(w.rank, 9 << 20, "f64"))) do
        check.holds(each, rank - 1)
      end
    end,
  },

  members_on_gpus_that_disagree_get_mismatch_and_no_data = {
    count = 2,
    function(w)
      local team, x = coord.team "w", check.filled(1, 2 * check.LARGE + w.rank)
      check.raises("mismatch", "f32[65537]", team.allreduce, team, x, "sum")
      check.holds(x, 1)
      if w.rank == 0 then
        team:send(1, x)
        check.raises("mismatch", "refused an earlier send", team.recv, team, 1, x)
      else
        check.raises("mismatch", "f32[65536]", team.recv, team, 0, x:fill(2))
        check.holds(x, 2)
      end
      x = check.filled(1)
      team:allreduce(x, "sum")
      check.holds(x, 2)
    end,
  },

  sends_keep_their_order_between_gpus_and_hosts = {
    count = 2,
    function(w)
      local team, other = coord.team "w", 1 - w.rank
      local x, near, small = check.filled(0), check.filled(0):to "cpu", check.filled(0, 3)
      for i, tensor in ipairs { x, small, near, x, x } do
        team:send(other, tensor:fill(10 * w.rank + i))
      end
      for i, tensor in ipairs { x, small, x, near, x } do
        team:recv(other, tensor)
        check.holds(tensor, 10 * other + i, tensor.device)
      end
      local lent = check.path == "ipc" and 3 * BYTES or 0
      check.moved("sent", { ipc = lent, staged = 12 + 3 * BYTES - lent })
    end,
  },

  a_collective_whose_offers_are_refused_is_staged = {
    strict = true,
    ipc = true,
    count = 2,
    function(w)
      local x = check.filled(w.rank + 1, 4 * check.LARGE)
      check.strict().fail("open_memory", w.rank * 100)
      coord.team("w"):allreduce(x, "sum")
      check.holds(x, 3)
      -- w/0 offers its second value too, unless it has heard by then that the first was refused.
      check.equal(math.min(coord.gpu.stats().fallbacks, 1), 1 - w.rank)
      check.equal(coord.gpu.stats().sent.staged, (1 - w.rank) * 4 * BYTES)
    end,
  },

  a_member_killed_with_its_slice_on_offer_is_lost = {
    strict = true,
    ipc = true,
    dies = 1,
    function()
      local team, x = coord.team "w", check.filled(1, 4 * check.LARGE)
      local call = team:allreduce(x, "sum", { async = true })
      while coord.gpu.stats().opened == 0 do
        coord.sleep(0.001)
      end
      check.kill "w/1"
      check.raises("peer_lost", "w/1", call.wait, call)
      check.held_after_kill(4 * BYTES)
    end,
    function()
      local x = check.filled(1, 4 * check.LARGE)
      check.strict().hold(true)
      coord.team("w"):allreduce(x, "sum")
    end,
  },
}
