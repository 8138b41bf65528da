-- The script of server.c: the workers that answer its requests, and the routing between them.
local coord = require "coord"
local routing = require "routing"
local text = require "text" -- the server's own, in C

local args = coord.args { backends = 3 }

return coord.experiment {
  groups = {
    backend = {
      count = args.backends,
      daemon = true,
      restart = "worker",
      run = function(w)
        coord.handle("answer", function(path)
          return ("%s counts %d vowels"):format(w.name, text.vowels(path))
        end)
        coord.serve()
      end,
    },
  },
  main = function()
    coord.handle("route", function(path)
      return coord.call("backend/" .. routing.choose(path, args.backends), "answer", path)
    end)
  end,
}
