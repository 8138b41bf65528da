-- The script of smallest.c: three workers call its C function.
local coord = require "coord"

return coord.experiment {
  groups = {
    asker = {
      count = 3,
      run = function(w)
        print(("%d squared is %g"):format(w.rank, coord.call("main", "square", w.rank)))
      end,
    },
  },
}
