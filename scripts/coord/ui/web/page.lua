-- The dashboard's one page, put together from the files in page/ and from dygraphs.
local engine = require "coord.engine"
local files = require "coord.runtime.files"
local json = require "coord.json"

local page = {}

local SCRIPTS = { "dom", "overview", "plots", "graphs", "logs", "main" }
-- Only the page's own scripts run, and they reach nothing but the server, if there is one.
local POLICY = "default-src 'none'; script-src 'nonce-%s'; style-src 'unsafe-inline'; "
  .. "img-src data:; connect-src %s; base-uri 'none'; form-action 'none'"

---@param name string
---@return string
local function part(name)
  return (require("coord.ui.web.page." .. name):gsub("/[/*]# sourceMappingURL=[^\n]*%s*$", ""))
end

---@param saved? table for a report: `format`, and each route's answers as pairs of key and value
---@return string
function page.make(saved)
  local nonce, scripts = files.random_hex(16), { '"use strict";' }
  for _, name in ipairs(SCRIPTS) do
    scripts[#scripts + 1] = part(name .. ".js")
  end
  return (
    part("page.html"):gsub("{{(%a+)}}", {
      policy = POLICY:format(nonce, saved and "'none'" or "'self'"),
      nonce = nonce,
      version = engine.version,
      style = part "dygraph.min.css" .. part "style.css",
      licence = part("licence"):gsub("[&<]", { ["&"] = "&amp;", ["<"] = "&lt;" }),
      saved = json.encode(saved):gsub("<", "\\u003c"), -- so that no text can end its element
      dygraphs = part "dygraph.min.js",
      script = table.concat(scripts, "\n"),
    })
  )
end

return page
