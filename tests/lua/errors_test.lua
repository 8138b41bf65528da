local check = require "check"
local coord = require "coord"
local errors = require "coord.runtime.errors"

local equal, raises = check.equal, check.raises
local tests = {}

function tests.an_error_prints_and_concatenates_as_its_code_and_message()
  local problem = errors.new("limit", "100% full", { worker = "a/0" })
  equal({ tostring(problem), "<" .. problem, problem.worker }, {
    "limit: 100% full",
    "<limit: 100% full",
    "a/0",
  })
  equal({ errors.is(problem), errors.is(problem, "io"), errors.is { code = "limit" } }, {
    true,
    false,
    false,
  })
end

function tests.whatever_is_raised_has_a_message()
  local function message(problem)
    return errors.fault(problem).message
  end
  equal({ message "text", message(nil), message(7) }, { "text", "nil", "7" })
  equal(message { code = "busy", message = "later" }, "busy: later")
  equal(message { step = 3, why = "nan" }, '{ step = 3, why = "nan" }')
  equal(message(setmetatable({}, { __tostring = error })), "an error that cannot be shown")
end

function tests.a_fault_keeps_the_details_that_blame_follows()
  local problem = errors.new("remote", "x", { worker = "a/1", traceback = "  there" })
  local fault = errors.fault(problem, "  here")
  equal({ fault.code, fault.worker }, { "remote", "a/1" })
  equal(fault.traceback, "  there\n  called from\n  here")
end

function tests.a_traceback_has_only_the_users_frames()
  local line
  local _, caught = xpcall(function()
    line = debug.getinfo(1, "l").currentline + 1
    coord.store:wait("never", { timeout = 0 })
  end, errors.caught)
  assert(errors.place(caught.traceback):find("errors_test%.lua:" .. line .. "$"), caught.traceback)
end

function tests.a_hint_is_the_nearest_name_or_else_all()
  equal(errors.hint("topolgy", { "count", "topology" }), "did you mean 'topology'?")
  equal(errors.hint("x", { "count", "topology" }), "choose from: count, topology")
  equal(errors.hint("x", {}), "there are none")
end

function tests.the_utilities_check_their_arguments()
  raises("invalid: number", coord.metric, "loss", "low")
  raises("invalid: step", coord.metric, "loss", 1, "first")
  raises("invalid: string", coord.metric, nil, 1)
  raises("invalid: cannot be sent", coord.result, print)
  raises("invalid: callback", coord.store.watch, coord.store, "a")
  equal(coord.something_of_a_later_version, nil)
end

return tests
