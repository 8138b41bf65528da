-- The waits inside `torch.distributed`, as rows of a survey.
--
-- The ranks of a process group number their collectives alike. So one is missing from a collective
-- if it has not reached that number, has called something else there, or does not answer.
local engine = require "coord.engine"
local looks = require "coord.diagnose.looks"
local tables = require "coord.runtime.tables"

local collectives = {}

local RANKS_LISTED = 8
local DTYPES = {
  Float = "float32",
  Double = "float64",
  Half = "float16",
  Long = "int64",
  Int = "int32",
  Short = "int16",
  Char = "int8",
  Byte = "uint8",
}
local CALLS = { _wait_batch_p2p = "the sends and receives of its pipeline stage" }
-- In these, ranks may rightly give tensors of different sizes.
local UNEVEN = { "all_to_all", "alltoall", "scatter$", "gather$", "coalesced", "barrier" }

---@param ranks integer[]
---@return string
local function ranks_text(ranks)
  local text = table.concat(ranks, ", ", 1, math.min(#ranks, RANKS_LISTED))
  local more = #ranks > RANKS_LISTED and (" and %d more"):format(#ranks - RANKS_LISTED) or ""
  return (ranks[2] and "ranks " or "rank ") .. text .. more
end

---@param call coord.Collective
---@return string name without its backend
---@return string tensors " of float32[4, 8]", or ""
local function words_of(call)
  local name, dtype = call.name:gsub("^%w+:", ""), call.dtypes[1]
  if not dtype or name:find("barrier") then
    return name, ""
  end
  local more = call.tensors > 1 and (" and %d more"):format(call.tensors - 1) or ""
  local sizes = table.concat(call.sizes[1], ", ")
  return name, (" of %s[%s]%s"):format(DTYPES[dtype] or dtype:lower(), sizes, more)
end

---@param call coord.Collective
---@return string signature the same for calls that match each other
local function signature_of(call)
  local name, tensors = words_of(call)
  for _, pattern in ipairs(UNEVEN) do
    if name:find(pattern) then
      return name
    end
  end
  local elements = 1
  for _, size in ipairs(call.sizes[1] or {}) do
    elements = elements * size
  end
  return ("%s %s %d"):format(name, tensors:match("[^[]*"), elements)
end

---@param world coord.World
---@param group coord.ProcessGroup
---@return string
local function group_text(world, group)
  if not group.title then
    return "the default process group"
  end
  local title = (group.title == "" or group.title == "undefined") and group.key:match("%S+")
  return ("process group '%s' (%s)"):format(
    title or group.title,
    ranks_text(group.ranks or world.all)
  )
end

---@param world coord.World
---@param rank integer
---@return coord.RankState? state nil unless it has just answered
local function state_of(world, rank)
  local process = (world.ranks[rank] or {}).process
  return process and process.answered and process.torch or nil
end

---@param world coord.World
---@param rank integer
---@param key string
---@return coord.ProcessGroup?
local function group_of(world, rank, key)
  for _, group in ipairs((state_of(world, rank) or {}).groups or {}) do
    if group.key == key then
      return group
    end
  end
end

---What the ranks that make one call have in common.
---@class coord.Meeting
---@field what string
---@field absent integer[] ranks
---@field last_at? number when the last of those that are there came
---@field missing? string[] their workers
---@field text? string `what`, with what is known of the absent

---Where ranks have made different calls, the fewer are missed by the more, and miss nobody.
---@param world coord.World
---@param group coord.ProcessGroup
---@return coord.Meeting
local function meet_in_collective(world, group)
  local call = assert(group.pending)
  local own, absent, callers, calls, last_at = signature_of(call), {}, {}, {}, call.at
  for _, rank in ipairs(group.ranks or world.all) do
    local other = group_of(world, rank, group.key)
    local pending = other and other.pending
    local signature = pending and pending.number == call.number and signature_of(pending)
    if signature then
      callers[signature], calls[signature] = callers[signature] or {}, pending
      table.insert(callers[signature], rank)
      last_at = math.max(last_at, assert(pending).at)
    elseif not other or other.last < call.number then
      table.insert(absent, rank)
    end
  end
  local name, tensors = words_of(call)
  local what = ("%s #%d%s in %s"):format(name, call.number, tensors, group_text(world, group))
  for _, signature in ipairs(tables.sorted_keys(callers)) do
    local ranks = callers[signature]
    if #ranks > #callers[own] then
      what = ("%s, where %s called %s%s"):format(
        what,
        ranks_text(ranks),
        words_of(calls[signature])
      )
    elseif signature ~= own then
      tables.append(absent, ranks)
    end
  end
  return { what = what, absent = absent, last_at = last_at }
end

---@param world coord.World
---@param call table from coord.RankState
---@return coord.Meeting
local function meet_in_call(world, call)
  if call.name == "send" or call.name == "recv" then
    local peer = call.peer and "rank " .. call.peer or "any rank"
    local what = (call.name == "send" and "a send to " or "a receive from ") .. peer
    return { what = what, absent = { call.peer } }
  end
  local absent = {}
  for _, rank in ipairs(call.ranks or world.all) do
    local state = state_of(world, rank)
    local there = state and state.call and state.call.name == call.name
    local past = state and call.name == "init_process_group" and not state.left
    absent[#absent + 1] = not there and not past and rank or nil
  end
  return { what = CALLS[call.name] or call.name, absent = absent }
end

---NCCL names a transfer like "send 0->1" or "recv 1<-0", by ranks within the group.
---@param world coord.World
---@param group coord.ProcessGroup
---@return coord.Meeting
local function meet_in_transfer(world, group)
  local name, peer = group.transfer.name:match("(%a+) %d+[<>-]+(%d+)")
  local call = { name = name, peer = peer and (group.ranks or world.all)[peer + 1] }
  return name and meet_in_call(world, call)
    or { what = "sends and receives in " .. group_text(world, group), absent = {} }
end

---A worker may hold several ranks, as after `torch.multiprocessing.spawn`. It does not miss itself:
---its first absent rank is described instead.
---@param world coord.World
---@param meeting coord.Meeting
---@param waiter coord.Member
---@return string what
---@return string[] missing
local function address_to(world, meeting, waiter)
  local missing, named, inside = {}, {}, nil
  for _, number in ipairs(meeting.absent) do
    local rank = world.ranks[number] or { member = waiter }
    if rank.member == waiter then
      local doing = rank.process and looks.doing(rank.process) or "not in the world yet"
      inside = inside or ("%s (rank %d is missing: it is %s)"):format(meeting.what, number, doing)
    elseif not named[rank.member] then
      named[rank.member], missing[#missing + 1] = true, rank.member.name
    end
  end
  return inside or meeting.what, missing
end

---@param world coord.World
---@param waits coord.Wait[]
local function add_waits(world, waits)
  local meetings, ranks_in = {}, {}
  for _, rank in pairs(world.ranks) do
    ranks_in[rank.member] = (ranks_in[rank.member] or 0) + 1
  end
  for _, number in ipairs(world.all) do
    local rank, state = world.ranks[number], state_of(world, number) or {}
    ---@param key string the same for ranks whose meeting is the same
    local function add(key, since, meet, subject)
      meetings[key] = meetings[key] or meet(world, subject)
      local meeting = meetings[key]
      if ranks_in[rank.member] > 1 or not meeting.missing then
        meeting.text, meeting.missing = address_to(world, meeting, rank.member)
      end
      waits[#waits + 1] = {
        worker = rank.member.name,
        what = meeting.text,
        missing = meeting.missing,
        needs = "all",
        in_torch = true,
        complete_for = not meeting.absent[1] and meeting.last_at and engine.now() - meeting.last_at
          or nil,
        seconds = math.max(engine.now() - since, 0),
        place = looks.place(rank.process.threads[1].frames),
        key = ("%s %s"):format(rank.member.name, key),
      }
    end
    local before = #waits
    for _, group in ipairs(state.groups or {}) do
      local call, transfer = group.pending, group.transfer
      if call then
        local key = ("%s %d %s%s"):format(group.key, call.number, words_of(call))
        add(key, call.at, meet_in_collective, group)
      elseif transfer then
        add(("%d %s"):format(number, group.key), transfer.at, meet_in_transfer, group)
      end
    end
    local call = #waits == before and state.call
    if call then
      local key = ("%s %s %s"):format(call.name, call.count, table.concat(call.ranks or {}, ","))
      add(key, call.at, meet_in_call, call)
    end
  end
end

---@param worlds coord.World[]
---@return coord.Wait[]
function collectives.waits(worlds)
  local waits = {}
  for _, world in ipairs(worlds) do
    add_waits(world, waits)
  end
  return waits
end

return collectives
